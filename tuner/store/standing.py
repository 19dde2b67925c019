"""Which stored verdicts still hold."""

from collections.abc import Iterable
from dataclasses import replace

from tuner.outcome import Status
from tuner.store.records import Limits, Row, canonical


def latest(rows: Iterable[Row]) -> list[Row]:
    """The last row of each config, in the order of those rows.

    A command that ran at the same time, or on another machine, may know less than an earlier row says.
    Its rows take away neither a time nor a check.
    """
    by_config: dict[str, Row] = {}
    for row in rows:
        config = canonical(row.outcome.config)
        if (old := by_config.get(config)) and old.outcome.status is Status.MEASURED:
            if row.outcome.status is Status.SKIPPED:
                continue
            if old.outcome.verified and row.outcome.time_us and old.limits.checks_like(row.limits):
                row = replace(row, outcome=replace(row.outcome, verified=True))
        by_config.pop(config, None)
        by_config[config] = row
    return list(by_config.values())


def standing(rows: Iterable[Row], limits: Limits) -> list[Row]:
    """What is known of each config under these limits. A config that must be tried again is left out."""
    kept = latest(row for row in rows if _holds(row, limits))
    return [row if row.limits.checks_like(limits) else _unverified(row) for row in kept]


def _holds(row: Row, limits: Limits) -> bool:
    status = row.outcome.status
    if status is Status.OVER_VTCM:
        return row.limits.vtcm_budget_bytes == limits.vtcm_budget_bytes
    if (row.outcome.vtcm_bytes or 0) > limits.vtcm_budget_bytes:
        return False
    if status is Status.TIMEOUT:
        return limits.timeout_s <= row.limits.timeout_s
    if status is Status.WRONG_RESULT:
        return row.limits.checks_like(limits)
    return True


def _unverified(row: Row) -> Row:
    return replace(row, outcome=replace(row.outcome, verified=False))
