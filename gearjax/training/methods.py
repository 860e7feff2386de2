"""What a training minimises: the contract of a method, and the plain supervised one."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gearjax.config.plugins import Part
from gearjax.models.network import Outputs


class Batch(NamedTuple):
    inputs: tuple[Array, ...]  # (batch, sensors, *space, channels) for each view
    label: Array  # (batch,) class indices; in a target batch -1, or the method's own guess
    condition: Array  # (batch,) indices of the recordings' conditions
    weight: Array  # (batch,): 1, or 0 for what fills up an epoch's last batch
    present: Array  # (batch, sensors): False where a sensor is silent


class Sizes(NamedTuple):
    features: tuple[int, ...]  # of each tower
    classes: int
    conditions: int
    has_statistics: bool = False  # whether the network keeps any, as BatchNorm does
    learns_features: bool = True  # whether it has weights before its last layers


class Step(NamedTuple):
    """What a method may use in one step of one seed."""

    batch: Batch
    target: Batch | None  # unlabelled windows of the tested condition, where the fold has any
    # The network in training mode. With `track=False`, running statistics stay as they are.
    forward: Callable[..., Outputs]
    # The config's loss of (batch, towers, classes) logits on a batch, summed over the towers.
    supervised: Callable[[Array, Batch], Array]
    key: Array
    progress: Array  # from 0 at the first step to 1 after the last
    # Training windows whose labels were withheld, if the fold has any and the method asks for them.
    withheld: Batch | None
    # The windows of `batch`, `target` or `withheld` again, with their augmentation drawn anew.
    redraw: Callable[[Batch], Batch]
    # Records a named value. Its mean over each epoch becomes a column of the history.
    log: Callable[[str, Array], None]


class Method(Protocol):
    """A class of pure functions. Its constructor takes the arguments in the config.

    With the attribute `needs_target = True`, it is refused on a fold with no unlabelled windows.
    With `uses_withheld = True`, it gets `step.withheld`.
    """

    def init(self, key: Array, sizes: Sizes) -> tuple[Any, Any]:
        """Its own parameters, which the optimiser trains with the network's, and its state."""

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, Array | None, Any]:
        """The loss, the logits of `step.batch` if it has any, and the next state."""


@runtime_checkable
class Guessing(Protocol):
    """A method that also labels the unlabelled windows, once, before the training."""

    def guess(
        self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, recordings: np.ndarray
    ) -> np.ndarray:
        """Returns a class index for each target window, or -1 to leave it out.

        `source` and `target` are the views, flattened to (windows, features). `labels` are the
        source's, and `recordings` says which recording each target window is from. If it has a
        parameter `one_condition`, that says whether all those recordings name the same condition.
        """


def make(part: Part) -> Method:
    return part.instance("a training method", "init", "loss")


class Supervised:
    """Learns from the labels alone."""

    def init(self, key: Array, sizes: Sizes) -> tuple[Any, Any]:
        return (), ()

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, Array, Any]:
        logits = step.forward(step.batch).logits
        return step.supervised(logits, step.batch), logits, state


class Both(NamedTuple):
    """The source's batch and then the target's, run as one so that BatchNorm sees both."""

    outputs: Outputs
    weight: Array  # (2 * batch,): the source's sum to 1, and so do the target's
    is_target: Array  # (2 * batch,)

    @classmethod
    def of(cls, step: Step) -> "Both":
        assert step.target
        joined = jax.tree.map(lambda *each: jnp.concatenate(each), step.batch, step.target)
        weight = jnp.concatenate([x.weight / x.weight.sum() for x in (step.batch, step.target)])
        return cls(step.forward(joined), weight, jnp.arange(len(weight)) >= len(weight) // 2)

    @property
    def source_logits(self) -> Array:
        return jnp.split(self.outputs.logits, 2)[0]
