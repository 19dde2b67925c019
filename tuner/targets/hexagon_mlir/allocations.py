"""How much VTCM the LLVM IR that Hexagon-MLIR produced really asks its runtime for."""

import re

_LABEL = re.compile(r'^([\w.$-]+|"[^"]*"):.*$', re.MULTILINE)
_SUCCESSOR = re.compile(r'\blabel %([\w.$-]+|"[^"]*")')
# Later revisions drop the `_dsp`.
_CALL = re.compile(r"\b(?:call|invoke) .*@hexagon_runtime_(alloc|free)_1d(?:_dsp)?\((.*)\)")
_CONSTANTS = re.compile(r"i32 [a-z ]*(\d+), i64 [a-z ]*(\d+), i1 [a-z ]*?(true|false)")

_PAGE_BYTES, _LINE_BYTES = 2048, 128


def peak_vtcm_bytes(llvm_ir: str, function: str) -> int:
    """The most that `function` has allocated at once, rounded as the runtime's pool rounds.

    The module also holds whole files of the runtime, with allocations that the kernel never reaches.
    Raises `ValueError` if the function is missing, or a size is only known at run time.
    """
    definition = re.search(rf"(?m)^define .*@{re.escape(function)}\(.*\n((?s:.*?))^\}}", llvm_ir)
    if not definition:
        raise ValueError(f"the compiler's output does not define {function}")
    return _peak(definition[1])


def _peak(body: str) -> int:
    """Follows the branches, since the optimiser leaves blocks in any order. Lifetimes nest."""
    first, *rest = _LABEL.split(body)
    blocks = dict(zip(rest[::2], rest[1::2], strict=True))
    pending: list[tuple[str, tuple[int, ...]]] = [(first if first.strip() else blocks.pop(rest[0]), ())]
    peak = 0
    while pending:
        block, live = pending.pop()
        for action, arguments in _CALL.findall(block):
            live = (*live, _pool_bytes(arguments)) if action == "alloc" else live[:-1]
            peak = max(peak, sum(live))
        pending += [(blocks.pop(label), live) for label in _SUCCESSOR.findall(block) if label in blocks]
    return peak


def _pool_bytes(arguments: str) -> int:
    constants = _CONSTANTS.match(arguments)
    if not constants:
        raise ValueError(f"an allocation has no constant size ({arguments})")
    size, alignment = int(constants[1]), int(constants[2])
    if constants[3] == "false":
        return 0  # in DDR
    step = _PAGE_BYTES if alignment == _PAGE_BYTES or size >= _PAGE_BYTES else _LINE_BYTES
    return -(-size // step) * step
