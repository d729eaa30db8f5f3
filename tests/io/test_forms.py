"""One table, saved in many ordinary ways, is read as that table and gives one fit."""

import csv
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlwt
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import longmix

pytestmark = pytest.mark.filterwarnings("ignore:Not read as data")
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
FORMULA = "egfr ~ site + platelets + month + (1 | id)"


def cohort():
    rng = np.random.default_rng(3)
    subject = np.repeat(np.arange(12), 4)
    egfr = (50 + rng.normal(0, 9, 12)[subject] + rng.normal(0, 3, 48)).round(2)
    egfr[[5, 6, 47]] = np.nan
    return pd.DataFrame(
        {
            "id": np.array(["007", "7", *(f"{i:03d}" for i in range(10, 20))])[subject],
            "month": np.tile([0, 3, 6, 12], 12),
            "site": np.array(["Liège", "Köln, Nord", "St; Luc"])[subject % 3],
            "platelets": rng.integers(900, 4000, 48),
            "egfr": egfr,
        }
    )


TABLE = cohort()
FORMS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "decimal": st.sampled_from(".,"),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "missing": st.sampled_from(["", "NA", ".", "#N/A", "NULL", "-"]),
        "space": st.sampled_from(["{}", " {}", "{} ", "\u00a0{}"]),
        "title": st.sampled_from([[], [["Kidney cohort"]], [["Export", "2024"], []], [[""] * 5]]),
        "footer": st.sampled_from([[], [[], [""] * 5], [[], ["Printed by the laboratory"]]]),
        "extra": st.sampled_from([None, [], [""] * 5, "header"]),
        "units": st.booleans(),
        "padded": st.booleans(),
        "trailing": st.booleans(),
    }
)


def written(form):
    def text(cell):
        if isinstance(cell, float):
            return form["missing"] if np.isnan(cell) else str(cell).replace(".", form["decimal"])
        return str(cell)

    header = [form["space"].format(name) for name in TABLE]
    body = [[form["space"].format(text(cell)) for cell in row] for row in TABLE.itertuples(index=False)]
    if form["extra"] is not None:
        body.insert(20, header if form["extra"] == "header" else form["extra"])
    units = [["", "months", "", "10^9/L", "mL/min"]] * form["units"]
    rows = [*form["title"], header, *units, *body, *form["footer"]]
    rows = [row + [""] * (form["padded"] * (5 - len(row)) + form["trailing"]) for row in rows]
    file = io.StringIO(newline="")
    dialect = {"delimiter": form["delimiter"], "lineterminator": form["newline"], "quoting": form["quoting"]}
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue().encode(form["encoding"])


