"""Spaces whose every config has been timed already: CSV tables, Kernel Tuner caches and T4 results."""
