"""What the text of one cell means. Files and data frames follow the same rules."""

import re

# "None", "-" and "Na" are left out: they are real answers in a column of labels.
MISSING = frozenset(
    {"", ".", "NA", "na", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
    | {"#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"}  # a spreadsheet's error cells
)
# Among numbers, these can mean nothing else either. Compared in lower case.
MISSING_NUMBER = frozenset(
    {*(mark.lower() for mark in MISSING), "-", "--", "\u2013", "\u2014", "?", "..", "n.a.", "missing"}
)
SUMMARIES = frozenset(
    spelling(word)
    for word in ("total", "totals", "subtotal", "grand total", "sum", "mean", "average", "median")
    for spelling in (str.lower, str.upper, str.title, str.capitalize, lambda word: f"{word.capitalize()}:")
)
LOGICAL = {"true": 1.0, "false": 0.0}

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
CENSORED = "(?:[<>]=?|[\u2264\u2265]) *"
DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b|\d{1,2}[- ]?[A-Za-z]{3}[a-z]*[- ]?\d{2,4}\b")


def label(value: object) -> str:
    """A cell as text, so that 2, 2.0 and " 2" are one label."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(float(value))
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)).strip()
