"""The simulator's one error."""


class CannotSimulate(Exception):
    """The kernel is outside what the simulator can time. The message says how."""
