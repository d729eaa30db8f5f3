"""Splitting a file in bulk gives the table, or the refusal, that reading it row by row gives."""

import random

import numpy as np
import pandas as pd
import pytest

from longmix import DataError
from longmix.io import bulk, delimited

CELLS = {
    "whole": ["1", "25", "300", "-4", ""],
    "short": ["1.5", "0.25", "12", "NA", "1.234"],
    "fine": ["0.12345678901234568", "-31.41592", "7", "1.234", "2.5e-07", "", "NA"],
    "label": ["F", "M", "Köln", '"a{0} b"', '"say ""no"""', '" x"', "NA", ""],
}
ODD_CELLS = [
    "007",
    "<0.3",
    "inf",
    "1e999",
    "True",
    "?",
    "Missing",
    " 2.5 ",
    " NA ",
    "1,5",
    "2.5",
    "1 234",
    " ",
    '"',
]
ODD_CELLS += [
    '5" tall',
    '"two\nlines"',
    '"a\rb"',
    '"1.5"',
    ' "a{0}b"',
    'a"{0}b"',
    "\u22121.5",
    "12345678901234567",
]
ODD_LINES = [
    "",
    " ",
    "{blank}",
    "{header}",
    "{row}{0}",
    "{row}{0}9",
    "9",
    "Total{blank}",
    "A note below",
    "{row}\r{row}",
]


def random_file(rng):
    delimiter, mark = rng.choice([",.", ";,", ";.", "\t.", "\t,"])
    kinds = rng.choices(list(CELLS), k=rng.randint(1, 4))
    names = rng.sample(["id", "month", "egfr", "site", "0"], len(kinds))
    rows = [[rng.choice(CELLS[kind]).replace(".", mark) for kind in kinds] for _ in range(rng.randint(3, 14))]
    for _ in range(rng.choice([0, 0, 1, 2])):
        rng.choice(rows)[rng.randrange(len(kinds))] = rng.choice(ODD_CELLS)
    lines = [delimiter.join(row).format(delimiter) for row in [names, *rows]]
    parts = {"header": lines[0], "row": lines[1], "blank": delimiter * (len(kinds) - 1)}
    for _ in range(rng.choice([0, 0, 1, 2])):
        lines.insert(rng.randint(0, len(lines)), rng.choice(ODD_LINES).format(delimiter, **parts))
    newline = rng.choice(["\n", "\r\n"])
    options = rng.choice([{}, {}, {}, {"decimal": mark}, {"footer_rows": 1}, {"missing": 7}])
    return newline.join(lines) + rng.choice([newline, ""]), options


def outcome(read_text, text, options):
    try:
        return read_text(text, **options)
    except DataError as error:
        return str(error)


def test_both_readers_agree(read_text, monkeypatch):
    monkeypatch.setattr(bulk, "_BLOCK_PER_COLUMN", 0)
    monkeypatch.setattr(bulk, "HEAD", 3)
    rng, sheets = random.Random(0), []
    for _ in range(500):
        text, options = random_file(rng)
        monkeypatch.setattr(bulk, "_BLOCK", rng.choice([40, 1000]))
        monkeypatch.setattr(
            delimited, "read_bulk", lambda *given: sheets.append(bulk.read_bulk(*given)) or sheets[-1]
        )
        found = outcome(read_text, text, options)
        monkeypatch.setattr(delimited, "read_bulk", lambda *_: None)
        expected = outcome(read_text, text, options)
        if isinstance(expected, str) or isinstance(found, str):
            assert str(found) == str(expected), repr(text)
        else:
            pd.testing.assert_frame_equal(found, expected, check_exact=True, obj=repr(text).replace("{", ""))
    assert sum(sheet is not None for sheet in sheets) > 120
    assert sum(sheet is not None and bool(sheet.marks) for sheet in sheets) > 20


@pytest.mark.parametrize("layout", [{}, {"sep": ";", "decimal": ",", "quoting": 2, "lineterminator": "\r\n"}])
def test_an_ordinary_export_is_read_exactly_and_in_bulk(read_text, monkeypatch, layout):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": [f"{i // 3:04d}" for i in range(3000)],
            "site": rng.choice(["Köln, Nord", "St; Luc"], 3000),
            "egfr": np.where(rng.random(3000) < 0.1, np.nan, rng.lognormal(0, 3, 3000)),
            "count": rng.integers(0, 500, 3000),
        }
    )
    monkeypatch.setattr(bulk, "_BLOCK_PER_COLUMN", 0)
    monkeypatch.setattr(bulk, "_BLOCK", 20_000)
    monkeypatch.delattr(delimited, "read_rows")
    text = f"Clinic export\n\n{table.to_csv(index=False, **layout)}\nPrinted by the laboratory\n"
    pd.testing.assert_frame_equal(read_text(text), table, check_exact=True)


def test_a_converted_column_still_shows_the_decimal_mark(read_text):
    assert read_text("t;dose\n0,12345;1,234\n0,5;950\n").dose.tolist() == [1.234, 950]
    with pytest.raises(DataError, match=r"'dose' has a point in row 2"):
        read_text("t\tdose\n0,12345\t950\n0,5\t1.234\n")
