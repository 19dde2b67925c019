"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps with grouped thousands."""

import re
from collections.abc import Iterable
from functools import cache

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"


@cache
def _pattern(decimal_mark: str) -> re.Pattern[str]:
    group = f"[{_SPACES}{',' if decimal_mark == '.' else '.'}]"
    whole = rf"(?P<whole>[0-9]{{0,18}}|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}}){{1,5}})"
    rest = rf"(?:[{decimal_mark}](?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]{{1,3}})?"
    return re.compile(rf"(?P<sign>[-+\N{{MINUS SIGN}}]?){whole}{rest}")


def parse_number(text: str, decimal_mark: str) -> float | None:
    found = _pattern(decimal_mark).fullmatch(text)
    if found is None or not (found["whole"] or found["fraction"]):
        return None
    digits = "".join(filter(str.isdigit, found["whole"]))
    size = float(f"{digits or 0}.{found['fraction'] or 0}{found['exponent'] or ''}")
    return size if found["sign"] in ("", "+") else -size


def decimal_marks(cells: Iterable[str]) -> tuple[dict[str, str], str | None]:
    """Each mark that some cell can only be read with, with that cell; and a cell that reads both ways."""
    proven: dict[str, str] = {}
    ambiguous = None
    for cell in cells:
        if "," not in cell and ("." not in cell or "." in proven):
            continue
        readings = {mark: number for mark in ".," if (number := parse_number(cell, mark)) is not None}
        if len(readings) == 1:
            proven.setdefault(next(iter(readings)), cell)
        elif len(set(readings.values())) == 2 and (ambiguous is None or "," in cell):
            ambiguous = cell
    return proven, ambiguous
