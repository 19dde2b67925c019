"""Tidies a program so that later passes can judge it locally."""

from dataclasses import replace

from sketches.index import upper
from sketches.program import Block, Declare, Gemm, If, Loop, Map, Reduce, Statement, Tile, Transfer
from tuner.compiler.rewrite import arrays_read, arrays_used, expand, map_blocks, substitute


def fold_control(block: Block) -> Block:
    """Removes branches that are decided, loops of one trip, and statements with nothing to do."""

    def fold(statement: Statement) -> Block:
        match statement:
            case If(condition=int(condition)):
                return statement.then if condition else statement.otherwise
            case Loop(trips=1):
                return fold_control(substitute(statement.body, {statement.counter.name: 0}))
            case Loop(trips=0) | Loop(body=()) | If(then=(), otherwise=()):
                return ()
            case Map() | Gemm() | Transfer() if min(map(upper, statement.extents), default=1) <= 0:
                return ()
        return (statement,)

    return expand(block, fold)


def overwrites(statement: Statement, tile: Tile) -> bool:
    """Whether nothing that the tile held before the statement can be seen after it."""
    match statement:
        case Map() | Reduce():
            return statement.dst.array == tile and not statement.keep_rest
        case Transfer() if statement.dst.array == tile:
            reached = [
                1 if s.axis is None else upper(statement.extents[s.axis]) for s in statement.dst.subscripts
            ]
            at_origin = all(subscript.offset == 0 for subscript in statement.dst.subscripts)
            # A tensor that is smaller than the tile ends the load early; what lies beyond is only padding.
            sizes = {
                s.axis: size
                for s, size in zip(statement.src.subscripts, statement.src.array.shape, strict=True)
            }
            wanted = [
                size if s.axis is None else min(size, sizes[s.axis])
                for s, size in zip(statement.dst.subscripts, tile.shape, strict=True)
            ]
            return at_origin and reached == wanted
    return False


def sink_declarations(block: Block) -> Block:
    """Moves each declaration into the innermost loop that never carries the tile between iterations.

    Afterwards "declared in this loop" is all it takes to know that iterations may have their own copies.
    """
    statements = list(block)
    used = [arrays_used(statement) for statement in statements]
    gone = set()
    for position, declaration in enumerate(block):
        if not isinstance(declaration, Declare):
            continue
        users = [at for at, arrays in enumerate(used) if declaration.tile in arrays]
        user = statements[users[0]] if len(users) == 1 else None
        if isinstance(user, Loop) and _starts_fresh(user.body, declaration.tile):
            statements[users[0]] = replace(user, body=(declaration, *user.body))
        elif users:
            continue
        gone.add(position)
    return tuple(map_blocks(each, sink_declarations) for at, each in enumerate(statements) if at not in gone)


def _starts_fresh(body: Block, tile: Tile) -> bool:
    first, *others = [statement for statement in body if tile in arrays_used(statement)]
    if isinstance(first, Loop):
        return not others and _starts_fresh(first.body, tile)
    return overwrites(first, tile) and tile not in arrays_read(first)
