"""Notices when heat or a change of clocks makes a station faster or slower than it was."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from search_spaces.knobs import Config
from tuner.workers.messages import Slot

CHECK_EVERY = 10  # timings on one station
TOLERANCE = 0.10
# Before each timing of the control. The second only rules out an outlier; the rest let a hot board cool.
PAUSES_S = (0.0, 0.0, 5.0, 15.0)


@dataclass
class _Control:
    config: Config
    time_us: float
    timings_since: int = 0


class DriftWatch:
    """The first config that a station times is its control, and is timed again there now and then."""

    def __init__(self, retime: Callable[[Config, Slot], float | None]) -> None:
        self._retime = retime
        self._controls: dict[Slot, _Control] = {}

    def saw(self, slot: Slot, config: Config, time_us: float) -> None:
        self._controls.setdefault(slot, _Control(config, time_us)).timings_since += 1

    def check(self) -> list[str]:
        """A warning for each station that is due a check, has drifted, and does not come back."""
        due = [(slot, each) for slot, each in self._controls.items() if each.timings_since >= CHECK_EVERY]
        return [warning for slot, control in due if (warning := self._check(slot, control))]

    def _check(self, slot: Slot, control: _Control) -> str | None:
        control.timings_since = 0
        for pause_s in PAUSES_S:
            time.sleep(pause_s)
            now_us = self._retime(control.config, slot)
            if now_us is None or abs(now_us / control.time_us - 1) <= TOLERANCE:
                return None
        before_us, control.time_us = control.time_us, now_us or control.time_us
        return (
            f"{slot} has drifted by {control.time_us / before_us - 1:+.0%}: a config that took"
            f" {before_us:.4g} us now takes {now_us:.4g} us. Check its temperature and clocks."
        )
