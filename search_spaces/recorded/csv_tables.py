"""A table with a column for each knob, one for the time, and perhaps one for the status."""

import csv
import io
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from search_spaces.knobs import KnobValue
from search_spaces.recorded.numbers import decimal_marks, parse_number
from search_spaces.recorded.recording import (
    MICROSECONDS_PER,
    Entry,
    Recording,
    Verdict,
    checked_time_us,
    make_recording,
    verdict_of,
)
from sketches.errors import InputError

HEADER_LINES = 50  # how far down the header may be
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs such text, unless a quote precedes it

_NOT_A_KNOB = re.compile(r"status|reason|vtcm_bytes|timing|timestamp|date|(note|comment|remark)s?")
_TIME = re.compile(rf"(?:run_?)?time(?:_in)?_({'|'.join(MICROSECONDS_PER)})")
_NO_TIME = {
    "",
    "-",
    "\N{EN DASH}",
    "\N{EM DASH}",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "inf",
    "infinity",
}
_SWITCHES = {"true": True, "false": False, "on": True, "off": False}


@dataclass(frozen=True)
class _Sheet:
    name: str
    delimiter: str
    header: list[str]
    lines: list[int]  # of each row
    columns: list[tuple[str, ...]]

    def column(self, word: str) -> tuple[str, ...] | None:
        return next((self.columns[i] for i, title in enumerate(self.header) if _plain(title) == word), None)


def parse_csv_table(text: str, name: str) -> Recording:
    sheet = _read_sheet(text, name)
    times = [
        (i, found[1]) for i, title in enumerate(sheet.header) if (found := _TIME.fullmatch(_plain(title)))
    ]
    if len(times) > 1:
        raise InputError(
            f"{name}: {' and '.join(sheet.header[i] for i, _ in times)} are both times; keep one"
        )
    ((time_at, unit),) = times
    knobs, notes = _knob_columns(sheet, time_at)
    mark = _decimal_mark(sheet, [time_at, *knobs])
    configs = zip(*(_knob_values(sheet, i, mark) for i in knobs), strict=True)
    statuses = sheet.column("status") or itertools.repeat("")
    entries = [
        _entry(values, time, status, mark, MICROSECONDS_PER[unit], f"{name}:{line}")
        for line, values, time, status in zip(
            sheet.lines, configs, sheet.columns[time_at], statuses, strict=False
        )
    ]
    simulated = "simulated" in (sheet.column("timing") or ())
    return make_recording(name, [_unquoted(sheet.header[i]) for i in knobs], entries, simulated, notes)


def _plain(title: str) -> str:
    """`Time (ms)` and `time_ms` are one title."""
    return "_".join(re.findall(r"[^\W_]+", title.lower()))


def _unquoted(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def _find_header(lines: Sequence[str], name: str) -> tuple[int, str]:
    """The header is the first line with a time's title. The delimiter is the one that cuts it finest."""
    for number, line in enumerate(lines[:HEADER_LINES]):
        splits = {mark: next(csv.reader([line[:10_000]], delimiter=mark), []) for mark in ",;\t|"}
        delimiter, cells = max(splits.items(), key=lambda split: len(split[1]))
        if sum(map(bool, cells)) > 1 and any(_TIME.fullmatch(_plain(cell)) for cell in cells):
            return number, delimiter
    raise InputError(
        f"{name}: found no header that names the knobs and a time with its unit. "
        "Call that column time_ms, time_us, time_ns or time_s"
    )


def _read_sheet(text: str, name: str) -> _Sheet:
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(lines, name)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        numbered = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{name}:{start + reader.line_num}: {error}; is a quote left open?") from None
    header = numbered[0][1]
    titles = [title for title in header if title]
    if len(set(titles)) < len(titles):
        raise InputError(f"{name}:{start + 1}: two columns are called {max(titles, key=titles.count)!r}")
    rows = [
        (line, row)
        for line, row in numbered
        if any(row) and row != header and not row[0].startswith(("#", "```"))
    ]
    if not rows:
        raise InputError(f"{name}: there are no rows under the header")
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"{name}:{line}: {len(row)} cells under a header of {len(header)}; "
                f"put quotes round any value that holds {delimiter!r}"
            )
        row[:] = row[: len(header)] + [""] * (len(header) - len(row))
    columns = list(zip(*(row for _, row in rows), strict=True))
    return _Sheet(name, delimiter, header, [line for line, _ in rows], columns)


