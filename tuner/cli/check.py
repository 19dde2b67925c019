"""`sketch-tune check`."""

from collections import Counter
from typing import TYPE_CHECKING

from sketches.errors import InputError
from tuner.cli import options as opt
from tuner.cli.output import format_config, note, print_json, say

if TYPE_CHECKING:
    from sketches.program import Program


def check(
    file: opt.SketchFile,
    shape: opt.Shape = None,
    set_: opt.Set = None,
    reference: opt.Reference = None,
    tolerance: opt.Tolerance = None,
    as_json: opt.Json = False,
) -> None:
    """Check a sketch, and list each repair and warning."""
    from sketches.diagnostics import Severity
    from sketches.elaborate import elaborate
    from tuner.loading import checked_shape, find_sketch, given_constants

    sketch, fixed = find_sketch(file, note), opt.parse_set(set_)
    full_shape, diagnostics = checked_shape(sketch, opt.parse_shape(shape), fixed)
    if reference is not None:
        _compare(elaborate(sketch, full_shape, given_constants(sketch, fixed)), reference, tolerance)
    if as_json:
        listed = [diagnostic.to_json() for diagnostic in diagnostics]
        print_json({"ok": True, "sketch": sketch.name, "shape": full_shape, "diagnostics": listed})
        return
    for diagnostic in diagnostics:
        say(diagnostic.render())
    counts = Counter(diagnostic.severity for diagnostic in diagnostics)
    found = [
        f"{counts[kind]} {kind}{'s' * (counts[kind] != 1)}" for kind in (Severity.REPAIR, Severity.WARNING)
    ]
    if reference is not None:
        found.append(f"and it matches {reference}")
    say(f"{sketch.name} is sound at {format_config(full_shape) or 'its fixed shape'}: {', '.join(found)}.")


def _compare(program: "Program", reference: str, tolerance: float | None) -> None:
    from sketches.compare import default_tolerance, mismatch
    from sketches.inputs import inputs_for
    from sketches.interpreter import interpret
    from tuner.verify import Checking

    function = Checking(reference, tolerance).function
    assert function is not None
    inputs = inputs_for(program)
    allowed = default_tolerance(program) if tolerance is None else tolerance
    if problem := mismatch(function(program, inputs), interpret(program, inputs), allowed):
        raise InputError(f"{program.name} does not match {reference}: {problem}")
