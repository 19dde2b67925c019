"""How well a config that was tuned at one shape is likely to do at another.

The C header does the same sums in the same order, so that both rank configs alike.
"""

from collections.abc import Mapping

from search_spaces.knobs import Config
from sketches.sketch import Role, Sketch
from sketches.syntax import Name

WASTE_POWER = 4


def tile_sizes(sketch: Sketch, config: Config) -> dict[str, int]:
    """For each symbol, the largest tile that cuts an axis of that size; 1 if none does."""
    dims = {tensor.name: tensor.dims for tensor in sketch.tensors}
    sizes = dict.fromkeys(sketch.symbols, 1)
    for constant in (each for each in sketch.constants if each.role is Role.TILE):
        size = config.get(constant.name, constant.default)
        for dim in (dim for tensor, axis in constant.slices for dim in dims[tensor][axis : axis + 1]):
            if isinstance(dim, Name) and dim.name in sizes and isinstance(size, int):
                sizes[dim.name] = max(sizes[dim.name], size)
    return sizes


def remoteness(shape: Mapping[str, int], tuned: Mapping[str, int], tiles: Mapping[str, int]) -> float:
    """The product, over the symbols, of the ratio of the sizes and a penalty for a part-filled last tile."""
    product = 1.0
    for symbol, size in shape.items():
        tile = min(tiles[symbol], size)
        waste = -(-size // tile) * tile / size
        product *= max(size, tuned[symbol]) / min(size, tuned[symbol])
        for _ in range(WASTE_POWER):
            product *= waste
    return product
