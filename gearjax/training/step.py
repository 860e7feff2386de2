"""Training for one seed, as pure functions. Every key derives from the seed and the epoch alone."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.core import DenyList, meta
from jax import Array, lax

from gearjax.models.network import LASTING, LOSSES, Outputs
from gearjax.training import solving
from gearjax.training.methods import Batch, Sizes, Step
from gearjax.training.sources import Sources
from gearjax.training.trainer import Hyper, Trainer

Variables = dict[str, Any]  # "params", and collections such as "batch_stats"


class State(NamedTuple):
    seed: Array
    variables: Variables
    method_params: Any
    method_state: Any
    optimizer: optax.OptState

    @property
    def trained(self) -> tuple[Any, Any]:
        """What the optimiser changes."""
        return self.variables["params"], self.method_params


class Draw(NamedTuple):
    """What is random in one step."""

    indices: Array  # (batch,) of labelled windows
    weight: Array  # (batch,)
    key: Array
    progress: Array


@partial(jax.jit, static_argnums=0)
def initialise(trainer: Trainer, member: tuple[Array, Hyper], sources: Sources) -> State:
    """Fresh weights for a seed."""
    seed, hyper = member
    key, source = jax.random.fold_in(_key(seed), 0), sources.labelled
    views = jax.eval_shape(source.windows.draw, jnp.zeros(1, "i4"), key, hyper.strengths).views
    variables = meta.unbox(dict(trainer.network.lazy_init(key, views, mutable=LASTING)))
    if trainer.network.last_layer == "discriminant":
        known = [source]
        if sources.target and hasattr(trainer.make_method(), "guess"):
            known.append(sources.target)
        own_key = jax.random.fold_in(key, 2)
        variables["params"] = solving.solved(trainer, variables, known, hyper.strengths, own_key)
    features = jax.eval_shape(trainer.network.apply, variables, views).features
    sizes = Sizes(
        tuple(x.shape[1] for x in features),
        trainer.network.classes,
        trainer.conditions,
        has_statistics=len(variables) > 1,
        learns_features=len(variables["params"]) > len(features),
    )
    own = trainer.make_method().init(jax.random.fold_in(key, 1), sizes)
    own_params, own_state = jax.tree.map(jnp.asarray, own)
    optimizer = trainer.make_optimizer(hyper, len(source.label))
    moments = optimizer.init((variables["params"], own_params))
    return State(seed, variables, own_params, own_state, moments)


def draws(trainer: Trainer, seed: Array, epoch: Array, windows: int) -> Draw:
    """An epoch's draws, each with an axis of steps. Fillers of the last batch weigh zero."""
    order_key, step_key = jax.random.split(jax.random.fold_in(_key(seed), epoch + 1))
    count = trainer.epoch_windows(windows)
    size = min(trainer.batch_size, count)
    steps = math.ceil(count / size)
    places = jnp.arange(steps * size).reshape(steps, size)
    return Draw(
        jax.random.permutation(order_key, count)[places % count] % windows,
        (places < count).astype("f4"),
        jax.random.split(step_key, steps),
        (epoch + jnp.arange(steps) / steps) / trainer.epochs,
    )


def objective(
    trained: tuple[Any, Any],
    trainer: Trainer,
    state: State,
    hyper: Hyper,
    sources: Sources,
    draw: Draw,
) -> tuple[Array, tuple[State, Array]]:
    """A step's loss at the parameters `trained`; also the next state, and [loss, hits] summed."""
    data_key, dropout_key, method_key, pick_key, target_key = jax.random.split(draw.key, 5)
    batch = sources.labelled.batch(draw.indices, draw.weight, data_key, hyper.strengths)
    target = None
    if sources.target is not None:
        picks = jax.random.randint(pick_key, draw.indices.shape, 0, len(sources.target.label))
        target = sources.target.batch(picks, jnp.ones(len(picks)), target_key, hyper.strengths)

    def supervised(logits: Array, batch: Batch) -> Array:
        losses = trainer.losses(logits, batch.label, hyper.label_smoothing)
        return jnp.sum(losses * batch.weight[:, None]) / batch.weight.sum()

    forward = _Forward(trainer, state.variables | {"params": trained[0]}, hyper, dropout_key)
    step = Step(batch, target, forward, supervised, method_key, draw.progress)
    loss, logits, method_state = trainer.make_method().loss(trained[1], state.method_state, step)
    loss += forward.sown_loss

    hits = jax.nn.softmax(logits).mean(1).argmax(-1) == batch.label
    sums = jnp.stack([loss * batch.weight.sum() / logits.shape[1], jnp.sum(hits * batch.weight)])
    return loss, (state._replace(variables=forward.variables, method_state=method_state), sums)


@partial(jax.jit, static_argnums=0)
def train_epoch(
    trainer: Trainer, member: tuple[State, Hyper], sources: Sources, epoch: Array
) -> tuple[State, Array]:
    """One pass over the training set. Returns the new state, and [loss, accuracy]."""
    (state, hyper), windows = member, len(sources.labelled.label)
    optimizer = trainer.make_optimizer(hyper, windows)

    def step(state: State, draw: Draw) -> tuple[State, Array]:
        gradient = jax.grad(objective, has_aux=True)
        gradients, (after, sums) = gradient(state.trained, trainer, state, hyper, sources, draw)
        updates, moments = optimizer.update(gradients, state.optimizer, state.trained)
        params, method_params = optax.apply_updates(state.trained, updates)
        variables = after.variables | {"params": params}
        return State(state.seed, variables, method_params, after.method_state, moments), sums

    state, sums = lax.scan(step, state, draws(trainer, state.seed, epoch, windows))
    return state, sums.sum(0) / trainer.epoch_windows(windows)


class _Forward:
    """The network within one step. It gathers what its calls leave: statistics and sown losses."""

    def __init__(self, trainer: Trainer, variables: Variables, hyper: Hyper, key: Array) -> None:
        self.variables, self.sown_loss = variables, jnp.zeros(())
        self._trainer, self._hyper, self._key = trainer, hyper, key

    def __call__(self, batch: Batch, track: bool = True) -> Outputs:
        params, inputs = self.variables["params"], batch.inputs
        if self._trainer.precision == "bfloat16":
            params, inputs = _cast((params, inputs), jnp.bfloat16)
        outputs, written = self._trainer.network.apply(
            self.variables | {"params": params},
            inputs,
            batch.present,
            train=True,
            dropout_rate=self._hyper.dropout,
            rngs={"dropout": self._key},
            mutable=DenyList("params"),
        )
        self._key = jax.random.fold_in(self._key, 0)
        for loss in jax.tree.leaves([written.get(name) for name in LOSSES]):
            self.sown_loss += jnp.mean(loss)
        if track:
            self.variables = {name: written.get(name, x) for name, x in self.variables.items()}
        return _cast(outputs, jnp.float32)


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype) if jnp.issubdtype(x, jnp.floating) else x, tree)


def _key(seed: Array) -> Array:
    # Named outright: under vmap, the draws of an "rbg" key would depend on the seed's neighbours.
    return jax.random.key(seed, impl="threefry2x32")
