"""Every feature through Python, on a cohort and on one ten times as large."""

import io
import tempfile
from functools import partial
from pathlib import Path

import harness
from cohorts import clinic, trial

import longmix

TERMS = "age + arm * t + (1 + t | id)"
JOINT, SKEWED = f"y0, y1, y2 ~ {TERMS}", f"skewed ~ {TERMS}"
FOLDER = tempfile.TemporaryDirectory()
CSV, SAVED, PAGE = (Path(FOLDER.name, name) for name in ("visits.csv", "model.longmix", "report.html"))


def fit(formula=JOINT, **options):
    return lambda data: longmix.fit(formula, data, **options)


def sample(formula=SKEWED, **options):
    """A fixed length, so that the time shows the cost of a sweep."""
    return lambda data: longmix.sample(
        formula, data, chains=2, draws=200, warmup=100, seed=1, progress=False, **options
    )


def case(work, given=lambda data: None, subjects=300, cohort=clinic):
    """`given(data)` is made beforehand, and `work(it, data)` is timed."""

    def prepare(size):
        data = cohort(size)
        return partial(work, given(data), data)

    return subjects, prepare


def whole(make, subjects=300, cohort=clinic):
    return case(lambda _, data: make(data).coefficients, subjects=subjects, cohort=cohort)


def forecast(result, data):
    past, future = data.query("t < 4"), data.query("t > 7")
    return result.predict(future, level="subject", history=past, interval="observation")


def plots(result, data):
    for kind in ("trajectories", "curve", "forest", "residuals", "effects"):
        result.plot(kind).savefig(io.BytesIO())


CASES = {
    "read a CSV": case(lambda *_: longmix.read(CSV), lambda data: data.to_csv(CSV, index=False), 3000),
    **{f"fit, {own}": whole(fit(structure=own)) for own in ("separate", "independent", "shared", "scaled")},
    **{f"fit, {own} errors": whole(fit(inference=own)) for own in ("kenward-roger", "robust")},
    **{
        f"fit, {own}": whole(fit(f"{own} ~ {TERMS}", family=own))
        for own in ("binomial", "poisson", "negbin", "gamma")
    },
    "fit, gaussian with binomial": whole(
        fit(f"y0, binomial ~ {TERMS}", family={"y0": "gaussian", "binomial": "binomial"})
    ),
    "compare_structures": case(lambda _, data: longmix.compare_structures(JOINT, data)),
    "variances and summary": case(lambda result, _: str(result.summary()), fit()),
    "tests of every term": case(lambda result, _: result.test(), fit()),
    "subject effects and residuals": case(
        lambda result, _: (result.subject_effects, result.residuals), fit()
    ),
    "bootstrap, 200": case(lambda result, _: result.bootstrap(200, seed=1, workers=1).coefficients, fit()),
    "sample, normal": whole(sample(residuals="normal")),
    "sample, skew-t residuals": whole(sample()),
    "sample, skew-t at both levels": whole(sample(effects="skew-t", tails="subject")),
    "sample, two markers": whole(sample(f"y0, skewed ~ {TERMS}"), 100),
    "posterior summary": case(lambda result, _: str(result.summary()), sample()),
    "criteria, 100 draws": case(lambda result, _: result.criteria(100), sample()),
}
for kind, make in (
    ("fit", fit()),
    ("binomial", fit(f"binomial ~ {TERMS}", family="binomial")),
    ("posterior", sample()),
):
    CASES |= {
        f"predict, {kind}": case(lambda result, data: result.predict(data), make),
        f"forecast, {kind}": case(forecast, make),
        f"slopes, {kind}": case(
            lambda result, _: (result.slopes("t", by="arm"), result.subject_slopes("t")), make
        ),
        f"plots, {kind}": case(plots, make),
        f"report, {kind}": case(lambda result, _: result.report(PAGE), make),
        f"save and load, {kind}": case(lambda result, _: (result.save(SAVED), longmix.load(SAVED)), make),
    }

SLOPES, MMRM = f"y0 ~ {TERMS}", "y2 ~ age + arm * visit + {}(visit | id)"
DEATH = "Surv(exit, died) ~ arm + value(y0)"
ARMS, ALONE = {"by": "arm", "reference": "control"}, {"workers": 1, "progress": False}
JUMP = {"assumption": "jump-to-reference", **ARMS}
MODELS = {
    **{
        own: fit(MMRM.format(own)) for own in ("us", "toep", "toeph", "ad", "adh", "ar1", "ar1h", "cs", "csh")
    },
    **{own: fit(f"y2 ~ {TERMS} + {own}(t | id)") for own in ("sp_exp", "ou", "brownian", "ibm")},
    "weights": fit(SLOPES, weights="weight"),
    "a formula for sigma": fit(SLOPES, sigma="~ arm + t"),
    "sigma as a power": fit(SLOPES, sigma="power"),
    "centres": fit(f"y1 ~ {TERMS} + (1 | centre)"),
    "centres, binomial": fit(f"binomial ~ {TERMS} + (1 | centre)", family="binomial"),
    **{own: fit(f"{own} ~ {TERMS}", family=own) for own in ("beta", "ordinal")},
    "extra zeros": fit(f"zeros ~ {TERMS}", family="poisson", zero_inflation="~ 1"),
    "censored cells": fit(f"limited ~ {TERMS}"),
    "an event": fit(SLOPES, event=DEATH, time="t"),
}
# For each kind of model, what is asked of it.
ASKED = {
    "us": {
        "means": lambda result, _: result.means("visit", by="arm"),
        "a table for Word": lambda result, _: result.table("means", PAGE.with_suffix(".docx")),
        "sensitivity": lambda result, _: result.sensitivity(**JUMP, **ALONE),
        "tipping point": lambda result, _: result.tipping_point(**ARMS, **ALONE),
        "20 imputations": lambda result, _: result.impute(20, **JUMP, seed=1),
    },
    "ou": {
        "forecast": forecast,
        "validate": lambda result, _: result.validate("t", start=2, horizon=4, seed=1, **ALONE),
        "subgroups": lambda result, _: result.subgroups(["sex"], **ARMS),
    },
    "centres": {"effects": lambda result, _: result.centre_effects},
    "an event": {
        "risk": lambda result, data: result.risk(data.query("exit > 2"), start=2, horizon=3),
        "validate": lambda result, _: result.validate(start=2, horizon=3, seed=1, **ALONE),
    },
}
CASES |= {f"trial, fit, {name}": whole(make, cohort=trial) for name, make in MODELS.items()}
for kind, questions in ASKED.items():
    questions |= {"checks": lambda result, _: result.checks, "report": lambda result, _: result.report(PAGE)}
    CASES |= {
        f"trial, {kind}, {name}": case(work, MODELS[kind], 200, trial) for name, work in questions.items()
    }
CASES["trial, sample size, 100 replicates"] = case(
    lambda result, data: longmix.sample_size(
        result,
        visits=[0, 1, 2, 3, 4],
        difference=6 / data["id"].nunique() ** 0.5,
        replicates=100,
        seed=1,
        **ALONE,
    ),
    fit(SLOPES),
    cohort=trial,
)

if __name__ == "__main__":
    harness.growth(__doc__, CASES)
