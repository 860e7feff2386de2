"""Widens or narrows a network until it has about as many parameters as another."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gearjax.config import dotted
from gearjax.config.plugins import Part
from gearjax.config.sections import Settings
from gearjax.errors import InputError

TOLERANCE = 0.1  # as a share of the wanted count
_WIDTHS = ("features", "width", "channels", "filters", "hidden", "units", "dim")
_GOOD_ENOUGH, _TRIES = 0.03, 6


def matched(settings: Settings, wanted: int, count: Callable[[Settings], int]) -> Settings:
    """The settings whose `count` of parameters is nearest to the wanted one.

    All widths are scaled together. The dense layer alone then makes up for their rounding.
    """

    def error(each: Settings) -> float:
        return math.log(count(each) / wanted)

    best = settings
    for scale in (_all_scaled, _dense_scaled):
        start, tried = best, [(0.0, error(best))]  # the log of each factor, and its error
        while abs(error(best)) > _GOOD_ENOUGH and len(tried) <= _TRIES:
            (earlier, before), (latest, after) = tried[max(0, len(tried) - 2)], tried[-1]
            slope = (after - before) / (latest - earlier) if after != before else 1.5
            step = latest - after / min(2, max(0.25, slope))
            tried.append((step, after))
            with suppress(InputError):  # a user's layer may refuse some widths
                candidate = scale(start, math.exp(max(-3, min(3, step))))
                tried[-1] = step, error(candidate)
                best = min(best, candidate, key=lambda x: abs(error(x)))
    return best


def _dense_scaled(settings: Settings, factor: float) -> Settings:
    hidden = settings.model.hidden
    return dotted.changed(settings, {"model.hidden": hidden and max(1, round(hidden * factor))})


def _all_scaled(settings: Settings, factor: float) -> Settings:
    model = settings.model
    branches = [
        x.model_dump() | dict(encoder=_part_scaled(x.encoder, factor)) for x in model.branches
    ]
    changes = {
        "model.encoder": [_part_scaled(x, factor) for x in model.encoder],
        "model.temporal": _part_scaled(model.temporal, factor),
        "model.branches": branches,
    }
    return dotted.changed(_dense_scaled(settings, factor), changes)


def _part_scaled(part: Any, factor: float) -> Any:
    """A module's config, with each argument scaled that has a width's name."""
    if not isinstance(part, Part):
        return part
    values: dict[str, Any] = {name: x.default for name, x in part.parameters.items()}
    values |= part.arguments
    step = values.get("heads") or values.get("num_heads") or 1  # heads share the width equally

    def scaled(width: Any) -> Any:
        if isinstance(width, tuple):
            return [scaled(x) for x in width]
        return (
            step * max(1, round(width * factor / step)) if type(width) is int and width else width
        )

    widths = {x: scaled(values[x]) for x in _WIDTHS if isinstance(values.get(x), int | tuple)}
    return dict(target=part.name, **part.arguments | widths)
