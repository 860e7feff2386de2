"""Decides whether a recording with a dead or missing sensor can still be diagnosed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gearjax.data.recording import Channels, Sensors
from gearjax.data.sensors import lone_array
from gearjax.errors import InputError
from gearjax.runs.records import Card

ABSENT = "none"  # stands for a missing sensor among those that the user names


@dataclass(frozen=True)
class MissingSensors:
    card: Card
    used: tuple[int, ...]  # the sensors that the model takes
    dropped: bool  # whether training silenced one of them at a time (augment.drop_sensor)

    def cover(self, lost: Sequence[int]) -> bool:
        """Whether the model has learnt to do without those sensors."""
        missed = len(set(lost) & set(self.used))
        return missed == 0 or (missed == 1 and self.dropped and len(self.used) > 1)

    def among(self, channels: Channels) -> Sensors:
        """The run's sensors with `ABSENT` for the missing ones, if the model can do without them.

        Else it is empty. Only names can tell which are missing, so the file must have no sensor
        with an unknown name: that could be the missing one.
        """
        held = {x.casefold() for x in channels.samples}
        known = {x.casefold() for x in self.card.columns}
        if lone_array(self.card.columns) or any(
            x.casefold() not in known for x in channels.sensors
        ):
            return ()
        chosen = [x if x.casefold() in held else ABSENT for x in self.card.sensors]
        missing = [index for index, x in enumerate(chosen) if x == ABSENT]
        return chosen if missing and self.cover(missing) else ()

    def lost(self, channels: Channels, chosen: Sensors) -> tuple[int, ...]:
        """Which of the `chosen` sensors, in the run's order, are missing or dead."""
        states = {index: _state(channels, sensor) for index, sensor in enumerate(chosen)}
        lost = tuple(index for index, state in states.items() if state)
        if self.cover(lost):
            return lost
        said = " and ".join(f"sensor {self.card.sensors[x]} is {states[x]}" for x in lost)
        raise InputError(
            f"{channels.name}: {said}, and the model was not trained for that. Record again. "
            "A model of several sensors learns to do without one from augment.drop_sensor=0.2."
        )


def _state(channels: Channels, sensor: str | int) -> str:
    """Says "missing" or "dead", or nothing for a sensor that gives a signal."""
    if sensor == ABSENT and sensor not in channels.samples:
        return "missing"
    samples = (channels.clocks | channels.samples)[channels.find(sensor)]
    is_flat = len(samples) > 1 and np.isfinite(samples[0]) and samples.min() == samples.max()
    return "dead" if is_flat else ""
