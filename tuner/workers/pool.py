"""Where requests go. This file has the pool that does without Ray."""

import sys
import time
from collections import deque
from typing import Protocol

from tuner.workers.child import Child
from tuner.workers.messages import Reply, Request, Slot
from tuner.workers.process import Surroundings


class Pool(Protocol):
    @property
    def size(self) -> int:
        """How many workers it has, not counting those of stations."""

    def submit(self, slot: Slot, request: Request) -> None:
        """The slot must be idle."""

    def wait(self, timeout_s: float) -> tuple[Slot, Reply] | None:
        """The next reply from any slot, or None if there is none for about this long."""

    def close(self) -> None: ...


class SerialPool:
    """One child runs every slot's requests, in turn."""

    size = 1

    def __init__(self) -> None:
        self._child = Child(Surroundings(), tuple(sys.path))
        self._queue: deque[tuple[Slot, Request]] = deque()

    def submit(self, slot: Slot, request: Request) -> None:
        self._queue.append((slot, request))

    def wait(self, timeout_s: float) -> tuple[Slot, Reply] | None:
        if not self._queue:
            time.sleep(timeout_s)
            return None
        slot, request = self._queue.popleft()
        return slot, self._child.run(request)

    def close(self) -> None:
        self._queue.clear()
        self._child.close()
