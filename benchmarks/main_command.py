"""The time and memory of the main command, and the latency of quick ones. See results/main_command.md."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

TUNER = [sys.executable, "-P", "-m", "tuner"]
MAIN = ["matmul.sketch", "--trials", "200"]
SAMPLE_EVERY_S = 0.5
QUICK_REPEATS = 7


def resident_bytes(root: psutil.Process) -> int:
    """Shared pages count once for each process, so this is an upper bound."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def watch(words: list[str], folder: str) -> tuple[float, int]:
    """Wall seconds, and the peak memory of the command with all its descendants."""
    start_s, peak_bytes = time.monotonic(), 0
    with psutil.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while True:
            try:
                status = process.wait(SAMPLE_EVERY_S)
                break
            except psutil.TimeoutExpired:
                peak_bytes = max(peak_bytes, resident_bytes(process))
    if status:
        raise SystemExit(f"{' '.join(words)} failed with status {status}")
    return time.monotonic() - start_s, peak_bytes


def median_s(words: list[str], folder: str) -> float:
    return statistics.median(watch(words, folder)[0] for _ in range(QUICK_REPEATS))


def main() -> None:
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start\n")
    print("| Command | Seconds | Times `import numpy` | Peak MB, all processes |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        baseline_s = median_s([sys.executable, "-c", "import numpy"], folder)
        for words in (["--help"], ["check", "matmul.sketch"]):
            seconds = median_s([*TUNER, *words], folder)
            print(f"| `{' '.join(words)}` | {seconds:.2f} | {seconds / baseline_s:.1f} | |", flush=True)
        for label, words in (
            (f"`{' '.join(MAIN)}`", MAIN),
            ("the same again", MAIN),
            ("with `--workers 0` and an empty store", [*MAIN, "--workers", "0", "--results", "other"]),
        ):
            seconds, peak_bytes = watch([*TUNER, *words], folder)
            print(
                f"| {label} | {seconds:.1f} | {seconds / baseline_s:.0f} | {peak_bytes / 1e6:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
