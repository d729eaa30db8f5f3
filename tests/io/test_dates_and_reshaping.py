import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import longmix
from longmix import DataError, LongmixWarning

DATES = [datetime.date(2020, 3, 1), datetime.date(2020, 2, 3), datetime.date(1999, 12, 25)]
IN_DAYS = {"date": "day", "subject": "id", "time_unit": "days"}


def dated(cells):
    return "id,day,y\n" + "".join(f'1,"{cell}",5\n' for cell in cells)


@pytest.mark.parametrize(
    "form",
    [
        *(
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%Y%m%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%d/%m/%y",
            "%d%b%Y",
            "%d-%b-%y",
        ),
        *("%B %d, %Y", "%Y-%m-%dT08:30:00Z", "%m/%d/%Y 8:30 PM", "%d%b%Y:08:30:00"),
    ],
)
def test_dates_become_time_since_the_first_visit(read_text, form):
    order = {"date_order": "dmy"} if "%y" in form else {}
    table = read_text(dated([*(date.strftime(form) for date in DATES), "NA"]), **IN_DAYS, **order)
    np.testing.assert_array_equal(table.days, [*((date - DATES[2]).days for date in DATES), np.nan])


def test_day_and_month_are_never_guessed(read_text):
    text = dated(["01/02/2024", "01/03/2024"])
    with pytest.raises(DataError, match=r"'01/02/2024'.*dmy or mdy.*date_order="):
        read_text(text, **IN_DAYS)
    assert read_text(text, **IN_DAYS, date_order="dmy").days.tolist() == [0, 29]
    assert read_text(text, **IN_DAYS, date_order="mdy").days.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/02/2024", "02/13/2024"], "no valid date in row 2"),
        (["2023-02-28", "2023-02-29"], r"row 2 \('2023-02-29'\)"),
        (["2023-02-28 25:00"], "no valid date in row 1"),
        (["44199", "44290"], "no valid date.*serial numbers"),
        (["2024-03-04", "2024-01-02", "2024-07-05", "25/04/2024"], "swapped"),
    ],
)
def test_bad_dates_are_named(read_text, cells, message):
    with pytest.raises(DataError, match=message):
        read_text(dated(cells), **IN_DAYS)


def test_baselines_units_and_zones(read_text):
    text = "id,start,day\n1,2020-01-01,2021-01-01\n1,,2019-12-31\n2,2020-06-01,2020-06-01T14:00+02:00\n"
    options = {"date": "day", "baseline": "start", "subject": "id"}
    for unit, days in {"years": 365.25, "months": 30.4375, "hours": 1 / 24}.items():
        np.testing.assert_allclose(read_text(text, **options, time_unit=unit)[unit] * days, [366, -1, 0.5])
    with pytest.raises(DataError, match="changes within a subject in row 2"):
        read_text(text.replace("1,,", "1,2020-01-02,"), **options, time_unit="days")


@pytest.mark.parametrize("name", ["t.parquet", "t.sav", "t.dta", "t.xpt"])
def test_typed_dates(tmp_path, name):
    columns, path = {"id": [1.0] * 3, "day": DATES}, tmp_path / name
    writers = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}
    if name == "t.parquet":
        pl.DataFrame(columns).write_parquet(path)
    else:
        writers[name[-3:]](pd.DataFrame(columns), path)
    assert longmix.read(path, **IN_DAYS).days.tolist() == [(date - DATES[2]).days for date in DATES]


LAB = """id;day;sex;test;result;unit
007;2024-01-01;F;dipstick;-;
007;2024-01-01;F;creatinine;1,2;mg/dL
007;2024-01-01;F;NA;140;mmol/L
007;2024-01-01;F;NA;140;mmol/L
007;2024-01-08;F;creatinine;1,4;mg/dL
007;2024-01-08;F;CRP;<0,3;mg/L
7;2024-02-01;M;creatinine;0,9;mg/dL
7;2024-02-01;M;dipstick;++;
"""
BY_TEST = {**IN_DAYS, "test": "test", "value": "result"}


def test_one_row_per_test(read_text):
    table = read_text(LAB, **BY_TEST)
    assert table.drop(columns="day").astype(object).where(table.notna(), None).to_dict("list") == {
        "id": ["007", "007", "7"],
        "sex": ["F", "F", "M"],
        "dipstick": ["-", None, "++"],
        "creatinine": [1.2, 1.4, 0.9],
        "NA": [140, None, None],
        "CRP": [None, "<0.3", None],
        "days": [0, 7, 0],
    }


def test_a_visit_can_span_days(read_text):
    text = "id,v,day,test,result\n1,a,2024-01-02,x,1\n1,a,2024-01-01,y,2\n1,b,2024-01-11,x,3\n"
    assert read_text(text, **BY_TEST, visit="v")[["x", "days"]].values.tolist() == [[1, 0], [3, 10]]


@pytest.mark.parametrize(("keep", "expected"), [("first", 0.9), ("last", 1.1), ("mean", 1.0)])
def test_conflicting_results(read_text, keep, expected):
    text = LAB + "7;2024-02-01;M;creatinine;1,1;mg/dL\n"
    with pytest.raises(DataError, match=r"'creatinine'.*rows 7 \(0.9\) and 9 \(1.1\).*duplicates="):
        read_text(text, **BY_TEST)
    assert read_text(text, **BY_TEST, duplicates=keep).creatinine.tolist() == [1.2, 1.4, expected]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("8;2024-02-01;M;creatinine;80;umol/L", "'mg/dL' and 'umol/L'"),
        ("8;2024-02-01;M;Creatinine;1;mg/dL", "differ only in case"),
        ("8;2024-02-01;M;creati\u00adnine;1;mg/dL", "only in case or spelling"),
        ("8;;M;creatinine;1;mg/dL", "no 'day' in row 9"),
        ("8;2024-02-01;M;sex;1;", "second column named 'sex'"),
    ],
)
def test_faulty_lab_exports(read_text, row, message):
    with pytest.raises(DataError, match=message):
        read_text(f"{LAB}{row}\n", **BY_TEST)


