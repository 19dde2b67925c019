"""Shares a time budget between the search and what has to follow it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tuner.search import finals

LARGEST_RESERVE = 0.4  # of the budget, for the finals
VERIFYING_RESERVE = 0.05


class TimeBudget:
    def __init__(self, seconds: float | None, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._total_s = math.inf if seconds is None else seconds
        self._start_s = clock()
        self._timing_s, self._timings = 0.0, 0
        self._last_round_s = 0.0

    @property
    def left_s(self) -> float:
        return self._total_s - (self._clock() - self._start_s)

    @contextmanager
    def round(self) -> Iterator[None]:
        start_s = self._clock()
        yield
        self._last_round_s = self._clock() - start_s

    @contextmanager
    def timing(self, count: int) -> Iterator[None]:
        start_s = self._clock()
        yield
        self._timing_s += self._clock() - start_s
        self._timings += count

    def allows_round(self, noisy: bool) -> bool:
        if self._total_s == math.inf:
            return True
        finals_s = min(finals.TIMINGS * self._per_timing_s, LARGEST_RESERVE * self._total_s) if noisy else 0
        return self._spare_s > self._last_round_s + finals_s

    def affordable_timings(self) -> float:
        if self._total_s == math.inf or self._per_timing_s == 0:
            return math.inf
        return self._spare_s / self._per_timing_s

    @property
    def _spare_s(self) -> float:
        return self.left_s - VERIFYING_RESERVE * self._total_s

    @property
    def _per_timing_s(self) -> float:
        return self._timing_s / max(1, self._timings)
