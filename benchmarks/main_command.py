"""The time and memory of the main command, and the latency of quick ones. See results/main-command.md."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace

import psutil

TUNER = [sys.executable, "-P", "-m", "tuner"]
MAIN = ["matmul.sketch", "--trials", "200"]
SAMPLE_EVERY_S = 0.5
QUICK_REPEATS = 7


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float  # of all its processes
    peak_bytes: int  # shared pages count once for each process, so this is an upper bound


def watch(words: list[str], folder: str) -> Cost:
    """Samples the descendants, because those that are killed never report their usage to a parent."""
    start_s, before = time.monotonic(), os.times()
    peak_bytes = 0
    cpu_s: dict[int, float] = {}
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as command:
        root = psutil.Process(command.pid)
        while not ends_soon(command):
            total_bytes = 0
            for process in [root, *root.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    total_bytes += process.memory_info().rss
                    cpu_s[process.pid] = sum(process.cpu_times()[:2])
            peak_bytes = max(peak_bytes, total_bytes)
    if command.returncode:
        raise SystemExit(f"{' '.join(words)} failed with status {command.returncode}")
    reported_s = sum(os.times()[2:4]) - sum(before[2:4])
    return Cost(time.monotonic() - start_s, max(reported_s, sum(cpu_s.values())), peak_bytes)


def ends_soon(command: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + SAMPLE_EVERY_S
    while command.poll() is None and time.monotonic() < deadline:
        time.sleep(0.005)
    return command.returncode is not None


def median(words: list[str], folder: str) -> Cost:
    costs = sorted((watch(words, folder) for _ in range(QUICK_REPEATS)), key=lambda cost: cost.wall_s)
    return replace(costs[len(costs) // 2], peak_bytes=0)  # too brief to sample


def main() -> None:
    print("| Command | Wall s | CPU s | Wall, in baselines | Peak MB | Load |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        baseline = median([sys.executable, "-c", "import numpy"], folder)

        def show(label: str, cost: Cost) -> None:
            times = f"{cost.wall_s:.2f} | {cost.cpu_s:.2f} | {cost.wall_s / baseline.wall_s:.1f}"
            memory = cost.peak_bytes // 10**6 or ""
            print(f"| {label} | {times} | {memory} | {os.getloadavg()[0]:.1f} |", flush=True)

        show("The baseline, `python -c 'import numpy'`", baseline)
        show("`--help`", median([*TUNER, "--help"], folder))
        show("`check matmul.sketch`", median([*TUNER, "check", "matmul.sketch"], folder))
        show(f"`{' '.join(MAIN)}`", watch([*TUNER, *MAIN], folder))
        show("The same again", watch([*TUNER, *MAIN], folder))


if __name__ == "__main__":
    main()
