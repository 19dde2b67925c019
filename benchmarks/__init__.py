"""Benchmarks. Run one with `python -m benchmarks.NAME`; its figures are kept in `results/`."""
