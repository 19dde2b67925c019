"""Turns one tile statement into calls of vector routines."""
