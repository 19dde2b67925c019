"""Runs an outside program and keeps the end of what it printed, for the reason of a failure."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

_KEPT_BYTES = 1 << 20
_EXCERPT_CHARACTERS = 600
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


@dataclass(frozen=True)
class Finished:
    status: int  # minus the signal's number when one ended it
    stdout: str
    stderr: str

    @property
    def ending(self) -> str:
        if self.status >= 0:
            return f"exited with status {self.status}"
        return f"was ended by signal {-self.status} ({signal.strsignal(-self.status)})"


def run_program(
    arguments: Sequence[str],
    *,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    limit_s: float | None = None,
) -> Finished:
    """Uses no shell. Raises `OSError` if the program cannot start, and `TimeoutExpired` at the limit."""
    # Not pipes: a daemon that the program starts, as adb does, would hold them open for ever.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, cwd=folder, env=environment
        )
        try:
            process.wait(limit_s)
        except BaseException:
            _kill_with_children(process.pid)
            process.wait()
            raise
        return Finished(process.returncode, _end_of(stdout), _end_of(stderr))


def lines_of(output: str) -> list[str]:
    """The lines that hold text, without colours or other terminal codes."""
    cleaned = (_TERMINAL_CODES.sub("", line).strip() for line in output.splitlines())
    return [line for line in cleaned if line]


def excerpt(output: str, telling: str = r"error|assert|abort|fatal") -> str:
    """One line: the first lines that match `telling`, or else the last ones."""
    lines = lines_of(output)
    chosen = [line for line in lines if re.search(telling, line, re.IGNORECASE)][:3] or lines[-3:]
    text = "; ".join(chosen)
    return text if len(text) <= _EXCERPT_CHARACTERS else text[:_EXCERPT_CHARACTERS] + "..."


def with_cause(what: str, *causes: str) -> str:
    cause = "; ".join(filter(None, causes))
    return f"{what}: {cause}" if cause else what


def _kill_with_children(pid: int) -> None:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


def _end_of(stream: IO[bytes]) -> str:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _KEPT_BYTES))
    return stream.read().decode(errors="replace")
