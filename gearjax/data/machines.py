"""A machine's speed, and its orders: how often in a turn of its shaft each fault strikes."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gearjax.errors import InputError, blaming

HOW_TO_GIVE_SPEED = (
    "Give Recording(speed=HZ), a manifest's column rpm, data.rpm or data.speed_column; for "
    "predict, --speed HZ or --speed-column."
)
HOW_TO_GIVE_ORDERS = (
    "Give Recording(orders=dict(inner=5.415, outer=3.585)), a manifest's columns such as "
    "order_inner, or data.orders; for predict, --orders inner=5.415,outer=3.585. "
    "gearjax.bearing_orders and gearjax.gear_orders work them out."
)
_FASTEST_HZ = 10_000
_STEADY_SHARE = 0.8  # of a tachometer's periods, which must be about as long as their neighbours


def bearing_orders(
    balls: int, ball_diameter: float, pitch_diameter: float, contact_angle: float = 0.0
) -> dict[str, float]:
    """The orders of a rolling bearing whose inner ring turns with the shaft.

    Args:
        balls: how many balls or rollers one row has.
        ball_diameter, pitch_diameter: in one unit.
        contact_angle: in degrees.

    Returns:
        Strikes a turn for a fault of the `inner` race, the `outer` race, a `ball` and the `cage`.
        A ball's fault strikes both races, so its order is twice the ball's spin.

    Example:
        >>> round(bearing_orders(9, 0.3126, 1.537)["inner"], 3)
        5.415
    """
    if not (balls >= 1 and 0 < ball_diameter < pitch_diameter):
        raise InputError(
            f"No bearing has {balls} balls of diameter {ball_diameter} on a pitch diameter of "
            f"{pitch_diameter}. Give the count, then the two diameters in one unit."
        )
    ratio = ball_diameter / pitch_diameter * math.cos(math.radians(contact_angle))
    return dict(
        inner=balls / 2 * (1 + ratio),
        outer=balls / 2 * (1 - ratio),
        ball=pitch_diameter / ball_diameter * (1 - ratio**2),
        cage=(1 - ratio) / 2,
    )


def gear_orders(teeth: Sequence[int]) -> dict[str, float]:
    """The orders of a train of gears on parallel shafts, in turns of its input shaft.

    Args:
        teeth: of the driving and the driven gear of each stage, from the input on.

    Returns:
        `mesh_1`, `mesh_2`, ... for each stage's teeth, and `shaft_1`, `shaft_2`, ... for the
        shafts. A damaged tooth strikes once a turn of its own shaft.

    Example:
        >>> gear_orders([32, 96, 48, 80])["mesh_2"]
        16.0
    """
    if not len(teeth) or len(teeth) % 2 or min(teeth) < 1:
        raise InputError(f"The teeth {list(teeth)} are no gear train. Give two counts a stage.")
    orders, turns = {"shaft_1": 1.0}, 1.0
    for stage, (driving, driven) in enumerate(zip(teeth[::2], teeth[1::2], strict=True), 1):
        orders[f"mesh_{stage}"] = turns * driving
        orders[f"shaft_{stage + 1}"] = turns = turns * driving / driven
    return orders


def speed_from_pulses(
    pulses: ArrayLike, sample_rate: float, per_turn: int = 1, source: str = "The signal"
) -> np.ndarray:
    """The shaft's speed from a tachometer, for `Recording(speed=...)`.

    Args:
        pulses: (time,), the tachometer's voltage.
        sample_rate: in Hz.
        per_turn: how many pulses a turn gives.
        source: what an error calls the signal.

    Returns:
        The speed in Hz, at evenly spaced times from the first sample to the last.
    """
    x = np.asarray(pulses, np.float32)
    low, high = np.quantile(x, [1e-4, 1 - 1e-4])
    middle = (low + high) / 2
    clear = np.flatnonzero(np.abs(x - middle) > (high - low) / 8)  # noise on an edge is no edge
    above = x[clear] > middle
    before, after = (part[above[1:] & ~above[:-1]] for part in (clear[:-1], clear[1:]))
    edges = before + (after - before) * (middle - x[before]) / (x[after] - x[before])
    # Whole turns are timed, since the marks on a shaft are never evenly spaced.
    turns = edges[per_turn:] - edges[:-per_turn]
    if len(turns) < 3 or np.mean(np.abs(np.diff(turns)) < turns[1:] / 10) < _STEADY_SHARE:
        raise InputError(
            f"{source} has no steady train of pulses over several turns. Check which column is "
            "the tachometer. If it holds r/min, leave pulses_per_turn out."
        )
    from scipy.ndimage import median_filter

    # A missed or a doubled pulse spoils the turns that hold it, and their neighbours outvote those.
    turns = median_filter(turns, 2 * per_turn + 3, mode="nearest")
    count = 4 * len(turns)
    times = (np.arange(count) + 0.5) * len(x) / count
    return np.interp(times, (edges[per_turn:] + edges[:-per_turn]) / 2, sample_rate / turns)


def listed_orders(orders: Mapping[str, float]) -> str:
    return " ".join(f"{name}={order:.4g}" for name, order in sorted(orders.items()))


def speed_named(condition: str) -> float:
    """The speed in Hz that a condition such as "30 Hz" or "1797 rpm" names, or else NaN."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(hz|rpm|r/min)", condition.strip().casefold())
    speed = float(match[1]) / (1 if match[2] == "hz" else 60) if match else 0
    return speed or math.nan


def at(values: ArrayLike, shares: np.ndarray) -> np.ndarray:
    """Reads values that span a recording evenly, or one for all of it, at shares of its length."""
    values = np.atleast_1d(values)
    places = (shares * len(values) - 0.5).clip(0, len(values) - 1)
    before, after = np.floor(places).astype(int), np.ceil(places).astype(int)
    return values[before] + (places - before) * (values[after] - values[before])


def checked_speed(source: str, speed: Any) -> float | np.ndarray:
    fix = "Give the shaft's turns a second: one number, or several that span the recording evenly."
    with blaming(f"{source} has a speed that is no number", fix):
        values = np.asarray(speed, float)
    if values.ndim > 1 or not (
        values.size and values.min() >= 0 and 0 < values.max() < _FASTEST_HZ
    ):
        raise InputError(f"{source} has an impossible speed: {np.array2string(values)[:60]}. {fix}")
    return values.item() if values.size == 1 else values


def checked_orders(source: str, orders: Any) -> dict[str, float]:
    fix = "Give each a name and its events a turn, as in dict(inner=5.415, outer=3.585)."
    with blaming(f"{source} has the orders {orders!r}", fix):
        checked = {str(name): float(order) for name, order in dict(orders).items()}
    if not all(0 < order < math.inf for order in checked.values()):
        raise InputError(f"{source} has the orders {checked}. {fix}")
    return checked