def _knob_columns(sheet: _Sheet, time_at: int) -> tuple[list[int], list[str]]:
    """A row number, a second metric or a side note is no knob, if the other columns tell the rows apart."""
    titled = [i for i, title in enumerate(sheet.header) if title and not _NOT_A_KNOB.fullmatch(_plain(title))]
    knobs = [i for i in titled if i != time_at and any(sheet.columns[i])]
    if not knobs:
        raise InputError(f"{sheet.name}: the table has a time but no knobs")
    rows = len(sheet.lines)
    varied = [i for i in knobs if len(set(sheet.columns[i])) > max(16, 0.6 * rows)]
    doubts = dict.fromkeys(varied, "differs on most rows")
    doubts |= {i: "is mostly empty" for i in knobs if 2 * sheet.columns[i].count("") > rows}
    rest = [i for i in knobs if i not in doubts]
    if not doubts or len(set(zip(*(sheet.columns[i] for i in rest), strict=True))) < rows:
        return knobs, []
    return rest, [
        f"column {sheet.header[i]!r} {why}, so it is not taken for a knob" for i, why in doubts.items()
    ]


def _decimal_mark(sheet: _Sheet, columns: Sequence[int]) -> str:
    cells = dict.fromkeys(itertools.chain.from_iterable(sheet.columns[i] for i in columns))
    proven, ambiguous = decimal_marks(cells)
    if len(proven) == 2:
        raise InputError(
            f"{sheet.name}: {proven['.']} has a decimal point and {proven[',']} a comma; use one"
        )
    if proven:
        return next(iter(proven))
    if ambiguous is not None and ("," in ambiguous or sheet.delimiter == ";"):
        line = min(
            sheet.lines[sheet.columns[i].index(ambiguous)] for i in columns if ambiguous in sheet.columns[i]
        )
        raise InputError(
            f"{sheet.name}:{line}: {ambiguous} may have a decimal mark or a thousands separator, and no "
            "other cell settles it. Save the table with commas between cells and decimal points"
        )
    return "."


def _knob_values(sheet: _Sheet, at: int, mark: str) -> list[KnobValue]:
    column = sheet.columns[at]
    cells = list(dict.fromkeys(column))
    if "" in cells:
        where = f"{sheet.name}:{sheet.lines[column.index('')]}"
        raise InputError(
            f"{where}: no value for {sheet.header[at]!r}; fill it in, or delete the row or column"
        )
    values = {cell: _knob_value(cell, mark) for cell in cells}
    return [values[cell] for cell in column]


def _knob_value(cell: str, mark: str) -> KnobValue:
    number = parse_number(cell, mark)
    if number is None or not math.isfinite(number):
        return _SWITCHES.get(cell.lower(), _unquoted(cell))
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def _entry(
    values: tuple[KnobValue, ...], time: str, status: str, mark: str, microseconds_per_unit: float, where: str
) -> Entry:
    verdict = verdict_of(status) if status else None
    if verdict not in (None, Verdict.CORRECT):
        return Entry(values, verdict or Verdict.RUNTIME)
    number = parse_number(time, mark)
    if number is not None:
        if status and verdict is None:
            raise InputError(f"{where}: there is a time, but the status {status!r} is not one such as 'ok'")
        if (time_us := checked_time_us(number, microseconds_per_unit, where)) is not None:
            return Entry(values, Verdict.CORRECT, time_us)
    elif time.lower() not in _NO_TIME:
        if (named := verdict_of(time)) is None or named == Verdict.CORRECT:
            raise InputError(
                f"{where}: {time[:40]!r} is not a time; write a bare number, or nothing for a failure"
            )
        return Entry(values, named)
    if verdict == Verdict.CORRECT:
        raise InputError(f"{where}: the status is {status!r}, but there is no time")
    return Entry(values, Verdict.RUNTIME)
