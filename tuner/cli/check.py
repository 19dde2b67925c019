"""`sketch-tune check`."""

from collections import Counter

from tuner.cli import options as opt
from tuner.cli.output import format_config, note, print_json, say


def check(
    file: opt.SketchFile,
    shape: opt.Shape = None,
    reference: opt.Reference = None,
    tolerance: opt.Tolerance = None,
    as_json: opt.Json = False,
) -> None:
    """Check a sketch, and list each repair and warning."""
    from sketches.diagnostics import Severity
    from tuner.loading import checked_shape, find_sketch

    sketch = find_sketch(file, note)
    full_shape, diagnostics = checked_shape(sketch, opt.parse_shape(shape))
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
    say(f"{sketch.name} is sound at {format_config(full_shape) or 'its fixed shape'}: {', '.join(found)}.")
