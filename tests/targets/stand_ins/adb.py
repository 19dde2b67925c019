"""Stands in for adb. Each board is a folder of $STAND_IN_BOARDS, and nothing leaves this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

BOARDS = Path(os.environ["STAND_IN_BOARDS"])

# The board's own programs. `ps` lists only the processes that were started on this board.
TOOLS = """
getprop() { cat "$BOARD/$1"; }
log() { shift 2; echo "I sketch-tune: $*" >> "$BOARD/logcat"; }
ps() {
    echo "PID ARGS"
    while read -r pid args; do
        grep -qzxF "BOARD=$BOARD" "/proc/$pid/environ" && echo "$pid $args"
    done < "$BOARD/ps"
}
"""


def main(words):
    if words[0] == "-H":
        words = words[2:]
    if words[0] == "devices":
        print("List of devices attached")
        for board in sorted(BOARDS.iterdir()):
            if state(board) != "unplugged":
                print(
                    f"{board.name:22} {state(board)} transport_id:{(board / 'transport').read_text().strip()}"
                )
        return 0
    _, serial, verb, *rest = words
    board = BOARDS / serial
    if not board.is_dir() or state(board) == "unplugged":
        return f"adb: device '{serial}' not found"
    if state(board) != "device":
        return f"adb: device {state(board)}"
    return {"shell": shell, "push": push, "pull": pull, "logcat": logcat}[verb](board, rest)


def state(board):
    return (board / "state").read_text().strip()


def shell(board, words):
    command = " ".join(words).replace("/data/", f"{board}/data/").replace("/vendor/", f"{board}/vendor/")
    return subprocess.call(["sh", "-c", TOOLS + command], env={**os.environ, "BOARD": str(board)})


def push(board, paths):
    if (board / "full").exists():
        return "adb: error: failed to copy: remote write failed: No space left on device"
    for path in paths[:-1]:
        if not Path(path).exists():
            return f"adb: error: cannot stat '{path}': No such file or directory"
        shutil.copy(path, f"{board}{paths[-1]}")
    return 0


def pull(board, paths):
    for path in paths[:-1]:
        if not Path(f"{board}{path}").exists():
            return f"adb: error: failed to stat remote object '{path}': No such file or directory"
        shutil.copy(f"{board}{path}", paths[-1])
    return 0


def logcat(board, _):
    print((board / "logcat").read_text())
    return 0


sys.exit(main(sys.argv[1:]))
