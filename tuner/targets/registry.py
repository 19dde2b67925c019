"""From a target's name and its flags to the target. A new target is one more case here."""

from dataclasses import dataclass

from sketches.errors import InputError
from tuner.outcome import Timing
from tuner.targets.target import Target
from tuner.verify import Checking

TARGET_NAMES = ("sim", "cpu", "hexagon-sim", "device", "command")


@dataclass(frozen=True)
class TargetSettings:
    name: str = "sim"
    measure_command: str | None = None
    devices: tuple[str, ...] = ()  # serial numbers
    hexagon_python: str | None = None

    def __post_init__(self) -> None:
        if self.name not in TARGET_NAMES:
            raise InputError(f"There is no target {self.name!r}. Choose one of {', '.join(TARGET_NAMES)}.")
        if len(set(self.devices)) < len(self.devices):
            raise InputError("--device names the same board twice.")

    @property
    def timing(self) -> Timing:
        return make_target(self, Checking()).timing

    def refuse_unused(self) -> None:
        """A flag that the target would ignore usually means that `--target` was forgotten."""
        for flag, value, targets in (
            ("--measure-command", self.measure_command, ("command",)),
            ("--device", self.devices, ("device", "command")),
            ("--hexagon-python", self.hexagon_python, ("device", "hexagon-sim")),
        ):
            if value and self.name not in targets:
                raise InputError(
                    f"{flag} has no effect on the target {self.name}. Add --target {targets[0]}, or drop it."
                )


def make_target(settings: TargetSettings, checking: Checking) -> Target:
    """Imports only the target that is asked for: some of them load LLVM."""
    match settings.name:
        case "sim":
            from tuner.targets.sim import SimTarget

            return SimTarget()
        case "cpu":
            from tuner.targets.cpu import CpuTarget

            return CpuTarget()
        case "hexagon-sim":
            from tuner.targets.hexagon_mlir.simulator import HexagonSimTarget

            return HexagonSimTarget(settings.hexagon_python, checking)
        case "device":
            from tuner.targets.hexagon_mlir.device import DeviceTarget

            return DeviceTarget(settings.devices, settings.hexagon_python, checking)
    from tuner.targets.command import CommandTarget

    return CommandTarget(settings.measure_command, settings.devices)
