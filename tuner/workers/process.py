"""A Python process that takes all it started with it, even when its owner is killed outright.

It is a fresh interpreter rather than a `multiprocessing` child, which would import the caller's script again.
"""

import contextlib
import importlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

PACKAGE_ROOT = Path(__file__).resolve().parents[2]

# Our packages come from where the owner found them, whatever else on the path has their names.
_BOOTSTRAP = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); import cost_models, search_spaces, sketches, tuner;"
    " del sys.path[0]; from tuner.workers.process import main; main(*sys.argv[1:])"
)
# Ray's socket paths add up to 87 bytes to this, and must fit in 107.
_LONGEST_TEMP_PATH = 20
_LOG_TAIL_BYTES = 4096
_EXIT_WAIT_S = 5.0


@dataclass(frozen=True)
class Surroundings:
    """Where a process starts. What is None is inherited."""

    environment: Mapping[str, str] | None = None
    directory: str | None = None
    scratch: str | None = None  # the folder that its own temporary folder goes in


class GuardedProcess:
    """Runs `module.serve(connection, folder)` in a new session, with a temporary folder of its own."""

    def __init__(self, module: str, surroundings: Surroundings) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tune-", dir=surroundings.scratch or _temp_root()))
        self._log = (self.folder / "output.log").open("a+b", buffering=0)
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # whatever default time limit the caller has given sockets
        theirs.setblocking(True)
        lifeline, self._lifeline = os.pipe()
        arguments = [PACKAGE_ROOT, module, self.folder, theirs.fileno(), lifeline]
        self.connection: Connection = Connection(ours.detach())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=surroundings.environment,
                cwd=surroundings.directory,
                pass_fds=(theirs.fileno(), lifeline),
                start_new_session=True,
            )
        os.close(lifeline)

    def forget_output(self) -> None:
        self._log.truncate(0)

    def last_words(self) -> str:
        """How it ended and what it last printed, once its connection has closed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT_S)
        status = self._process.returncode or 0
        ending = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"{ending}: {lines[-1].strip()[:300]}" if lines else ending

    def kill(self) -> None:
        """When this returns, the process, its descendants and its folder are gone."""
        _destroy(self._process.pid, self.folder)
        self._process.wait()
        self.connection.close()
        self._log.close()
        os.close(self._lifeline)


def _temp_root() -> str:
    """Hexagon-MLIR does not quote paths, and Ray cannot take long ones."""
    root = tempfile.gettempdir()
    plain = len(os.fsencode(root)) <= _LONGEST_TEMP_PATH and len(root.split()) == 1
    return root if plain or not os.access("/tmp", os.W_OK) else "/tmp"


def _destroy(leader: int, folder: Path) -> None:
    """The group catches orphans, and the walk catches descendants that started groups of their own."""
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGSTOP)  # so that nothing new starts during the walk
    doomed = set()
    with contextlib.suppress(psutil.Error):
        doomed.update(psutil.Process(leader).children(recursive=True))
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                doomed.add(psutil.Process(pid))
    doomed.discard(psutil.Process())
    # Parents first: a script that saw its child die would go on to its next step.
    for process in sorted(doomed, key=_birth):
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _EXIT_WAIT_S
    while any(map(_is_running, doomed)) and time.monotonic() < deadline:
        time.sleep(0.005)
    shutil.rmtree(folder, ignore_errors=True)


def _birth(process: psutil.Process) -> tuple[float, int]:
    try:
        return process.create_time(), process.pid
    except psutil.Error:
        return 0.0, process.pid


def _is_running(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def main(module: str, folder: str, channel: str, lifeline: str) -> None:
    """The new process. Its guard is a process, not a thread, so no hang or crash here can disable it."""
    leader = os.getpid()
    if os.fork() == 0:
        os.close(int(channel))
        os.setpgid(0, 0)
        os.read(int(lifeline), 1)  # returns when the owner has gone, however it went
        _destroy(leader, Path(folder))
        os._exit(0)
    os.close(int(lifeline))
    os.set_inheritable(int(channel), False)
    with contextlib.suppress(EOFError, ConnectionError):
        importlib.import_module(module).serve(Connection(int(channel)), Path(folder))
    # The owner has gone. Exiting now would hide this process's descendants from the guard.
    os.wait()
