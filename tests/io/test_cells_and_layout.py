import contextlib

import numpy as np
import pandas as pd
import pytest
from building import build
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import longmix
from longmix import DataError
from longmix.io import limits

pytestmark = pytest.mark.filterwarnings("ignore:Not read as data")
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def column_file(cells, delimiter=",", name="v", other="1"):
    rows = [("k", name, "other"), *((str(i), cell, other) for i, cell in enumerate(cells))]
    return "".join(delimiter.join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def cells_of(column):
    return [None if pd.isna(cell) else cell for cell in column]


@pytest.mark.parametrize(
    ("cells", "layout", "options", "expected"),
    [
        (["007", "7"], {}, {}, ["007", "7"]),
        (["12345678901234567", "12345678901234568"], {}, {}, ["12345678901234567", "12345678901234568"]),
        (["007", "7", "250.0001"], {}, {}, ["007", "7", "250.0001"]),
        (["12345678901234567", "1.2345"], {}, {}, ["12345678901234567", "1.2345"]),
        (["1.1", "1.10"], {"name": "patient_id"}, {}, ["1.1", "1.10"]),
        (["1e3", "1000"], {}, {"subject": "v"}, ["1e3", "1000"]),
        (["F", "F"], {}, {}, ["F", "F"]),
        (["None", "-", "Na", "NA"], {}, {}, ["None", "-", "Na", None]),
        (["TRUE", "false", ""], {}, {}, [True, False, None]),
        (["1", "NA", ".", "", "", "", "n/a", "?"], {}, {}, [1, *[None] * 7]),
        (["-999", "-999.0", "9", "ND"], {}, {"missing": [-999, "ND"]}, [None, None, 9, None]),
        (["\u22121.5", "+.5", "2.", "1E-3", "\uff11\uff12"], {}, {}, [-1.5, 0.5, 2, 0.001, 12]),
        (["1,234", "950"], {}, {}, ["1,234", "950"]),
        (["1,234", "9.5"], {}, {}, ["1,234", "9.5"]),
        (["1,234", "950"], {"other": "1,2"}, {}, ["1,234", "950"]),
        (["1,234", "950"], {"delimiter": ";"}, {}, ["1,234", "950"]),
        (["1,234", "950"], {"delimiter": ";", "other": "0,5"}, {}, [1.234, 950]),
        (["1,234", "950"], {}, {"decimal": "."}, [1234, 950]),
        (["1,234", "950"], {}, {"decimal": ","}, [1.234, 950]),
        (["1,234", "0,950"], {}, {}, [1.234, 0.95]),
        (["1,234", "2,000.5"], {}, {}, [1234, 2000.5]),
        (["1.234", "2.000,5"], {"delimiter": ";"}, {}, [1234, 2000.5]),
        (["1 234,5", "2'000"], {"delimiter": ";"}, {}, [1234.5, 2000]),
        (["1.234", "950"], {}, {}, [1.234, 950]),
        (["1.234", "950"], {"delimiter": ";"}, {"decimal": ","}, [1234, 950]),
        (["1,5", "2.5"], {}, {}, ["1,5", "2.5"]),
        (["<0,3", "1,5", "2"], {"delimiter": ";"}, {}, ["<0.3", "1.5", "2"]),
        (["01.02.2024", "13.02.2024"], {"delimiter": ";", "other": "0,5"}, {}, ["01.02.2024", "13.02.2024"]),
    ],
)
def test_cells(read_text, cells, layout, options, expected):
    assert cells_of(read_text(column_file(cells, **layout), **options).iloc[:, 1]) == expected


@pytest.mark.parametrize(
    ("cells", "layout", "options"),
    [
        (["950", "1.234"], {"delimiter": ";"}, {}),
        (["950", "1.234"], {"delimiter": "\t", "other": "0,5"}, {}),
        (["1,5", "1.234"], {}, {}),
        (["0.5", "1.234"], {}, {"decimal": ","}),
    ],
)
def test_a_doubtful_point_is_refused(read_text, cells, layout, options):
    with pytest.raises(DataError, match=r"row 2 \('1.234'\)") as error:
        read_text(column_file(cells, **layout), **options)
    assert "decimal=" in str(error.value)


def test_doubtful_cells_matter_only_in_use(read_text):
    table = read_text('id,t,y,count\n1,0,5,"1,234"\n1,1,6,950\n')
    assert build("y ~ t + (1 | id)", table).usage.rows_used == 2
    with pytest.raises(DataError, match=r"'count'.*row 1 \('1,234'\).*decimal="):
        build("y ~ count + (1 | id)", table)


@settings(SEEDED, max_examples=100)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_numbers_are_exact(read_text, numbers):
    assert read_text(column_file(map(repr, numbers))).v.tolist() == numbers


ROWS = "".join(f"{i},{i % 4},{i}.5\n" for i in range(1500))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2\n" + ROWS, "Line 2 has 2 cells where the table has 3"),
        ("Title\n\na,b,c\n" + ROWS + "1,2,3,4\n" + ROWS, "Line 1504 has 4 cells"),
        ("a,b,c\n" + ROWS + "1,2,5,\n", "Line 1502 has 4 cells"),
        ("a,b,c\n" + ROWS + "1", "Line 1502 has 1 cell"),
        ('a,b,c\n1,2,"two\nlines"\n1,2\n' + ROWS, "Line 4 has 2 cells"),
        ("a,b\n" + ROWS, "Line 2 has 3 cells where the table has 2"),
        ('a,b,c\n1,2,"\n3,4,x\n5,6,"\n' + ROWS, '" in line 2 is not closed'),
        ('a,b,c\n1,2,"x\n' + ROWS, '" in line 2 is not closed'),
        ('a,b,c\n1,2,"x\n' + ROWS * 20, "not closed"),
        ("a,b,c\n" + ROWS + "Mean,2,3\nSD,1,1\n", "'Mean'.*footer_rows="),
        (ROWS, "only numbers"),
        ("a,b,c\n", "no rows"),
        ("\n \n", "empty"),
        ("", "empty"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (b"a,b,c\n1,2,3\n4,x\x00,6\n", "Line 3 has a NUL byte"),
    ],
    ids=range(16),
)
def test_faulty_layouts_are_named(read_text, text, message):
    with pytest.raises(DataError, match=message):
        read_text(text)


