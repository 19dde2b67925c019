"""Watching processes, and keeping Ray off the real network."""

import functools
import os
import shutil
import socket
import subprocess
import time

import psutil
import pytest

_PRIVATE_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@functools.cache
def _isolation():
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return []
    if (
        shutil.which("unshare")
        and not subprocess.run([*_PRIVATE_NETWORK, "true"], capture_output=True).returncode
    ):
        return _PRIVATE_NETWORK
    return None


def loopback_only():
    """The words that run a command in a network with nothing but loopback."""
    if _isolation() is None:
        pytest.skip("Ray is only started in a loopback-only network namespace, which needs root and iproute2")
    return _isolation()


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
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("SKETCH_TUNE_TEST_MARK") == str(folder) and is_alive(
            process.pid
        ):
            found.append(process)
    return found
