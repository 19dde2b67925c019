"""Shares a time budget between the search and what has to follow it."""

import math
import statistics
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
        self._timing_s, self._timings, self._calls = 0.0, 0, 0
        self._lone_s: list[float] = []  # timings that were not part of a batch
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
        spent_s = self._clock() - start_s
        self._timing_s += spent_s
        self._timings += count
        self._calls += 1
        if count == 1:
            self._lone_s.append(spent_s)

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
        """The finals take turns on one board, so they gain nothing if batches were spread over several."""
        shared_s = self._timing_s / max(1, self._timings)
        if not self._lone_s:
            return shared_s
        # The only lone timing may be of an unusually slow config; one takes no longer than a whole batch.
        return max(shared_s, min(statistics.median(self._lone_s), self._timing_s / self._calls))
