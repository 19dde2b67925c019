"""The configs that the model looks at when it makes a proposal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cost_models.encoding import Inputs, Vector
from search_spaces.lattice import Lattice, Points

SAMPLED = 600
BRED = 600
CLIMBS = 3
CLIMBERS = 8
KEPT_PER_CLIMB = 300


@dataclass(frozen=True)
class Pool:
    points: Points
    rows: Inputs  # as the model takes them
    hashes: NDArray[np.int64]  # in increasing order

    def positions(self, hashes: Sequence[int]) -> NDArray[np.intp]:
        """Of those that are here."""
        found = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return found.compress(self.hashes[found] == hashes)


def promising_points(
    lattice: Lattice, leaders: Points, worth: Callable[[Points], Vector], rng: np.random.Generator
) -> Points:
    """For a space too large to list: random points, the leaders' relatives, and what lies uphill of those."""
    near = distinct(lattice, [leaders, *map(lattice.neighbours, leaders)])
    points = distinct(lattice, [near, lattice.sample(SAMPLED, rng), _offspring(lattice, leaders, rng)])
    kept = [near]
    for _ in range(CLIMBS):
        best = points[np.argsort(-worth(points), kind="stable")]
        kept.append(best[:KEPT_PER_CLIMB])
        points = distinct(lattice, [best[:CLIMBERS], *map(lattice.neighbours, best[:CLIMBERS])])
    return distinct(lattice, [*kept, points])


def _offspring(lattice: Lattice, leaders: Points, rng: np.random.Generator) -> Points:
    """Crosses pairs of leaders, and moves about two knobs of each child by a step."""
    if not len(leaders):
        return leaders
    mothers, fathers = leaders[rng.integers(len(leaders), size=(2, BRED))]
    children = np.where(rng.random(mothers.shape) < 0.5, mothers, fathers)
    moves = rng.choice([-1, 1], children.shape) * (rng.random(children.shape) < 2 / len(lattice.sizes))
    return lattice.existing(((children + moves) % lattice.sizes).astype(np.int32))


def distinct(lattice: Lattice, groups: list[Points]) -> Points:
    """In the order of their hashes."""
    points = np.vstack(groups)
    return points[np.unique(lattice.hashes(points), return_index=True)[1]]
