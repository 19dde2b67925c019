"""A knob is one decision, and a config is a value for every knob."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

KnobValue: TypeAlias = bool | int | float | str
Config: TypeAlias = Mapping[str, KnobValue]


@dataclass(frozen=True)
class Knob:
    name: str
    values: tuple[KnobValue, ...]  # distinct; numbers are in increasing order, and words have none
    description: str = ""