WIDE = "id,arm,egfr_m12,egfr_m0,egfr_m1.5,bun.0,bun.12\n1,a,40,50,,20,<3\n2,b,,60,61,21,22\n"


def test_one_column_per_visit(read_text):
    table = read_text(WIDE, wide=["egfr", "bun"], visit="month", subject="id")
    assert table.astype(object).where(table.notna(), None).to_dict("list") == {
        "id": [1, 1, 2, 2, 2],
        "arm": ["a", "a", "b", "b", "b"],
        "month": [0, 12, 0, 1.5, 12],
        "egfr": [50, 40, 60, 61, None],
        "bun": ["20", "<3", "21", None, "22"],
    }


def test_wide_columns_named_by_time_and_dated(read_text):
    assert read_text("id,week 0,week 4\n1,5,6\n", wide="y=week").values.tolist() == [[1, 0, 5], [1, 4, 6]]
    text = "id,day1,y1,day2,y2\n1,2024-01-01,5,2024-01-31,6\n"
    assert read_text(text, wide=["day", "y"], **IN_DAYS)[["days", "y"]].values.tolist() == [[0, 5], [30, 6]]


def test_faulty_wide_files(read_text):
    with pytest.raises(DataError, match=r"ids repeat in rows 2 .* and 3"):
        read_text(WIDE + "2,b,1,1,1,1,1\n", wide="egfr", subject="id")
    with pytest.raises(DataError, match="one scale"):
        read_text(WIDE.replace("m1.5", "w6"), wide="egfr")
    with pytest.raises(DataError, match="'egfr_week6' and 'bun_6m' count visits in different units"):
        read_text("id,egfr_week6,bun_6m\n1,50,20\n", wide=["egfr", "bun"])
    with pytest.raises(DataError, match="No column is named 'gfr'"):
        read_text(WIDE, wide="gfr")
    with pytest.warns(LongmixWarning, match="Not taken as a visit: 'egfr_baseline'"):
        read_text(WIDE.replace("m0", "baseline"), wide="egfr")


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("placeholder", ["1900-01-01", "1899-12-30", "9999-12-31"])
def test_a_placeholder_date_does_not_shift_a_subjects_time(tmp_path, placeholder, ending):
    days, path = [placeholder, "2024-01-01", "2024-01-08"], tmp_path / f"a.{ending}"
    table = pl.DataFrame({"id": [1, 1, 1], "day": days}).with_columns(pl.col("day").str.to_date())
    getattr(table, f"write_{ending}")(path)
    options = {"date": "day", "subject": "id", "time_unit": "weeks"}
    with pytest.raises(longmix.DataError, match="placeholder"):
        longmix.read(path, **options)
    assert longmix.read(path, missing=placeholder, **options)["weeks"].dropna().tolist() == [0, 1]


def test_a_century_in_doubt_is_asked_for(read_text):
    text, options = dated(["15/06/28", "15/06/29"]), {**IN_DAYS, "date_order": "dmy"}
    with pytest.raises(DataError, match=r"'15/06/28'.*1928 or 2028.*earliest_year="):
        read_text(text, **options)
    for earliest, years in {1900: [1928, 1929], 1929: [2028, 1929], 2000: [2028, 2029]}.items():
        assert read_text(text, **options, earliest_year=earliest).day.dt.year.tolist() == years
    with pytest.raises(DataError, match=r"'born' could lie in 1925 or 2025"):
        read_text("id,born,day\n1,15/06/25,15/06/12\n", **options, baseline="born")


@pytest.mark.parametrize("day", ["2024-01-{}", "{}/01/2024"])
def test_a_zone_of_whole_hours(read_text, day):
    cells = [f"{day.format(14)} 08:00:00+00", f"{day.format(15)} 22:00:00.0+02"]
    assert read_text(dated(cells), **IN_DAYS).days.tolist() == [0, 1.5]


@pytest.mark.parametrize("mark", ["<", "BLQ", "yes"])
def test_a_flag_stays_with_its_own_test(tmp_path, mark):
    rows = ["0,crp,5,!", "0,bun,21,", "6,crp,9,", "6,bun,2,!", "12,crp,7,", "12,bun,30,"]
    file, options = (
        tmp_path / "labs.csv",
        {"test": "test", "value": "result", "subject": "id", "visit": "month"},
    )

    def flagged(rows, **more):
        file.write_text(
            "id,month,test,result,flag\n" + "".join(f"1,{row}\n" for row in rows).replace("!", mark)
        )
        table = longmix.read(file, **options, **more)
        assert "flag" not in table
        return [table.month[table[f"{test}_flag"] == mark].tolist() for test in ("crp", "bun")]

    assert flagged(rows) == [[0], [6]]
    assert flagged([*rows, "18,crp,,!", "12,bun,,!"]) == [[0, 18], [6]]
    again = [*rows, "0,crp,6,"]
    assert flagged(again, duplicates="first") == [[0], [6]]
    assert flagged(again, duplicates="last") == [[], [6]]
    with pytest.raises(DataError, match="different flags in 'flag' for one visit, in rows 1 and 7"):
        flagged(again, duplicates="mean")
