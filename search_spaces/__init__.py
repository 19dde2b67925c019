"""Knobs, the spaces they span, and spaces recorded on real hardware."""
