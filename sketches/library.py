"""The sketches that ship with the tuner."""

from pathlib import Path

_FOLDER = Path(__file__).parent


def bundled_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.sketch")))


def bundled_path(name: str) -> Path | None:
    """The file for `matmul` or `matmul.sketch`; None if no bundled sketch has that name."""
    stem = name.removesuffix(".sketch")
    return _FOLDER / f"{stem}.sketch" if stem in bundled_names() else None
