"""Makes the network that a config's `model` section describes."""

from collections.abc import Sequence

import flax.linen as nn

from gearjax.config import plugins
from gearjax.config.plugins import Part
from gearjax.config.sections import RULES, Settings
from gearjax.errors import InputError
from gearjax.models import layout
from gearjax.models.fusions import Concatenate
from gearjax.models.network import Branch, Network


def network(
    settings: Settings, sensors: Sequence[str], classes: int, strides: Sequence[int] = ()
) -> Network:
    """The network for data with those sensors and so many classes. `strides` are the sensors'."""
    model = settings.model
    laid = layout.of(model, sensors, strides)
    branches = [
        Branch(view, own, module(encoder) if encoder else None, tower, laid.views[view].sensors)
        for view, own, encoder, tower in laid.branches
    ]
    fusion = None if model.fusion.name in (*RULES, "concatenate") else module(model.fusion)
    joins_towers = model.fusion_level == "decision"
    drops_sensors = settings.augment.drop_sensor > 0 and len(laid.sensors) > 1
    return Network(
        classes,
        tuple(branches),
        fusion if fusion and not joins_towers else Concatenate(),
        module(model.temporal) if model.temporal else None,
        model.hidden,
        model.activation,
        model.last_layer,
        lost_sensors=len(laid.sensors) * (drops_sensors and model.last_layer == "discriminant"),
        vote=fusion if joins_towers else None,
        has_side_inputs=bool(settings.data.side_inputs),
    )


def module(part: Part) -> nn.Module:
    kind = plugins.resolve(part.path)
    # This check also keeps a stored config from calling any function that it likes.
    if isinstance(kind, type) and issubclass(kind, nn.Module):
        return part.call()
    from gearjax.models.from_nnx import FromNnx, nnx  # NNX is slow to import

    if isinstance(kind, type) and issubclass(kind, nnx.Module):
        return FromNnx(part)
    raise InputError(
        f"{part.name} is not a Flax module. Make it a subclass of flax.linen.Module or of "
        "flax.nnx.Module."
    )
