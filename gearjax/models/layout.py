"""Spells a config's model out as a list of branches, and of the views that those take.

`model.fusion_level`, `model.views` and `model.encoder` are the short way to write `model.branches`.
Both ways come through here.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearjax.config.plugins import Part
from gearjax.config.sections import BranchSection, ModelSection
from gearjax.data.recording import Channels, Sensors
from gearjax.errors import InputError


class View(NamedTuple):
    """One of the network's inputs. All branches that take it share its computation."""

    part: Part
    sensors: tuple[int, ...]  # positions among the model's sensors
    stride: int = 1  # it sees every so many samples of the window


class BranchPlan(NamedTuple):
    view: int  # its place in `Layout.views`
    sensors: tuple[int, ...]  # positions among the model's sensors
    encoder: Part | None
    tower: int


class Layout(NamedTuple):
    sensors: tuple[int, ...]  # the model's, as positions among the data's
    views: tuple[View, ...]
    branches: tuple[BranchPlan, ...]


def of(model: ModelSection, sensors: Sequence[str], strides: Sequence[int] = ()) -> Layout:
    """The layout for data with those sensors. `strides` are those of sensors of unlike rates."""
    allowed = _positions("model.sensors", model.sensors, sensors)
    listed = model.branches or _short_form(model, allowed)
    stacks = [_positions("model.branches", x.sensors, sensors) for x in listed]
    used = [x for x in allowed if any(x in stack for stack in stacks)]
    if not used:
        raise InputError("model.branches names none of model.sensors. Leave one of the two out.")

    # A view is known by its place in this list, since model.views may name one twice.
    parts = [*model.views, *(x.view for x in listed if x.view and x.view not in model.views)]
    spelt = []
    for number, part in enumerate(parts):
        for branch, stack in zip(listed, stacks, strict=True):
            wanted = [parts.index(branch.view)] if branch.view else range(len(model.views))
            if number in wanted and (own := tuple(used.index(x) for x in stack if x in used)):
                # Stacked sensors need one length, so a slower one stays on the faster one's clock.
                stride = math.gcd(*(strides[used[x]] for x in own)) if strides else 1
                spelt.append((number, part, stride, own, branch))

    members: dict[tuple[int, int], set[int]] = {}
    for number, _, stride, own, _ in spelt:
        members.setdefault((number, stride), set()).update(own)
    views = [
        View(parts[number], tuple(sorted(x)), stride) for (number, stride), x in members.items()
    ]

    towers = [_tower(model, branch, place) for place, (*_, branch) in enumerate(spelt)]
    branches = [
        BranchPlan(
            list(members).index((number, stride)),
            own,
            _encoder(model, branch, number),
            sorted(set(towers)).index(tower),
        )
        for (number, _, stride, own, branch), tower in zip(spelt, towers, strict=True)
    ]
    return Layout(tuple(used), tuple(views), tuple(branches))


def _short_form(model: ModelSection, sensors: Sequence[int]) -> list[BranchSection]:
    """The data level stacks all sensors in one branch. The others give each sensor its own."""
    stacks = [sensors] if model.fusion_level == "data" else [[x] for x in sensors]
    return [BranchSection(sensors=list(stack)) for stack in stacks]  # type: ignore[arg-type]


def _tower(model: ModelSection, branch: BranchSection, place: int) -> tuple[int, int]:
    """A key for the branch's tower. At the decision level, one that names none gets its own."""
    if branch.tower is None and model.fusion_level == "decision":
        return 1, place
    return 0, branch.tower or 0


def _encoder(model: ModelSection, branch: BranchSection, view: int) -> Part | None:
    if isinstance(branch.encoder, str):
        return model.encoder[view if view < len(model.encoder) else 0]
    return branch.encoder


def _positions(key: str, chosen: Sensors, sensors: Sequence[str]) -> list[int]:
    """Of the chosen sensors among the data's; of all if none is chosen."""
    offered = Channels(f"{key}: the data", dict.fromkeys(sensors, np.empty(0)))
    names = [offered.find(sensor) for sensor in chosen] or list(sensors)
    if len(set(names)) < len(names):
        raise InputError(f"{key} names a sensor twice: {', '.join(names)}. Name each once.")
    return [sensors.index(name) for name in names]