@settings(SEEDED, max_examples=200)
@given(FORMS)
def test_every_text_form_gives_the_table_and_one_fit(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(written(form))
    table = longmix.read(tmp_path / "t.csv")
    pd.testing.assert_frame_equal(table, TABLE, check_exact=True)
    assert longmix.fit(FORMULA, table).loglik == longmix.fit(FORMULA, TABLE).loglik


def write_workbook(table, path):
    book = openpyxl.Workbook()
    book.active.append(["About: exported from the clinic"])
    sheet = book.create_sheet("visits")
    for row in (["Kidney cohort"], [], list(table), *table.astype(object).where(table.notna(), None).values):
        sheet.append([None, *row])
    book.save(path)


def write_old_workbook(table, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("visits")
    for i, row in enumerate([list(table), *table.astype(object).where(table.notna(), None).values]):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell)
    book.save(path)


WRITERS = {
    "t.xls": write_old_workbook,
    "t.ods": lambda table, path: table.to_excel(path, engine="odf", index=False),
    "t.sas7bdat": pyreadstat.write_sas7bdat,
    "t.xlsx": write_workbook,
    "t [1].parquet": lambda table, path: pl.DataFrame(table.to_dict("list")).write_parquet(path),
    "t.dta": lambda table, path: table.to_stata(path, write_index=False, version=118),
    "t.SAV": pyreadstat.write_sav,
    "t.xpt": pyreadstat.write_xport,
    "t.csv.gz": lambda table, path: path.write_bytes(gzip.compress(table.to_csv(index=False).encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_table_and_one_fit(tmp_path, name):
    WRITERS[name](TABLE, tmp_path / name)
    table = longmix.read(tmp_path / name)
    pd.testing.assert_frame_equal(table, TABLE, check_dtype=False, rtol=1e-14)
    assert longmix.fit(FORMULA, table).loglik == pytest.approx(longmix.fit(FORMULA, TABLE).loglik, abs=1e-9)


@pytest.mark.parametrize("name", [*WRITERS, "t.csv"])
def test_a_damaged_file_gives_a_table_or_our_error(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    WRITERS.get(name, lambda table, path: table.to_csv(path))(TABLE, path)
    original, refused = path.read_bytes(), 0
    for _ in range(40):
        start = rng.integers(len(original))
        rest = original[start + 4 :] if rng.random() < 0.7 else b""
        path.write_bytes(original[:start] + rng.bytes(4) + rest)
        try:
            assert isinstance(longmix.read(path), pd.DataFrame)
        except longmix.DataError:
            refused += 1
    assert refused > 0


def test_a_portable_file(tmp_path):
    """The format has names of eight capitals, and no accents."""
    table = TABLE.drop(columns=["site", "platelets"]).rename(columns=str.upper)
    pyreadstat.write_por(table, tmp_path / "t.por")
    pd.testing.assert_frame_equal(longmix.read(tmp_path / "t.por"), table, check_dtype=False, rtol=1e-14)


def test_value_labels(tmp_path):
    table = pd.DataFrame({"arm": [2.0, 1, np.nan], "age": [50.0, 999, 60]})
    labels = {"arm": {1: "placebo", 2: "active"}, "age": {999: "refused"}}
    pyreadstat.write_sav(table, tmp_path / "t.sav", variable_value_labels=labels)
    with pytest.warns(longmix.LongmixWarning, match="'age', 1 of the 3 different values has a label"):
        assert longmix.read(tmp_path / "t.sav").age.tolist() == [50, 999, 60]
    found = longmix.read(tmp_path / "t.sav", missing=999)
    assert not found.attrs
    assert found.arm.cat.categories.tolist() == ["placebo", "active"]
    assert found.arm.cat.codes.tolist() == [1, 0, -1]
    np.testing.assert_array_equal(found.age, [50, np.nan, 60])


def test_workbook_sheets_merged_ids_and_mixed_cells(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    first, second = book.active, book.create_sheet("labs")
    for row in (
        ["id", "day", "value"],
        ["A", pd.Timestamp(2024, 1, 2), 1.234],
        [None, "2024-01-09", "1.234,5"],
    ):
        first.append(row)
        second.append(row)
    second.merge_cells("A2:A3")
    book.save(path)
    with pytest.raises(longmix.DataError, match=r"tables on 'Sheet' and 'labs'.*sheet="):
        longmix.read(path)
    with pytest.raises(longmix.DataError, match="Did you mean 'labs'"):
        longmix.read(path, sheet="lab")
    found = longmix.read(path, sheet="labs", decimal=",", date="day", subject="id", time_unit="weeks")
    assert found[["id", "value", "weeks"]].values.tolist() == [["A", 1.234, 0], ["A", 1234.5, 1]]
    assert longmix.read(path, sheet="labs").value.tolist() == ["1.2340", "1.234,5"]


def test_a_workbook_with_too_many_cells_is_not_called_damaged(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["CW1000000"] = "id", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(longmix.DataError, match=r"xlsx'. A sheet spans 101,000,000 cells.*is 100,000,000"):
        longmix.read(tmp_path / "t.xlsx")
