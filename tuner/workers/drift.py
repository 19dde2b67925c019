"""Notices when heat or a change of clocks makes a station faster or slower than it was."""

import time
from collections.abc import Callable, Mapping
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

    def __init__(self, retime: Callable[[Mapping[Slot, Config]], Mapping[Slot, float]]) -> None:
        """`retime` times a config on each station, all at once, and leaves out those that fail."""
        self._retime = retime
        self._controls: dict[Slot, _Control] = {}

    def saw(self, slot: Slot, config: Config, time_us: float) -> None:
        self._controls.setdefault(slot, _Control(config, time_us)).timings_since += 1

    def check(self) -> list[str]:
        """A warning for each station that has drifted and does not come back.

        Every station waits for a check, so when one is due they are all checked.
        """
        if all(control.timings_since < CHECK_EVERY for control in self._controls.values()):
            return []
        suspects = {slot: control.time_us for slot, control in self._controls.items()}
        for control in self._controls.values():
            control.timings_since = 0
        for pause_s in PAUSES_S:
            time.sleep(pause_s)
            times_us = self._retime({slot: self._controls[slot].config for slot in suspects})
            suspects = {slot: now_us for slot, now_us in times_us.items() if self._is_off(slot, now_us)}
            if not suspects:
                break
        return [self._accept(slot, now_us) for slot, now_us in suspects.items()]

    def _is_off(self, slot: Slot, now_us: float) -> bool:
        return abs(now_us / self._controls[slot].time_us - 1) > TOLERANCE

    def _accept(self, slot: Slot, now_us: float) -> str:
        control = self._controls[slot]
        before_us, control.time_us = control.time_us, now_us
        return (
            f"{slot} has drifted by {now_us / before_us - 1:+.0%}: a config that took"
            f" {before_us:.4g} us now takes {now_us:.4g} us. Check its temperature and clocks."
        )
