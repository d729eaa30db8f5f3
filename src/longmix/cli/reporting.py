"""The options for writing a report, and the command as a report shows it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from cyclopts import Group, Parameter

from longmix.cli.options import given
from longmix.cli.questions import pairs
from longmix.errors import LongmixError, require_choice
from longmix.io.paths import as_path

TYPED: ContextVar[Sequence[str]] = ContextVar("typed", default=())
# These change no number, and their values name the user's folders and machines.
_PRIVATE = ("--report", "--save", "--checkpoint", "--scheduler", "--table", "--table-title", "--digits")
_SPLIT = ("--data=", "--events=", "--where=", "--subject=")  # their values are looked up


@Parameter(name="*", group=Group("The report", sort_key=51), show_default=False)
@dataclass(frozen=True, kw_only=True)
class Reporting:
    """Parameters
    ----------
    report
        Write a report to this .html file: one page with the tables, plots and methods, and no patient ids.
    report_title
        Its heading.
    """

    report: Path | None = None
    report_title: str | None = None

    def check(self, *inputs: Path | str) -> None:
        """Call this before the work, so that a slip shows at once."""
        from longmix.report.html import destination

        if self.report is not None:
            destination(self.report, inputs)
        elif others := list(given(vars(self))):
            raise LongmixError(f"--{others[0].replace('_', '-')} goes with --report.")

    def write(self, result: Any, *inputs: Path | str, **more: Any) -> None:
        """Call this after printing, so that nothing here can lose the result. `inputs` are the files that were read."""
        if self.report is not None:
            result.report(self.report, command=_command(inputs), **self.keywords(), **more)

    def keywords(self) -> dict[str, Any]:
        options = given(vars(self) | {"report": None})
        return {name.removeprefix("report_"): value for name, value in options.items()}


@Parameter(name="*", group=Group("The report", sort_key=51), show_default=False)
@dataclass(frozen=True, kw_only=True)
class ModelReporting(Reporting):
    """Parameters
    ----------
    report_time
        The covariate that its curves follow, where the model has several that could be time.
    report_by
        The covariate that groups them. By default, one that interacts with time.
    report_reference
        The group that the others are compared with. By default, the first.
    report_at
        Hold a covariate at one value, as in age=60. Repeat it for more. The others are averaged over the patients.
    report_start
        Of the window of its curves and slopes. By default, the first time in the data.
    report_end
        Of that window. By default, the last time in the data.
    report_knot
        Where the acute phase ends. By default, at the model's hinge.
    report_visit
        Open with the means at this time. Where time is a factor, the default is the last visit.
    report_time_unit
        The unit of the time column. Given that, slopes are per year.
    report_subgroups
        A column in whose levels to compare the groups. Repeat it for more.
    """

    report_time: str | None = None
    report_by: str | None = None
    report_reference: str | None = None
    report_at: list[str] | None = None
    report_start: float | None = None
    report_end: float | None = None
    report_knot: float | None = None
    report_visit: str | None = None
    report_time_unit: Literal["hours", "days", "weeks", "months", "years"] | None = None
    report_subgroups: list[str] | None = None

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | ({"at": self._held} if self.report_at else {})

    @property
    def _held(self) -> dict[str, str]:
        return pairs("--report-at", tuple(self.report_at or ()))

    def check_names(self, formula: tuple[str, ...]) -> None:
        from longmix.design.formula import parse

        for name in filter(None, (self.report_time, self.report_by, *self._held)):
            require_choice("covariate", name, [own for f in parse(formula) for own in f.covariates])


NO_REPORT, NO_MODEL_REPORT = Reporting(), ModelReporting()


def _command(inputs: Sequence[Path | str]) -> Any:
    from longmix.report.html.provenance import Command

    words = list(_public(TYPED.get()))
    stems = {Path(name): _stem(name) for name in inputs}
    stems |= {Path(name): "events" for option, name in pairwise(words) if option == "--events"}
    names = {file: stem + _ending(file) for file, stem in stems.items()}
    words = [names.get(Path(word), word) for word in words]
    digests = {name: _digest(file) for file, name in names.items() if as_path(file).is_file()}
    seeded = any(word.partition("=")[0] == "--seed" for word in words)
    return Command((*words, "--report", "report.html"), digests, seeded)


def _public(words: Sequence[str]) -> Iterator[str]:
    rest = (part for word in words for part in (word.split("=", 1) if word.startswith(_SPLIT) else [word]))
    for word in rest:
        if word in _PRIVATE:
            next(rest, None)
        elif word.partition("=")[0] not in _PRIVATE:
            yield word


def _stem(name: Path | str) -> str:
    from longmix.saving.file import is_saved_model

    return "model" if is_saved_model(name) else "plan" if Path(name).suffix.lower() == ".toml" else "data"


def _ending(file: Path) -> str:
    """Only one that names a format. A dot may also come before an id or a name, as in visits.00731."""
    from longmix.io.read import ENDINGS

    return file.suffix if file.suffix.lower() in (*ENDINGS, ".csv", ".tsv", ".toml", ".longmix") else ""


def _digest(file: Path) -> str:
    with as_path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
