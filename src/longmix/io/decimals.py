"""What the commas and points in a file's numbers mean. 1,234 is never settled by a guess."""

from longmix.errors import DataError
from longmix.io.cells import CENSORED, MISSING_NUMBER
from longmix.io.options import option
from longmix.io.texts import END, Texts

_SIGN = f"(?:{CENSORED})?[-+]?"
_SPACES = " \u00a0\u202f\u2009'\u2019"  # these only ever group thousands
_OTHER = {".": ",", ",": "."}
_SAMPLE = 2000  # rows


def mostly_numbers(texts: Texts) -> bool:
    """Whether the first cells look like numbers, in any spelling. Labels are never respelled."""
    sample = texts.opening(_SAMPLE).blanked(MISSING_NUMBER, any_case=True)
    return 2 * sample.count(f"{_SIGN}[0-9.,][0-9.,eE+{_SPACES}-]*") >= sample.count(f"[^{END}]+")


def with_points(
    columns: dict[int, tuple[str, Texts]], decimal: str | None, semicolons: bool
) -> dict[int, Texts]:
    """The named columns, with a decimal point and no grouping in every number whose meaning is clear."""
    if decimal is not None:
        for name, texts in columns.values():
            _require_agreement(name, texts, decimal)
        return {i: _respelled(texts, decimal, certain=True) for i, (_, texts) in columns.items()}
    proven = {i: _proven_marks(texts) for i, (_, texts) in columns.items()}
    in_file = set().union(*proven.values())
    respelled = {}
    for i, (name, texts) in columns.items():
        if "." not in proven[i] and ("," in in_file or (semicolons and not in_file)):
            _require_no_doubtful_point(name, texts)
        marks = proven[i] or (in_file if semicolons and in_file else {"."})
        if len(marks) == 1:
            (mark,) = marks
            respelled[i] = _respelled(texts, mark, certain=_proves_grouping(texts, mark))
    return respelled


def _number(mark: str, grouping: str) -> str:
    whole = f"[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+|[0-9]+"
    return f"{_SIGN}(?:(?:{whole})(?:[{mark}][0-9]+)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def _doubtful(mark: str) -> str:
    """Such as 1,234."""
    return f"{_SIGN}[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}"


def _proven_marks(texts: Texts) -> set[str]:
    """The marks that are decimal marks in some cell, beyond doubt."""

    def proof(mark: str) -> str:
        return f"(?=[^{END}]*[{mark}])(?!{_doubtful(mark)}{END}){_number(mark, _OTHER[mark] + _SPACES)}"

    return {mark for mark in _OTHER if texts.has(mark) and texts.any(proof(mark))}


def _proves_grouping(texts: Texts, mark: str) -> bool:
    """Whether the column has a cell such as 1,234.5 or 1,234,567. A mere 1.5 does not show that 1,234 is no slip."""
    group = f"[{_OTHER[mark]}][0-9]{{3}}"
    proof = f"{_SIGN}[1-9][0-9]{{0,2}}{group}(?:(?:{group})*[{mark}][0-9]+|(?:{group})+)"
    return texts.has(_OTHER[mark]) and texts.any(proof)


def _require_agreement(name: str, texts: Texts, decimal: str) -> None:
    other = _OTHER[decimal]
    if other in _proven_marks(texts) and texts.any(_doubtful(other)):
        raise DataError(
            f"Column {name!r} uses {other!r} for decimals, against {option('decimal')}, so the number in "
            f"{texts.place(_doubtful(other))} is unclear. Use one decimal mark throughout."
        )


def _require_no_doubtful_point(name: str, texts: Texts) -> None:
    """A doubtful comma can stay as text, but a point would later pass for a decimal one."""
    if texts.has(".") and texts.any(_doubtful(".")) and not (texts.has(",") and _proves_grouping(texts, ",")):
        raise DataError(
            f"Column {name!r} has a point in {texts.place(_doubtful('.'))} that could mark decimals or group "
            f"thousands. Say which is the decimal mark with {option('decimal')}."
        )


def _respelled(texts: Texts, mark: str, certain: bool) -> Texts:
    grouping = _OTHER[mark] + _SPACES
    table = str.maketrans(mark, ".", grouping)
    if not texts.has(grouping) and (mark == "." or texts.all(r"[-+]?+[0-9]++(?:,[0-9]++)?+")):
        return Texts(texts.text.replace(mark, "."))
    unless = "" if certain else f"(?!{_doubtful(_OTHER[mark])}{END})"
    return texts.changed(unless + _number(mark, grouping), lambda cell: cell.translate(table))
