"""If a test here fails, `longmix compile` leaves something out. Add a model to `compiling/rehearsals.py`."""

import dis
import json
import pkgutil
import subprocess
import sys
import warnings
from importlib import import_module
from inspect import iscode, ismodule
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numba.core.dispatcher import Dispatcher

import longmix

MODULES = [
    import_module(found.name)
    for found in pkgutil.walk_packages(longmix.__path__, "longmix.")
    if found.name not in ("longmix.__main__", "longmix.studies.cluster", "longmix.compiling.receipt")
]


def _name(kernel):
    return f"{kernel.__module__}.{kernel.__qualname__}"


def _kernels_named_in(code, scope):
    """By Python, which leaves out the bodies of kernels."""
    value = None
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            value = scope.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and ismodule(value):
            value = vars(value).get(step.argval)
        elif step.opname == "IMPORT_NAME":
            source = sys.modules.get(step.argval)
        elif step.opname == "IMPORT_FROM" and code.co_name != "<module>":
            value = getattr(source, step.argval, None)
        else:
            value = None
        if isinstance(value, Dispatcher):
            yield _name(value)
    for inner in filter(iscode, code.co_consts):
        if not isinstance(scope.get(inner.co_qualname), Dispatcher):
            yield from _kernels_named_in(inner, scope)


def _versions():
    kernels = {own for module in MODULES for own in vars(module).values() if isinstance(own, Dispatcher)}
    return {(_name(kernel), str(signature)) for kernel in kernels for signature in kernel.signatures}


def _other_work(folder):
    """Unlike the rehearsals in its shapes and in where its arrays come from, each of which can change their type."""
    rows = longmix.simulate("dialysis", subjects=50, seed=1)
    rows = rows.assign(id="p" + rows["id"].astype(str), low=rows["egfr"] < 35, half=rows["egfr"] / 2)
    rows["half"] += np.random.default_rng(1).normal(size=len(rows))
    brief = {"chains": 2, "warmup": 20, "draws": 20, "seed": 1, "progress": False}
    results = [
        longmix.fit("egfr ~ 1 + (1 | id)", rows),
        longmix.fit("egfr, half ~ years + (1 + years | id)", rows, structure="shared", family="lognormal"),
        longmix.fit("low ~ years + (1 + years | id)", rows, family="binomial"),
        longmix.fit("egfr ~ years + brownian(years | id)", rows),
        longmix.fit("egfr ~ years + (1 | id)", rows, event="Surv(exit, dialysis) ~ value(egfr)"),
        longmix.sample("egfr, half ~ years + (1 + years | id)", rows, effects="t", tails="subject", **brief),
        longmix.sample("egfr ~ years + (1 | id)", rows, family="gamma", **brief),
    ]
    patient = pd.DataFrame(rows[:1])
    for result in results:
        result.summary()
        result.save(folder / "saved.longmix", include_data=True)
        longmix.load(folder / "saved.longmix").predict(patient, history=patient, draws=100)


@pytest.fixture(scope="module")
def called(tmp_path_factory):
    """In a process where nothing else has called a kernel: by the rehearsals, and then by other work too."""
    printed = subprocess.check_output([sys.executable, __file__, tmp_path_factory.mktemp("rehearsals")])
    return [set(map(tuple, versions)) for versions in json.loads(printed)]


def test_every_kernel_that_python_names_is_rehearsed(called):
    named = {
        name
        for module in MODULES
        for name in _kernels_named_in(compile(Path(module.__file__).read_bytes(), "", "exec"), vars(module))
    }
    assert named == {name for name, _ in called[0]}


def test_other_work_needs_no_kernel_for_other_types(called):
    assert not called[1] - called[0]


if __name__ == "__main__":
    from longmix.compiling.rehearsals import REHEARSALS

    warnings.simplefilter("ignore")
    for rehearse in REHEARSALS.values():
        rehearse()
    rehearsed = _versions()
    _other_work(Path(sys.argv[1]))
    print(json.dumps([list(rehearsed), list(_versions())]))
