"""The configs that a search may try."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from search_spaces.knobs import Config, Knob


@dataclass(frozen=True)
class Space:
    """Every combination of the knobs' values that `admits` accepts, or just `listed` if that is given."""

    knobs: tuple[Knob, ...]
    # Tried before anything else, in order: the sketch's own values, then its tiling table. These are
    # complete configs, are not filtered by `admits`, and may hold values that their knobs do not list.
    first: tuple[Config, ...] = ()
    # May take a millisecond, so ask only about a config that is about to be proposed.
    admits: Callable[[Config], bool] | None = None
    listed: tuple[Config, ...] | None = None

    @property
    def points(self) -> int:
        """How many configs there are before `admits` has its say."""
        if self.listed is not None:
            return len(self.listed)
        return math.prod(len(knob.values) for knob in self.knobs)
