"""Makes the network that a config's `model` section describes."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from gearjax.config import plugins
from gearjax.config.plugins import Part
from gearjax.config.sections import Model
from gearjax.errors import InputError, blaming
from gearjax.models import outline
from gearjax.models.fusions import Concatenate
from gearjax.models.network import Network


def network(model: Model, classes: int) -> Network:
    encoders = tuple(_module(part) if part else None for part in model.encoder)
    return Network(
        classes,
        encoders * (len(model.views) // len(encoders)),
        model.fusion_level,
        _module(model.fusion) if model.fusion_level == "feature" else Concatenate(),
        _module(model.temporal) if model.temporal else None,
        model.hidden,
        model.activation,
        model.last_layer,
    )


def parameter_count(model: Network, views: Sequence[jax.ShapeDtypeStruct]) -> int:
    return sum(layer.parameters for layer in layers(model, views))


def layers(model: Network, views: Sequence[jax.ShapeDtypeStruct]) -> tuple[outline.Layer, ...]:
    """Traces the model without running it, which also shows that its parts fit together."""
    fix = (
        "Check the model's parts: encoders and temporal layers are called as module(x, train=...), "
        "and a fusion as module(branches, present, train=...)."
    )
    with blaming("The model does not fit its input", fix):
        return outline.trace(model, views)


def _module(part: Part) -> nn.Module:
    kind = plugins.resolve(part.path)
    # Also what keeps a stored config from calling any function it likes.
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(
            f"{part.name} is not a Flax module. Make it a subclass of flax.linen.Module."
        )
    return part.call()
