"""Makes the network that a config's `model` section describes."""

import flax.linen as nn

from gearjax.config import plugins
from gearjax.config.plugins import Part
from gearjax.config.sections import ModelSection, Settings
from gearjax.errors import InputError
from gearjax.models.fusions import Concatenate
from gearjax.models.network import Branch, Network


def network(settings: Settings, sensors: int, classes: int) -> Network:
    """The network for so many of the model's sensors, and so many classes."""
    model = settings.model
    drops_sensors = settings.augment.drop_sensor > 0 and sensors > 1
    return Network(
        classes,
        _branches(model, sensors),
        _module(model.fusion) if model.fusion_level == "feature" else Concatenate(),
        _module(model.temporal) if model.temporal else None,
        model.hidden,
        model.activation,
        model.last_layer,
        lost_sensors=sensors if drops_sensors and model.last_layer == "discriminant" else 0,
    )


def _branches(model: ModelSection, sensors: int) -> tuple[Branch, ...]:
    """The data level stacks all sensors in one branch. The decision level gives each a tower."""
    stacks = (
        [tuple(range(sensors))] if model.fusion_level == "data" else [(x,) for x in range(sensors)]
    )
    branches: list[Branch] = []
    for view in range(len(model.views)):
        part = model.encoder[view % len(model.encoder)]
        for stack in stacks:
            tower = len(branches) if model.fusion_level == "decision" else 0
            branches.append(Branch(view, stack, _module(part) if part else None, tower))
    return tuple(branches)


def _module(part: Part) -> nn.Module:
    kind = plugins.resolve(part.path)
    # This check also keeps a stored config from calling any function that it likes.
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(
            f"{part.name} is not a Flax module. Make it a subclass of flax.linen.Module."
        )
    return part.call()
