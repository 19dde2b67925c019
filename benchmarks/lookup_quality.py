"""How good `lookup`'s picks are: 12 matmul shapes are tuned, and 30 others are looked up, then tuned."""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

import tuner
from tuner import cli
from tuner.compiler.schedule import schedule
from tuner.loading import load_task
from tuner.simulator.simulate import simulate

PAGE = Path(__file__).parent.parent / "results" / "lookup-quality.md"
TUNED = [
    (1, 2048, 2048),
    (16, 1024, 1024),
    (64, 2048, 2048),
    (128, 128, 128),
    (128, 3072, 768),
    (256, 256, 2048),
    (256, 768, 3072),
    (384, 384, 384),
    (512, 1024, 128),
    (1024, 1024, 1024),
    (2048, 128, 512),
    (2048, 2048, 512),
]
OTHERS, SEED = 30, 0
TRIALS, MEASUREMENTS = 40, 30
LARGEST_PRODUCT = 2**31  # so that checking a winner on the host takes seconds

Sizes = tuple[int, int, int]


def other_shapes(seed: int) -> list[Sizes]:
    """Log-uniform. As in a model, M is any count of tokens, and N and K are multiples of 64."""
    draw, shapes = random.Random(seed), list[Sizes]()
    while len(shapes) < OTHERS:
        m = round(2 ** draw.uniform(3, 11))
        n, k = (64 * round(2 ** draw.uniform(1, 6)) for _ in range(2))
        if m * n * k <= LARGEST_PRODUCT and (m, n, k) not in TUNED + shapes:
            shapes.append((m, n, k))
    return shapes


def named(sizes: Sizes) -> dict[str, int]:
    return dict(zip("MNK", sizes, strict=True))


def spelt(sizes: Sizes) -> str:
    return " x ".join(map(str, sizes))


def tune(sizes: Sizes, results: Path) -> float:
    tuning = tuner.tune(
        "matmul", shape=named(sizes), trials=TRIALS, measurements=MEASUREMENTS, workers=0, results=results
    )
    assert tuning.best is not None and tuning.best.time_us is not None
    print(sizes, f"{tuning.best.time_us:.1f} us", flush=True)
    return tuning.best.time_us


def picked_us(bundle: Path, sizes: Sizes, resize: bool) -> float:
    """Simulated outside the store, so that the direct search does not start from the pick."""
    pick = tuner.lookup(bundle, "matmul", shape=named(sizes), resize=resize)
    task = load_task("matmul", named(sizes))
    return simulate(schedule(task, pick.config), task.arch).time_us


def page(rows: list[tuple[Sizes, float, float, float]]) -> str:
    def figures(column: int) -> str:
        losses = [row[column] / row[1] - 1 for row in rows]
        return f"{statistics.mean(losses):+.1%} | {statistics.median(losses):+.1%} | {max(losses):+.1%}"

    lines = [
        f"| {spelt(sizes)} | {direct:,.1f} | {fitted / direct - 1:+.1%} | {plain / direct - 1:+.1%} |"
        for sizes, direct, fitted, plain in rows
    ]
    return f"""# Picks for shapes that were never tuned

`python -m benchmarks.lookup_quality` writes this page. All times are **simulated**, for v75 with 8 MiB.

| Time over that of tuning the shape directly | Mean | Median | Worst |
|---|---|---|---|
| `lookup` (the aim is a mean within 10%) | {figures(2)} |
| `lookup --no-resize`, which ranks configs as the C header does | {figures(3)} |

## Method

The bundled `matmul` is tuned at {len(TUNED)} shapes and exported. {len(rows)} other shapes are looked up,
and then tuned directly. Every search has a small budget: {TRIALS} trials, of which {MEASUREMENTS} are timed.
They share one store, so a direct search starts from all the searches before it.
Longer direct searches would widen the gap.

The other shapes are drawn log-uniformly with seed {SEED}: M from 8 to 2048, N and K multiples of 64 from 128
to 4096, and at most 2^31 multiply-adds. The rule for picking was chosen on shapes drawn with another seed.

Tuned (M x N x K): {", ".join(map(spelt, TUNED))}.

| M x N x K | Tuned directly, us | `lookup` | `--no-resize` |
|---|---|---|---|
""" + "".join(line + "\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="a folder to keep the store in, so that a run can resume")
    with tempfile.TemporaryDirectory() as scratch:
        work = parser.parse_args().work or Path(scratch)
        bundle = work / "bundle.json"
        if not bundle.exists():
            for sizes in TUNED:
                tune(sizes, work)
            assert cli.main(["export", "-o", str(bundle), "--results", str(work)]) == 0
        rows = [
            (sizes, tune(sizes, work), picked_us(bundle, sizes, True), picked_us(bundle, sizes, False))
            for sizes in other_shapes(SEED)
        ]
    PAGE.write_text(page(rows))


if __name__ == "__main__":
    main()
