"""Watching processes, and keeping Ray off the real network."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from tuner.workers import pool
from tuner.workers.child import Child
from tuner.workers.process import Surroundings


@contextlib.contextmanager
def private_network():
    """Gives the words that run a command in a network with only loopback, shared by all who use them."""
    script = "ip link set lo up && echo ready && exec cat"
    reason = "Ray is only started in a loopback-only network namespace, which needs root and iproute2"
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip(reason)
    words = ["unshare", "--net", "sh", "-c", script]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip(reason)
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


@pytest.fixture(scope="module")
def warm_child():
    """One child serves a module's commands with `--workers 0`. Starting one is most of what each costs."""
    child = Child(Surroundings(), tuple(sys.path))
    lent = SimpleNamespace(run=child.run, close=lambda: None)
    with contextlib.closing(child), pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "Child", lambda *arguments: lent)
        yield


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def marked_environment(folder):
    """An environment by which `marked_processes` finds all that a command starts, wherever it ends up."""
    return {"SKETCH_TUNE_TEST_MARK": str(folder), **os.environ, "SPT_NOENV": "1"}


def marked_processes(folder):
    found = []
    for process in psutil.process_iter(["environ", "name"]):
        if (process.info["environ"] or {}).get("SKETCH_TUNE_TEST_MARK") == str(folder) and is_alive(
            process.pid
        ):
            found.append(process)
    return found
