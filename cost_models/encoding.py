"""Configs as rows of numbers from 0 to 1, in which alike configs lie close together."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from search_spaces.knobs import Config, Knob, KnobValue, is_number
from search_spaces.lattice import Points

Inputs: TypeAlias = NDArray[np.float32]
Vector: TypeAlias = NDArray[np.float64]

# How much each kind of column is expected to matter, before any measurement: one over a length scale.
POSITION = 0.5
POWER_OF_TWO = 0.425
ALIGNMENT = 0.25
SWITCH = 0.35
WORD = 0.25

ODD_SIZE_HANDICAP = 0.15  # for each size that is not a power of two


class _KnobColumns:
    """A number gives its position among the knob's values. Hardware also cares how it divides by two."""

    def __init__(self, knob: Knob) -> None:
        self.knob = knob
        self._numbers = [value for value in knob.values if is_number(value)] if knob.numeric else []
        sizes = [int(number) for number in self._numbers if 0 < number < 2**62 and number == int(number)]
        odd = {_is_odd(size) for size in sizes}
        self._is_size = len(sizes) == len(knob.values) and len(odd) == 2
        self._twos = [_twos(size) for size in sizes]
        if self._is_size:
            self.weights = [POSITION, POWER_OF_TWO, ALIGNMENT]
        elif len(knob.values) == 2:
            self.weights = [SWITCH]
        else:
            self.weights = [POSITION] if self._numbers else [WORD] * len(knob.values)
        self._known = {value: self._encode(value) for value in knob.values}
        self.table = np.array(list(self._known.values()), dtype=np.float32)
        self.odd_column = 1 if self._is_size else None

    def row(self, value: KnobValue | None) -> Sequence[float]:
        """Takes any value, since another task's knob may have had others, or may not have existed."""
        if value is None:
            value = self.knob.values[0]
        if value not in self._known:
            self._known[value] = self._encode(value)
        return self._known[value]

    def _encode(self, value: KnobValue) -> list[float]:
        if not self._numbers:
            return [float(value == word) for word in self.knob.values[-len(self.weights) :]]
        if not is_number(value):
            return [0.5] * len(self.weights)
        position = float(np.interp(value, self._numbers, np.linspace(0, 1, len(self._numbers))))
        position += 0.25 * ((value > self._numbers[-1]) - (value < self._numbers[0]))
        if not self._is_size:
            return [position]
        size, fewest = max(1, int(value)), min(self._twos)
        return [position, float(_is_odd(size)), (_twos(size) - fewest) / max(1, max(self._twos) - fewest)]


def _is_odd(size: int) -> bool:
    """Odd among tile sizes: not a power of two."""
    return size.bit_count() != 1


def _twos(size: int) -> int:
    return (size & -size).bit_length() - 1


class Encoding:
    def __init__(self, knobs: Sequence[Knob]) -> None:
        self._columns = {at: _KnobColumns(knob) for at, knob in enumerate(knobs) if len(knob.values) > 1}
        self.weights = np.array([weight for each in self._columns.values() for weight in each.weights])
        self._odd = np.array(
            [i == each.odd_column for each in self._columns.values() for i in range(len(each.weights))],
            dtype=np.float32,
        )

    def points(self, points: Points) -> Inputs:
        parts = [each.table[points[:, at]] for at, each in self._columns.items()]
        return np.hstack([np.empty((len(points), 0), dtype=np.float32), *parts])

    def configs(self, configs: Sequence[Config]) -> Inputs:
        rows = [
            [number for each in self._columns.values() for number in each.row(config.get(each.knob.name))]
            for config in configs
        ]
        return np.array(rows, dtype=np.float32).reshape(len(configs), len(self.weights))

    def handicaps(self, inputs: Inputs) -> Inputs:
        """What is expected of each row before any measurement, in scores. Lower is better."""
        return ODD_SIZE_HANDICAP * (inputs[:, : len(self._odd)] @ self._odd)
