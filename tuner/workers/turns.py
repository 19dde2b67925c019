"""Lets one user's commands on one machine take turns on a station, a timing at a time."""

import fcntl
import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

WAIT_S = 1.0  # then the job goes back to the driver, which may have another station for it
_POLL_S = 0.01


@contextmanager
def turn(station: str, environment: Mapping[str, str]) -> Iterator[bool]:
    """Yields whether the turn is ours. The system ends it even if this process is killed."""
    with ExitStack() as files:
        try:
            queue, seat = (files.enter_context(path.open("a")) for path in _paths(station, environment))
        except (OSError, RuntimeError):  # with no home to write in, a lone command must still work
            yield True
            return
        # Whoever waits holds the queue, so the seat's holder cannot go straight back in.
        deadline = time.monotonic() + WAIT_S
        is_ours = _locked(queue, deadline) and _locked(seat, deadline)
        queue.close()
        yield is_ours


def _paths(station: str, environment: Mapping[str, str]) -> list[Path]:
    cache = environment.get("XDG_CACHE_HOME") or Path(environment.get("HOME") or Path.home(), ".cache")
    folder = Path(cache, "sketch-tune", "turns")
    folder.mkdir(parents=True, exist_ok=True)
    name = hashlib.sha256(station.encode(errors="replace")).hexdigest()[:16]
    return [folder / f"{name}.queue", folder / f"{name}.seat"]


def _locked(file: IO[str], deadline: float) -> bool:
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_S)
        except OSError:  # a file system with no locks
            return True
        else:
            return True
