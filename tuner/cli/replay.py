"""`sketch-tune replay`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sketches.errors import InputError
from tuner.cli import options as opt
from tuner.cli.output import Exit, format_config, note, print_json, print_table, say
from tuner.cli.tune import Export
from tuner.outcome import Timing
from tuner.search.records import SearchResult, Settings, Stop, Strategy
from tuner.units import format_time

if TYPE_CHECKING:
    from search_spaces.recorded.recording import Recording

Table = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV, a Kernel Tuner cache or T4 results; plain or gzipped.")
]
Trials = Annotated[int, typer.Option("--trials", metavar="N", help="Measure at most this many configs.")]
Histories = Annotated[
    list[Path] | None,
    typer.Option(
        "--history", metavar="TABLE", help="Another recording of the kernel to learn from. Repeatable."
    ),
]
Spread = Annotated[
    float, typer.Option("--noise", metavar="SHARE", help="Add noise to every timing: 0.05 for 5%.")
]
Outliers = Annotated[
    float, typer.Option("--outliers", metavar="SHARE", help="Make this share of the timings far off.")
]
Unused = Annotated[str | None, typer.Option(hidden=True)]


def replay(
    table: Table,
    trials: Trials = 200,
    measurements: opt.Measurements = None,
    strategy: opt.StrategyName = "model",
    seed: opt.Seed = 0,
    batch: opt.Batch = None,
    time_budget: opt.TimeBudget = None,
    history: Histories = None,
    noise: Spread = 0.0,
    outliers: Outliers = 0.0,
    export: Export = None,
    as_json: opt.Json = False,
    # A script may pass these to every command. A replay has no workers, and leaves the store alone.
    workers: Unused = None,
    results: Unused = None,
) -> None:
    """Search a recorded table, with the same search as tune."""
    from search_spaces.recorded.reader import read_recording
    from tuner import replay as replaying
    from tuner.cli.search_view import search_progress
    from tuner.interchange import write_results

    if strategy not in tuple(Strategy):
        raise InputError(f"--strategy must be one of {', '.join(Strategy)}, not {strategy!r}.")
    # A table answers at once, so there is nothing to gain from a batch unless one is asked for.
    settings = Settings(
        trials, measurements, Strategy(strategy), seed, 1 if batch is None else batch, time_budget
    )
    injected = replaying.Noise(noise, outliers)
    recording, *others = map(read_recording, [table, *(history or ())])
    _check_files(recording, others, export)
    with search_progress() as progress:
        histories = [replaying.as_history(other) for other in others]
        result = replaying.replay(recording, settings, history=histories, noise=injected, progress=progress)

    timing = Timing.SIMULATED if recording.simulated else Timing.MEASURED
    if export is not None:
        write_results(export, result.trials, Timing.SIMULATED if noise or outliers else timing)
    if as_json:
        print_json({**_json(recording, result, timing), "noise": noise, "outliers": outliers})
    else:
        _print_summary(recording, result, timing, noisy=bool(noise or outliers))
    if result.stopped is Stop.INTERRUPTED:
        raise typer.Exit(Exit.INTERRUPTED)
    if result.best is None:
        note("error: every config that was tried is recorded as a failure.")
        raise typer.Exit(Exit.FAILED)


def _check_files(recording: Recording, others: list[Recording], export: Path | None) -> None:
    from tuner.interchange import check_results_path

    for each in recording, *others:
        for text in each.notes:
            note(f"note: {each.name}: {text}")
        if not set(each.names) & set(recording.names):
            raise InputError(f"--history: {each.name} has no knob in common with {recording.name}.")
        if export is not None and export.exists() and export.samefile(each.name):
            raise InputError(f"{export} is an input of this command. Write to another file.")
    if export is not None:
        check_results_path(export)


def _fraction_of_optimum(recording: Recording, result: SearchResult) -> float | None:
    """By the pick's recorded time, whatever noise was added."""
    recorded_us = recording.entry(result.best.config).time_us if result.best else None
    return recording.optimum_us / recorded_us if recorded_us and recording.optimum_us else None


def _json(recording: Recording, result: SearchResult, timing: Timing) -> dict[str, Any]:
    from tuner.results import search_json

    return {
        **dict.fromkeys(("sketch", "shape", "target", "arch", "default")),
        "table": recording.name,
        "timing": timing.value,
        "space": {"points": len(recording.entries), "over_vtcm": None},
        "optimum_us": recording.optimum_us,
        "fraction_of_optimum": _fraction_of_optimum(recording, result),
        "trust": dict(result.trust),
        **search_json(result),
    }


def _print_summary(recording: Recording, result: SearchResult, timing: Timing, noisy: bool) -> None:
    from tuner.cli.search_view import search_rows

    say(f"{recording.name}: {len(recording.entries):,} configs of {len(recording.names)} knobs")
    rows = []
    if result.best and result.best.time_us and recording.optimum_us:
        kind = f"{timing} when recorded" + (", with noise added" if noisy else "")
        reached = f"the best config reaches {_fraction_of_optimum(recording, result):.1%} of it"
        rows.append(("best", format_config(result.best.config)))
        rows.append(("time", f"{format_time(result.best.time_us)} ({kind})"))
        if result.interval_us:
            rows.append(("95% interval", " to ".join(map(format_time, result.interval_us))))
        rows += [("ties with", format_config(config)) for config in result.ties]
        rows.append(("optimum", f"{format_time(recording.optimum_us)}; {reached}"))
    rows += search_rows(result)
    rows += [("history", f"{name}: trusted {trust:.0%}") for name, trust in result.trust.items()]
    print_table(rows, "  ")
