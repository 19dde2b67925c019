"""Stand-in boards, and the adb that reaches them."""

import os
import shlex
import sys
from pathlib import Path

HERE = Path(__file__).parent


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


class Boards:
    def __init__(self, folder, monkeypatch):
        self.folder = folder / "boards"
        self.folder.mkdir()
        write_script(
            folder / "bin/adb", f'exec {shlex.join([sys.executable, "-SI", str(HERE / "adb.py")])} "$@"'
        )
        monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
        monkeypatch.setenv("STAND_IN_BOARDS", str(self.folder))
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        for name in ("ANDROID_SERIAL", "ANDROID_HOST"):
            monkeypatch.delenv(name, raising=False)

    def attach(self, serial, state="device", soc="SM8650"):
        board = self.folder / serial
        for folder in ("data/local/tmp", "vendor/lib/rfsa/adsp"):
            (board / folder).mkdir(parents=True)
        facts = {"state": state, "transport": "1", "ro.product.model": "Stand-in", "ro.soc.model": soc}
        for name, value in facts.items():
            (board / name).write_text(f"{value}\n")
        for name in ("ps", "logcat"):
            (board / name).touch()
        return board


def files_on(board):
    return sorted(path.name for path in (board / "data/local/tmp").iterdir())
