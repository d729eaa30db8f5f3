"""Deciding which columns of text are numbers.

A column that is not clearly numbers stays text. It then does no harm unless a formula uses it, and the
error at that point names its rows.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from longmix.io.cells import MISSING, MISSING_NUMBER, NUMBER
from longmix.io.decimals import mostly_numbers, with_points
from longmix.io.options import Options
from longmix.io.texts import END, Sheet, Texts

# Leading zeros, or more digits than a float holds, mark a code and not a number.
_PLAIN = r"[-+]?+(?:[0-9]++\.[0-9]*+|[1-9][0-9]{0,14}+|0|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
_ID = re.compile(r"(?i:^(subj(ect)?|patient|u?subjid|pat(ient)?id|mrn)|(^|[\W_])id)$|[a-z]I[Dd]$")


def typed(sheet: Sheet, options: Options) -> pd.DataFrame:
    names = sheet.names
    columns = [_without_marks(column, options.missing) for column in sheet.columns]
    columns = [_kept_as_text(name, column, options) for name, column in zip(names, columns, strict=True)]
    numeric = {
        i: (names[i], column)
        for i, column in enumerate(columns)
        if isinstance(column, Texts) and (names[i] == options.value or mostly_numbers(column))
    }
    for i, column in with_points(numeric, options.decimal, sheet.semicolons).items():
        columns[i] = column
    series = (as_values(column) if isinstance(column, Texts) else column for column in columns)
    kept = {i: column for i, column in enumerate(series) if names[i] or column.notna().any()}
    return pd.DataFrame(kept, copy=False).set_axis([names[i] or f"column_{i + 1}" for i in kept], axis=1)


def as_values(texts: Texts) -> pd.Series:
    """Numbers with a decimal point, truth values, or else text."""
    if texts.all(_PLAIN):
        return _numbers(texts)
    texts = texts.blanked(MISSING)
    if texts.all(_PLAIN):
        return _numbers(texts)
    if texts.has("0123456789") and texts.all(f"{NUMBER}|[^0-9{END}]++"):
        bare = texts.blanked(MISSING_NUMBER, any_case=True)
        if bare.all(_PLAIN):
            return _numbers(bare)
    if texts.all("(?i:true|false)"):
        truths = texts.series().str.lower().map({"true": True, "false": False})
        return truths.astype("boolean" if truths.hasnans else bool)
    return texts.series()


def _kept_as_text(name: str, column: Texts | pd.Series, options: Options) -> Texts | pd.Series:
    """The ids 1.1 and 1.10 are two people, and the test NA is sodium."""
    if not isinstance(column, Texts) or not (name in (options.test, options.subject) or _ID.search(name)):
        return column
    if name == options.test:
        return column.series()
    ids = column.blanked(MISSING)
    return as_values(ids) if ids.all(r"[0-9]++(?:\.0)?+") else ids.series()


def _without_marks(column: Texts | pd.Series, marks: Sequence[str]) -> Texts | pd.Series:
    """Apply the user's own marks for missing. -999 also stands for -999.0."""
    numbers = [mark for mark in marks if re.fullmatch(NUMBER, mark)]
    if isinstance(column, pd.Series) and column.dtype.kind == "M":
        return column.mask(column.dt.date.astype(str).isin(marks)) if marks else column
    if isinstance(column, pd.Series):
        return column.mask(column.isin([*marks, *map(float, numbers)])) if marks else column
    column = column.tidied().blanked(marks)
    for mark in numbers:
        column = column.changed(f"{re.escape(mark)}[.,]0+", lambda _: END)
    return column


def _numbers(texts: Texts) -> pd.Series:
    text = texts.text
    while END * 2 in text:  # twice at most
        text = text.replace(END * 2, f"{END}nan{END}")
    dtype = float if any(letter in text for letter in ".eEn") else np.int64
    return pd.Series(np.fromstring(text.replace(END, " "), dtype=dtype, sep=" "), copy=False)
