"""The last outcome of every candidate of one task, and what they have cost."""

from dataclasses import replace

from search_spaces.knobs import Config, ConfigKey, config_key
from tuner.outcome import Outcome, Status

_FREE = (Status.SKIPPED, Status.OVER_VTCM)  # a trial, but not a measurement
WELL_TIMED = 5  # timings after which a finalist's time outranks any that may be one lucky sample


class Ledger:
    def __init__(self) -> None:
        self._outcomes: dict[ConfigKey, Outcome] = {}
        self._identities: set[str] = set()
        self.measurements = 0

    def __len__(self) -> int:
        return len(self._outcomes)

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(self._outcomes.values())

    def get(self, config: Config) -> Outcome | None:
        return self._outcomes.get(config_key(config))

    def knows(self, identity: str) -> bool:
        return identity in self._identities

    def add(self, outcome: Outcome) -> None:
        """Enters a new outcome, which goes last."""
        key = config_key(outcome.config)
        self.amend(outcome)
        self._outcomes[key] = self._outcomes.pop(key)

    def amend(self, outcome: Outcome) -> None:
        """Replaces an outcome where it stands, as when it has been verified or timed again."""
        key = config_key(outcome.config)
        before = self._outcomes.get(key)
        self._outcomes[key] = outcome
        self.measurements += _costs(outcome) - _costs(before)
        if outcome.identity is not None:
            self._identities.add(outcome.identity)

    def forget(self, config: Config) -> None:
        self.measurements -= _costs(self._outcomes.pop(config_key(config), None))

    def standings(self) -> list[Outcome]:
        """The timed candidates, best first. Equal times go by VTCM use and then by age."""
        timed = [outcome for outcome in self._outcomes.values() if outcome.time_us is not None]
        enough = min(WELL_TIMED, max((outcome.timings for outcome in timed), default=1))
        return sorted(timed, key=lambda each: (each.timings < enough, each.time_us, each.vtcm_bytes or 0))

    def fastest(self) -> Outcome | None:
        """The lowest time on record, however few timings it rests on."""
        timed = (outcome for outcome in self._outcomes.values() if outcome.time_us is not None)
        return min(timed, key=lambda each: (each.time_us, each.vtcm_bytes or 0), default=None)


def as_cached(outcome: Outcome) -> Outcome:
    return replace(outcome, status=Status.CACHED) if outcome.status == Status.MEASURED else outcome


def _costs(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.status not in _FREE