def test_layout_options(read_text):
    text = "x y z\n\na b c\n1 2 Łódź\nTotal 2 3\n".encode("cp1250")
    table = read_text(text, delimiter=" ", header_row=3, footer_rows=1, encoding="cp1250")
    assert table.to_dict("list") == {"a": [1], "b": [2], "c": ["Łódź"]}


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("id,y,note\n1,5,a|b\n2,6,c|d\n", "c|d"),
        ("id,y,note\n1,5,a;b\n2,6,c;d\n", "c;d"),
        ("Export, by the lab\nid;y;note\nA;5;0,5\nB;6;1,5\n", 1.5),
        ("id\ty\tnote\n1\t5\ta, b, c, d\n2\t6\te, f, g, h\n", "e, f, g, h"),
    ],
)
def test_other_delimiters_within_cells(read_text, text, last):
    table = read_text(text)
    assert (table.y.tolist(), table.note[1]) == ([5, 6], last)


def test_headers(read_text):
    table = read_text('sep=,\n,"eGFR\n(mL/min)",a,a,\n1,2,3,4,\n2,3,4,5,\n')
    assert list(table) == ["column_1", "eGFR (mL/min)", "a", "a"]
    assert read_text("only\n1\n2\n").only.tolist() == [1, 2]


def test_a_late_surprise_is_seen(read_text):
    table = read_text(("a,b,c\n" + ROWS * 20 + "007,é,<0.3\n").encode("cp1252"))
    assert table.iloc[-1].tolist() == ["007", "é", "<0.3"]
    assert len(table) == 30001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheets": "a"}, "Did you mean 'sheet'"),
        ({"sheet": "a"}, "does not apply"),
        ({"decimal": ";"}, "Unknown decimal"),
        ({"delimiter": "ab"}, "one character"),
        ({"encoding": "klingon"}, "klingon"),
        ({"header_row": 0}, "whole number"),
        ({"header_row": 99}, "Row 99 is empty"),
        ({"test": "a", "value": "b", "subject": "a", "visit": "b"}, "different column"),
        ({"date": "a", "subject": "b"}, "needs time_unit="),
    ],
)
def test_bad_options(read_text, options, message):
    with pytest.raises(DataError, match=message):
        read_text("a,b\n1,2\n", **options)


def test_missing_files_and_limits(read_text, tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"no file .*absent\.csv"):
        longmix.read(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="Cannot read"):
        longmix.read(tmp_path)
    with pytest.raises(DataError, match="more than 20,000 columns"):
        read_text("a," * 20_000 + "a\n" + "1," * 20_000 + "1\n")
    monkeypatch.setattr(limits, "BYTES", 100)
    with pytest.raises(DataError, match="more than 100 bytes"):
        read_text("a,b,c\n" + ROWS)


@settings(SEEDED, max_examples=600)
@given(
    st.lists(
        st.sampled_from([*",,;\t\n\n\r\"' .-e<0112a", "NA", "id", "1,234", "Total", "true"]), max_size=40
    )
)
def test_any_text_gives_a_table_or_our_error(read_text, pieces):
    with contextlib.suppress(DataError):
        table = read_text("".join(pieces))
        assert all(np.ndim(column) == 1 for _, column in table.items())


@pytest.mark.parametrize("above", [",,Kidney,Kidney", "Visit,,Kidney,Urea", "Visit,Visit,Kidney,Kidney"])
def test_group_names_above_the_header_and_error_cells(tmp_path, above):
    (tmp_path / "a.csv").write_text(f"{above}\nid,t,egfr,bun\n1,0,50,#VALUE!\n1,1,#NULL!,20\n")
    table = longmix.read(tmp_path / "a.csv")
    assert table.sum().to_dict() == {"id": 2, "t": 1, "egfr": 50, "bun": 20}


def test_parquet_is_judged_by_its_unpacked_size(tmp_path, monkeypatch):
    file = tmp_path / "notes.parquet"
    pd.DataFrame({"note": [f"{j}{'x' * 1000}" for j in range(100)]}).to_parquet(file)
    monkeypatch.setattr(limits, "BYTES", 50_000)
    assert file.stat().st_size < limits.BYTES
    with pytest.raises(DataError, match="more than 50,000 bytes"):
        longmix.read(file)


@pytest.mark.parametrize("space", ["", " ", "\u00a0", "\u202f", "\u2009"])
def test_any_space_may_follow_the_sign_of_a_limit(read_text, space):
    table = read_text(f"id;crp\n1;<{space}0,5\n1;7,5\n2;>{space}90\n2;3\n")
    panel = build("crp ~ 1 + (1 | id)", table).panel
    assert panel.y.tolist() == [[0.5, 7.5, 90, 3]]
    assert panel.sides.tolist() == [[-1, 0, 1, 0]]
