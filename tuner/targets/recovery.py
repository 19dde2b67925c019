"""What a target provides when a killed timing can leave something behind on its station."""

from typing import Protocol, runtime_checkable

from tuner.targets.target import Station


@runtime_checkable
class Recoverable(Protocol):
    def recover(self, station: Station) -> None:
        """Stops and deletes what `time` left. Raises `StationLost` if the station no longer answers."""
