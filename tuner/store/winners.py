"""Which config a task is to be deployed with. `export`, `refresh` and the listings all ask here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from search_spaces.knobs import Config
from tuner.store.records import Row, Run, RunState, canonical
from tuner.store.standing import standing, without_outages


@dataclass(frozen=True)
class Best:
    """A verified config, and the last word on its time."""

    row: Row
    run: Run  # that chose it; its limits hold the VTCM budget
    time_us: float

    @property
    def config(self) -> Config:
        return self.row.outcome.config


def budgets(runs: Sequence[Run]) -> list[int]:
    return sorted({run.limits.vtcm_budget_bytes for run in runs})


def best_of(
    runs: Sequence[Run],
    rows: Sequence[Row],
    budget_bytes: int,
    admits: Callable[[Config], bool] = lambda config: True,
) -> Best | None:
    """The fastest winner since the last refresh. If no search has ended, the fastest verified config.

    It is not simply the lowest time on record: on a noisy target that is partly luck, and a refresh keeps
    its winner against a rival that is not clearly faster.
    """
    rows = without_outages(rows, runs)
    runs = [run for run in runs if run.limits.vtcm_budget_bytes == budget_bytes]
    if not runs:
        return None
    won = [run for run in runs if run.state is RunState.FINISHED and run.winner]
    judge = (won or [run for run in runs if run.command != "measure"] or runs)[-1]
    verified = {
        _spelling(row): Best(row, judge, row.outcome.time_us)
        for row in standing(rows, judge.limits)
        if row.outcome.verified and row.outcome.time_us and admits(row.outcome.config)
    }
    chosen: dict[str, Best] = {}  # the last winner of each way of narrowing the space
    for run in won or runs:
        if run.winner and (best := verified.get(canonical(run.winner.config))):
            if run.command == "refresh":
                chosen.clear()
            chosen[narrowing(run)] = Best(best.row, run, best.time_us)
    return min((chosen or verified).values(), key=lambda best: best.time_us, default=None)


def narrowing(run: Run) -> str:
    """Equal for runs that were given the same `--set` and `--range`."""
    return canonical({name: run.settings.get(name, {}) for name in ("fixed", "ranges")})


def _spelling(row: Row) -> str:
    return canonical(row.outcome.config)
