"""A knob's value as the text of a CSV cell, and back."""

import math
import re

from search_spaces.knobs import KnobValue
from search_spaces.recorded.numbers import parse_number

# A spreadsheet runs text that starts with one of these, and our reader takes a line after `#` for a comment.
_ACTIVE_STARTS = ("=", "+", "-", "@", "\t", "\r", " ", "#", "```")
_SWITCHES = {"true": True, "false": False, "on": True, "off": False}
_WHOLE = re.compile(r"-?[0-9]{1,18}")


def write_cell(value: KnobValue) -> str:
    """As in a spreadsheet, a leading quote marks text that would be taken for something else."""
    if isinstance(value, str):
        return f"'{value}" if _needs_quote(value) else value
    return str(value).lower()


def read_cell(cell: str, decimal_mark: str) -> KnobValue:
    if _WHOLE.fullmatch(cell):
        return int(cell)  # a float would round a long one
    number = parse_number(cell, decimal_mark)
    if number is None or not math.isfinite(number):
        return _SWITCHES.get(cell.lower(), read_text(cell))
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def read_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_quote(cell[1:]) else cell


def _needs_quote(text: str) -> bool:
    bare = text.lstrip("'")
    is_number = any(parse_number(bare, mark) is not None for mark in ".,")
    return not bare or bare.startswith(_ACTIVE_STARTS) or bare.lower() in _SWITCHES or is_number
