"""The `sketch-tune` command."""

from tuner.cli.app import main

__all__ = ["main"]
