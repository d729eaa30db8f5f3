"""The questions that either kind of result can answer. Intervals are 95%, and count the estimates' uncertainty.

Each method imports its own module, so that a command loads only what it asks for.
"""

from typing import Any

import pandas as pd

from longmix.api.flags import flagged
from longmix.results.estimate import Estimate
from longmix.results.forecast import DRAWS


class Answers:
    estimate: Estimate

    @flagged
    def predict(
        self,
        new_rows: Any,
        level: str | None = None,
        *,
        history: Any = None,
        interval: str = "true",
        below: Any = None,
        above: Any = None,
        quantiles: Any = None,
        trials: Any = None,
        outcome: Any = None,
        draws: int = DRAWS,
        seed: int = 0,
    ) -> pd.DataFrame:
        """estimate, lower, upper and mean on the recorded scale, for each outcome and then each row in order.

        Parameters
        ----------
        new_rows
            A table of covariates. At the subject level it also needs the subject column.
        level
            "population", where `estimate` is the curve at b = 0 and `mean` averages measurements over
            subjects; or "subject", where they are the median and mean of what is predicted. The default is
            "subject" with a history, and "population" without.
        history
            Past visits of subjects in or out of the fit. They replace those subjects' fitted rows.
        interval
            "true" for the true level, or "observation" for a future measurement.
        below, above
            Adds the probability of lying beyond this: one number, one for each row, or {outcome: either}.
        quantiles
            Adds columns such as q0.1.
        trials
            For a future measurement of an outcome cbind(successes, failures).
        outcome
            One name or several. By default, all.
        draws, seed
            Of the simulation, where one is needed. The same call always gives the same numbers.
        """
        from longmix.results.forecast.predict import predict
        from longmix.results.forecast.sampled import Simulation

        return predict(
            Simulation.of(self.estimate, draws, seed),
            new_rows,
            level=level,
            interval=interval,
            history=history,
            below=below,
            above=above,
            quantiles=quantiles,
            trials=trials,
            outcome=outcome,
        )

    @flagged
    def crossing(
        self,
        time: str,
        *,
        below: Any = None,
        above: Any = None,
        history: Any = None,
        start: float | None = None,
        end: float | None = None,
        times: Any = None,
        outcome: Any = None,
        draws: int = DRAWS,
        seed: int = 0,
    ) -> pd.DataFrame:
        """When the true level first goes `below` or `above` a threshold, for the subjects of the history or the fit.

        The search runs from `start`, by default each subject's last visit, to `end`, by default the last time
        in the data. The columns are the `probability` of crossing by then, that of being beyond it `already` at
        the start, and the time's median and interval, infinite where they lie past the end.
        With `times`, the result is instead the probability of having crossed by each of them.
        """
        from longmix.results.forecast.crossing import crossing
        from longmix.results.forecast.sampled import Simulation

        return crossing(
            Simulation.of(self.estimate, draws, seed),
            time,
            below=below,
            above=above,
            history=history,
            start=start,
            end=end,
            times=times,
            outcome=outcome,
        )

    @flagged
    def slopes(
        self,
        time: str,
        start: float | None = None,
        end: float | None = None,
        by: Any = None,
        *,
        reference: Any = None,
        at: Any = None,
        time_unit: str | None = None,
        outcome: Any = None,
    ) -> pd.DataFrame:
        """The population's average slope on the link scale: a row for each group, then each less the reference.

        Parameters
        ----------
        time
            The covariate that measures time.
        start, end
            The window. By default, the first and last time in the data.
        by
            A covariate, a list of them, or {covariate: values}. Every subject is set to each level in turn.
        reference
            The group to subtract. By default, the first.
        at
            {covariate: value} to hold. The others are averaged over the subjects.
        time_unit
            The unit of the time column, such as "months". Given that, slopes are per year.
        outcome
            One name or several. By default, all.
        """
        from longmix.results.population.slopes import slopes

        return slopes(
            self.estimate,
            time,
            start,
            end,
            by=by,
            reference=reference,
            at=at,
            time_unit=time_unit,
            outcome=outcome,
        )

    @flagged
    def trial_slopes(
        self,
        time: str,
        by: Any = None,
        *,
        knot: float | None = None,
        start: float = 0.0,
        end: float | None = None,
        reference: Any = None,
        at: Any = None,
        time_unit: str | None = None,
        outcome: Any = None,
    ) -> pd.DataFrame:
        """`slopes` for three phases: acute, up to `knot`; chronic, from there to `end`; and total.

        By default, `knot` is that of the model's hinge(time, k).
        """
        from longmix.results.population.slopes import trial_slopes

        return trial_slopes(
            self.estimate,
            time,
            by=by,
            knot=knot,
            start=start,
            end=end,
            reference=reference,
            at=at,
            time_unit=time_unit,
            outcome=outcome,
        )

    @flagged
    def subject_slopes(
        self,
        time: str,
        start: float | None = None,
        end: float | None = None,
        *,
        history: Any = None,
        below: Any = None,
        above: Any = None,
        rapid: bool = False,
        time_unit: str | None = None,
        outcome: Any = None,
        draws: int = DRAWS,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The own slope, on the link scale, of each subject of the history or else of the fit.

        `below` or `above` adds the probability that the slope on the recorded scale is beyond a limit.
        `rapid` asks for that of rapid progression, a loss of more than 5 a year, and needs `time_unit`.
        """
        from longmix.results.forecast.own_slopes import subject_slopes
        from longmix.results.forecast.sampled import Simulation

        return subject_slopes(
            Simulation.of(self.estimate, draws, seed),
            time,
            start,
            end,
            history=history,
            below=below,
            above=above,
            rapid=rapid,
            time_unit=time_unit,
            outcome=outcome,
        )

    @flagged
    def means(
        self,
        time: str | None = None,
        times: Any = None,
        by: Any = None,
        *,
        reference: Any = None,
        at: Any = None,
        outcome: Any = None,
    ) -> pd.DataFrame:
        """Adjusted means for each time and group, and each group against the reference. Options as for `slopes`.

        They are averaged on the link scale and then put on the recorded one; `quantity` names what that gives.
        """
        from longmix.results.population.means import means

        return means(self.estimate, time, times, by=by, reference=reference, at=at, outcome=outcome)
