"""What a model may be told beside its sensors: side inputs, and a machine's speed and orders."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gearjax.config.sections import ReadOptions
from gearjax.data import machines
from gearjax.data.recording import Recording, key
from gearjax.errors import InputError

SPEED_POINTS = 33  # evenly spaced over a window, from its first sample to its last
_FEWEST_TURNS = 3  # in a window of a model that reads orders


class Context(NamedTuple):
    """For each of some windows. A part that the model does not take has no columns."""

    side: Any  # (windows, side inputs): each one's mean over the window
    speed: Any  # (windows, SPEED_POINTS) in turns of the shaft a sample
    orders: Any  # (windows, orders) in events a turn

    def of(self, chosen: np.ndarray | slice) -> "Context":
        """For some of the windows."""
        return Context(*(x[chosen] for x in self))


class Needs(NamedTuple):
    """What a model takes of a `Context`."""

    side: tuple[str, ...] = ()
    speed: bool = False
    orders: tuple[str, ...] = ()

    def neutral(self, windows: int) -> Context:
        """Plausible values in the right shapes, for checks that have no recording."""
        return Context(
            np.zeros((windows, len(self.side)), "f4"),
            np.full((windows, SPEED_POINTS * self.speed), 0.01, "f4"),
            np.full((windows, len(self.orders)), 3.5, "f4"),
        )

    def of(self, recording: Recording, starts: np.ndarray, length: int) -> Context:
        """For the windows of `length` samples that begin at `starts` (windows,)."""
        context = self.neutral(len(starts))
        samples = starts[:, None] + np.linspace(0, length - 1, SPEED_POINTS)
        shares = (samples + 0.5) / recording.signal.shape[1]
        for column, name in enumerate(self.side):
            context.side[:, column] = machines.at(recording.side[name], shares).mean(1)
        if self.speed:
            if recording.speed is None or not recording.sample_rate:
                raise InputError(
                    f"{recording.name} has no {'speed' if recording.sample_rate else 'rate'}, and "
                    f"the model reads it in turns of the shaft. {machines.HOW_TO_GIVE_SPEED} It "
                    "needs the sampling rate too."
                )
            turns = np.max(recording.speed) * length / recording.sample_rate
            if self.orders and turns < _FEWEST_TURNS:
                raise InputError(
                    f"A window holds {turns:.2g} turns of the shaft of {recording.name}, which "
                    f"cannot tell one order from another. Train with a longer data.window or a "
                    "lower data.resample_to, for ten turns or more. Speeds are in Hz."
                )
            context.speed[:] = machines.at(recording.speed, shares) / recording.sample_rate
        if missing := [name for name in self.orders if name not in recording.orders]:
            raise InputError(
                f"{recording.name} has no order named {missing[0]}, and the model needs "
                f"{', '.join(self.orders)}. {machines.HOW_TO_GIVE_ORDERS}"
            )
        context.orders[:] = [recording.orders[name] for name in self.orders]
        return context

    def of_windows(
        self, count: int, side: Mapping[str, Any], speed: Any, orders: Mapping, rate: float | None
    ) -> Context:
        """From values that are each one number, or (count,). It works on traced arrays too.

        `speed` and the sampling `rate` are in Hz.
        """
        import jax.numpy as jnp

        def columns(names: Sequence[str], values: Mapping[str, Any], keyword: str) -> Any:
            if missing := [name for name in names if values.get(name) is None]:
                raise InputError(f"The model needs {missing[0]}. Give it as {keyword}.")
            each = [jnp.broadcast_to(jnp.asarray(values[name], "f4"), (count,)) for name in names]
            return jnp.stack(each, 1) if each else jnp.zeros((count, 0), "f4")

        speeds = columns(["speed"] * SPEED_POINTS * self.speed, dict(speed=speed), "speed=HZ")
        return Context(
            columns(self.side, side, "side=dict(NAME=VALUE)"),
            speeds / np.float32(rate or 1),
            columns(self.orders, orders, "orders=dict(NAME=ORDER)"),
        )

    def of_many(
        self, recordings: Sequence[Recording], indices: np.ndarray, starts: np.ndarray, length: int
    ) -> Context:
        """The same for windows of several recordings, whose `indices` are (windows,)."""
        context = self.neutral(len(starts))
        for index in np.unique(indices) if any(self) else ():
            own = indices == index
            found = self.of(recordings[index], starts[own], length)
            for whole, part in zip(context, found, strict=True):
                whole[own] = part
        return context


def completed(recording: Recording, options: ReadOptions) -> Recording:
    """Keeps the side inputs that are named, and gives the speed and the orders that are set.

    What a recording states itself goes before `rpm` and `orders`.
    """
    held = {name.casefold(): x for name, x in recording.side.items()}
    for name in options.side_columns:
        if name.casefold() not in held:
            role = "speed_column" if name == options.speed_column else "side_inputs"
            raise InputError(
                f"{recording.name} has no values named {name}. Add them, or check {key(role)}."
            )
    speed = recording.speed
    if options.speed_column:
        speed = held[options.speed_column.casefold()] / 60
    if options.speed_column and options.pulses_per_turn:
        rate = recording.sample_rate or options.sample_rate
        if not rate:
            raise InputError(f"{recording.name} has no rate to time its tachometer by. Give one.")
        pulses = held[options.speed_column.casefold()]
        rate *= len(pulses) / recording.signal.shape[1]
        speed = machines.speed_from_pulses(pulses, rate, options.pulses_per_turn, recording.name)
    if speed is None and options.rpm:
        speed = options.rpm / 60
    side = {name: held[name.casefold()] for name in options.side_inputs}
    return replace(recording, side=side, speed=speed, orders=recording.orders or options.orders)
