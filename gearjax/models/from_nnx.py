"""Lets a Flax NNX module stand wherever a Linen one does, through Flax's own bridge."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict

from gearjax.config.plugins import Part


class FromNnx(nn.Module):
    """An NNX module, whose variables are kept as Linen's collections under this module's name.

    Its constructor gets `rngs` if it takes them, and `in_features` (the size of the input's last
    axis) if the config gives none. It is put in training or testing mode before each call.
    """

    part: Part

    @nn.compact
    def __call__(self, *inputs: Any, train: bool) -> Any:
        stream = "params" if self.is_initializing() else "dropout"
        key = self.make_rng(stream) if self.has_rng(stream) else jax.random.key(0)

        def construct() -> nnx.Module:
            given: dict[str, Any] = dict(rngs=nnx.Rngs(key)) if self.part.takes("rngs") else {}
            if "in_features" in self.part.missing_arguments():
                sizes = jax.tree.map(lambda x: x.shape[-1], inputs[0])  # a fusion has several
                given["in_features"] = sizes
            return self.part.call(**given)

        def call(module: Any) -> Any:
            (module.train if train else module.eval)()
            takes_flag = "train" in inspect.signature(module.__call__).parameters
            return module(*inputs, train=train) if takes_flag else module(*inputs)

        bridge = nnx.bridge.ToLinen(construct, skip_rng=True, metadata_fn=None, parent=None)
        if self.is_initializing():
            output, variables = bridge.init_with_output({}, nnx_method=call, mutable=True)
        else:
            stored = _renamed(self.variables, lambda x: int(x) if x.isdigit() else x)
            output, variables = bridge.apply(stored, nnx_method=call, mutable=True)
        # NNX numbers the layers of a list, and a stored run has only text for a name.
        for collection, own in _renamed(variables, str).items():
            for name, value in own.items() if self.is_mutable_collection(collection) else ():
                self.put_variable(collection, name, value)
        return output


def _renamed(variables: Any, rename: Callable[[Any], Any]) -> dict[str, Any]:
    flat = flatten_dict(variables)
    return unflatten_dict({tuple(map(rename, path)): x for path, x in flat.items()})
