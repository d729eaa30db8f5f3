"""Files of every released format must open, and the format must account for all that is in memory."""

import json
import re
from dataclasses import fields, is_dataclass
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from saved_cases import CASES, answers, exact_numbers, quietly, result

import longmix
from longmix.model.specification import Specification
from longmix.saving.file import VERSION, Description

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("format-*/*.longmix"))
_ONLY_LOADED = ("saved_unseen", "saved_faint", "saved_lost_spreads")
PAGE = HERE.parents[1] / "docs/reference/format.md"


@pytest.mark.parametrize("name", CASES)
def test_every_field_comes_back(name, tmp_path):
    before = result(name).estimate
    result(name).save(tmp_path / "model", include_data=True)
    after = quietly(longmix.load, tmp_path / "model").estimate
    for field in fields(before):
        if field.name not in ("solution", "overdispersion", "stand_in", "recalled", *_ONLY_LOADED):
            assert_same(getattr(after, field.name), getattr(before, field.name), field.name)


def assert_same(found, expected, where):
    if is_dataclass(expected):
        assert type(found) is type(expected), where
        for field in fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name), f"{where}.{field.name}")
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14, err_msg=where, strict=True)
    else:
        np.testing.assert_equal(found, expected, err_msg=where)


def test_there_are_fixtures_of_every_format():
    assert {file.parent.name for file in FILES} >= {f"format-{n}" for n in range(1, VERSION + 1)}


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_old_files_open_and_give_their_numbers(file):
    model = quietly(longmix.load, file)
    found = exact_numbers(model)
    for question, expected in json.loads(file.with_name("expected.json").read_text())[file.stem].items():
        assert found[question] == pytest.approx(expected, rel=1e-6, abs=1e-9, nan_ok=True), question
    assert "Effects on" in str(model)
    assert np.isfinite(answers(model)["forecast"]["estimate"]).all()
    with_rows = quietly(longmix.load, file, pd.read_csv(file.with_name("cohort.csv")))
    assert with_rows.estimate.fingerprint == model.estimate.fingerprint


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_old_files_lose_nothing_on_the_way_to_the_present_format(file, tmp_path):
    old = quietly(longmix.load, file)
    quietly(old.save, tmp_path / "model", include_data=old.estimate.dataset is not None)
    new = quietly(longmix.load, tmp_path / "model")
    assert str(new) == str(old)
    assert_same(new.estimate.point, old.estimate.point, "point")
    assert_same(new.estimate.dataset, old.estimate.dataset, "dataset")


def test_a_parameter_is_saved_under_its_blocks_name_and_shape(tmp_path):
    estimate = result("skew-t").estimate
    result("skew-t").save(tmp_path / "model")
    with np.load(tmp_path / "model") as arrays:
        found = {name: arrays[name].shape[2:] for name in arrays.files if name.startswith("draws/")}
    assert found == {f"draws/{block.name}": block.shape for block in estimate.blocks}


def field_names(kind):
    """Of every record within a type. A specification's are the options of `fit`, which has its own page."""
    if getattr(kind, "cls", None) is not Specification:
        for field in getattr(kind, "fields", ()):
            yield field.name
            yield from field_names(field.type)
        for name in ("item_type", "value_type"):
            yield from field_names(getattr(kind, name)) if hasattr(kind, name) else ()
        for member in getattr(kind, "types", ()):
            yield from field_names(member)


def test_the_manual_names_every_field_and_array(tmp_path):
    """Records are saved whole. So this is where a new field is noticed: it must hold nothing of one patient."""
    named = set(re.findall(r"[\w/]+", " ".join(re.findall(r"`([^`\n]+)`", PAGE.read_text(encoding="utf-8")))))
    assert set(field_names(msgspec.inspect.type_info(Description))) <= named
    for name, include_data in product(("reml", "robust", "separation", "trials", "skew-t"), (False, True)):
        result(name).save(tmp_path / "model", include_data=include_data)
        with np.load(tmp_path / "model") as arrays:
            assert {own for own in arrays.files[1:] if not re.match("estimates|errors|draws", own)} <= named
