"""Saving, loading, comparing, resampling and simulating: for a registry, for many outcomes and for long records."""

import tempfile
from functools import partial
from pathlib import Path

import harness
from cohorts import registry

import longmix

FOLDER = tempfile.TemporaryDirectory()
SAVED, CHECKPOINT = Path(FOLDER.name, "model.longmix"), Path(FOLDER.name, "run.npz")
# A size, and the cohort of a size. The benchmark also runs ten times each.
SHAPES = {
    "subjects": (10_000, registry),
    "subjects with 8 outcomes": (100, partial(registry, outcomes=8)),
    "visits of 20 subjects": (500, lambda visits: registry(20, visits)),
}


def fit(data, terms="age + arm * t"):
    """One outcome has a random slope. Several have intercepts alone, which keeps this script short."""
    outcomes = list(data.filter(regex=r"^y\d"))
    random = "1 + t" if len(outcomes) == 1 else "1"
    return longmix.fit(f"{', '.join(outcomes)} ~ {terms} + ({random} | id)", data, method="ml")


def save_and_load(data, include_data=False):
    model = fit(data)
    return lambda: (model.save(SAVED, include_data=include_data), longmix.load(SAVED))


def load_with_table(data):
    fit(data).save(SAVED)
    return partial(longmix.load, SAVED, data)


def compare(data):
    return partial(longmix.compare, {"time": fit(data, "t"), "all": fit(data)})


def bootstrap(data):
    return partial(fit(data).bootstrap, 20, seed=1, workers=1, progress=False)


def simulate(data):
    return partial(fit(data).simulate, seed=1)


def study(data):
    CHECKPOINT.unlink(missing_ok=True)
    return partial(longmix.study, fit(data), replicates=2, workers=1, checkpoint=CHECKPOINT, progress=False)


WORK = {
    "save and load": save_and_load,
    "the same with the rows": partial(save_and_load, include_data=True),
    "load with data=": load_with_table,
    "compare two fits": compare,
    "bootstrap, 20 and a jackknife of up to 50": bootstrap,
    "simulate": simulate,
    "study, 2, with a checkpoint": study,
}
CASES = {
    f"{name}; {shape}": (size, lambda size, work=work, cohort=cohort: work(cohort(size)))
    for shape, (size, cohort) in SHAPES.items()
    for name, work in WORK.items()
}

if __name__ == "__main__":
    harness.growth(__doc__, CASES)
