"""Gradient descent for one member, as pure functions. `seeds` maps them over many members."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.core import DenyList
from flax.traverse_util import path_aware_map
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.config.sections import Train
from gearjax.errors import InputError
from gearjax.models import layer_table
from gearjax.models.network import LOSSES, Network, Outputs, is_within
from gearjax.runtime import devices
from gearjax.training import ensemble, methods
from gearjax.training.learner import HISTORY, Hyper, Member, Variables, epoch_windows
from gearjax.training.methods import Batch, Sizes, Step
from gearjax.training.sources import Prepared, Source, Sources

_WITHHELD_STREAM = 1000  # of a step's key; any number above those that `split` takes
Logged = dict[str, Array]  # what a method has recorded with `step.log`


@dataclass(frozen=True)
class Recipe:
    """What is compiled into a step. The settings that are traced come separately, as `Hyper`."""

    network: Network
    train: Train  # with the keys that `Hyper` holds at their defaults
    views: tuple[jax.ShapeDtypeStruct, ...]  # the network's inputs for one window
    windows: int  # in the training set
    conditions: int = 1  # how many operating conditions the data has
    class_weights: tuple[float, ...] = ()  # in the loss; empty if all windows count alike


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
    weight: Array  # (batch,): 1, or 0 for the windows that only fill up an epoch's last batch
    key: Array
    progress: Array  # the share of the training that is done


@partial(jax.jit, static_argnums=0)
def initialise(recipe: Recipe, member: Member) -> State:
    """Draws the first weights of the network and of the training method."""
    key = member.key(0)
    variables = layer_table.first_variables(recipe.network, key, *recipe.views)
    features = ensemble.output_shapes(recipe.network, *recipe.views).features
    return first_state(recipe, member, key, variables, features)


def first_state(
    recipe: Recipe, member: Member, key: Array, variables: Variables, features: tuple
) -> State:
    """From freshly drawn `variables`, and each tower's (batch, features) or their shapes."""
    start = member.start or {}
    variables = {name: parts | start.get(name, {}) for name, parts in variables.items()}
    sizes = Sizes(
        tuple(x.shape[1] for x in features),
        recipe.network.classes,
        recipe.conditions,
        has_statistics=len(variables) > 1,
        learns_features=len(variables["params"]) > len(features),
    )
    own = methods.make(recipe.train.method).init(jax.random.fold_in(key, 1), sizes)
    own_params, own_state = jax.tree.map(jnp.asarray, own)
    optimizer = make_optimizer(recipe.train, member.hyper, recipe.windows)
    moments = optimizer.init((variables["params"], own_params))
    return State(jnp.asarray(member.seed), variables, own_params, own_state, moments)


@partial(jax.jit, static_argnums=0)
def train_epoch(
    recipe: Recipe, current: tuple[State, Hyper], sources: Sources, epoch: Array
) -> tuple[State, tuple[Array, Logged]]:
    """One pass over the training set.

    Returns the new state, and the means of [loss, accuracy] and of what the method has logged.
    """
    (state, hyper), windows = current, recipe.windows
    each = draws(recipe.train, Member(state.seed, hyper), epoch, windows)
    with devices.expecting_steps(len(each.indices) * recipe.train.epochs):
        state, sums = lax.scan(partial(train_step, recipe, hyper, sources), state, each)
    count = epoch_windows(windows, recipe.train.min_epoch_windows)
    return state, jax.tree.map(lambda x: x.sum(0) / count, sums)


def train_step(
    recipe: Recipe, hyper: Hyper, sources: Sources, state: State, draw: Draw
) -> tuple[State, tuple[Array, Logged]]:
    """One update of the weights. It also returns the sums that `objective` does."""
    gradient = jax.grad(objective, has_aux=True)
    gradients, (after, sums) = gradient(state.trained, recipe, state, hyper, sources, draw)
    optimizer = make_optimizer(recipe.train, hyper, recipe.windows)
    updates, moments = optimizer.update(gradients, state.optimizer, state.trained)
    params, method_params = optax.apply_updates(state.trained, updates)
    variables = after.variables | {"params": params}
    return State(state.seed, variables, method_params, after.method_state, moments), sums


def objective(
    trained: tuple[Any, Any],
    recipe: Recipe,
    state: State,
    hyper: Hyper,
    sources: Sources,
    draw: Draw,
) -> tuple[Array, tuple[State, tuple[Array, Logged]]]:
    """One step's loss at the parameters `trained`.

    It also returns the state with its new running statistics, and the sums over the batch of
    [loss, hits] and of what the method has logged. A method that gives no logits has no hits.
    """
    data_key, dropout_key, method_key, pick_key, target_key = jax.random.split(draw.key, 5)
    batches, logged = _Batches(hyper, len(draw.indices)), Logged()
    batch = batches.of(sources.labelled, draw.indices, draw.weight, data_key)
    target = withheld = None
    if sources.target is not None:
        target = batches.at_random(sources.target, pick_key, target_key)
    if sources.withheld is not None:
        keys = jax.random.split(jax.random.fold_in(draw.key, _WITHHELD_STREAM))
        withheld = batches.at_random(sources.withheld, *keys)

    def log(name: str, value: ArrayLike) -> None:
        if name in ("variant", "fold", "seed", "epoch", *HISTORY):
            raise InputError(f"The history has its own column {name}. Give step.log another name.")
        logged[name] = logged.get(name, 0) + jnp.mean(value) * batch.weight.sum()

    def supervised(logits: Array, batch: Batch) -> Array:
        each = losses(recipe.train.loss, logits, batch.label, hyper.label_smoothing)
        if recipe.class_weights:
            each *= jnp.array(recipe.class_weights)[batch.label, None]
        return jnp.sum(each * batch.weight[:, None]) / batch.weight.sum()

    variables = state.variables | {"params": trained[0]}
    forward = _Forward(recipe, variables, hyper, dropout_key, supervised, log)
    step = Step(
        batch, target, forward, supervised, method_key, draw.progress, withheld, batches.redraw, log
    )
    method = methods.make(recipe.train.method)
    loss, logits, method_state = method.loss(trained[1], state.method_state, step)
    loss += forward.sown_loss

    if logits is None:
        sums = jnp.stack([loss * batch.weight.sum()])
    else:
        hits = jax.nn.softmax(logits).mean(1).argmax(-1) == batch.label
        by_tower = loss * batch.weight.sum() / logits.shape[1]
        sums = jnp.stack([by_tower, jnp.sum(hits * batch.weight)])
    after = state._replace(variables=forward.variables, method_state=method_state)
    return loss, (after, (sums, logged))


def losses(kind: str, logits: Array, labels: Array, smoothing: ArrayLike) -> Array:
    """(batch, towers) from (batch, towers, classes), since each tower has a loss of its own."""
    targets = jnp.broadcast_to(jax.nn.one_hot(labels, logits.shape[-1])[:, None], logits.shape)
    if kind == "cosine":
        return optax.cosine_distance(logits, targets, epsilon=1e-6)
    return optax.softmax_cross_entropy(logits, optax.smooth_labels(targets, smoothing))


def draws(train: Train, member: Member, epoch: Array | int, windows: int) -> Draw:
    """Shuffles the windows for an epoch. Every field of the result has a first axis of steps."""
    order_key, step_key = jax.random.split(member.key(epoch + 1))
    count = epoch_windows(windows, train.min_epoch_windows)
    size = min(train.batch_size, count)
    steps = math.ceil(count / size)
    places = jnp.arange(steps * size).reshape(steps, size)
    return Draw(
        jax.random.permutation(order_key, count)[places % count] % windows,
        (places < count).astype("f4"),
        jax.random.split(step_key, steps),
        (epoch + jnp.arange(steps) / steps) / train.epochs,
    )


def make_optimizer(train: Train, hyper: Hyper, windows: int) -> optax.GradientTransformation:
    """The config's optimiser with its schedule, for a training set of so many windows."""
    batches = math.ceil(epoch_windows(windows, train.min_epoch_windows) / train.batch_size)
    steps = train.epochs * batches
    cosine = optax.warmup_cosine_decay_schedule(0.0, 1.0, steps // 20, steps)

    def rate(step: Any) -> Array:
        shape = cosine(step) if train.schedule == "cosine" else 1.0
        # This is the decay of the Keras version that the papers used.
        return hyper.learning_rate * shape / (1 + hyper.decay * step)

    def role(path: tuple, _: Array) -> str:
        return "frozen" if is_within("/".join(path), train.freeze) else "learnt"

    decay = dict(weight_decay=hyper.weight_decay) if train.optimizer.takes("weight_decay") else {}
    optimizer = train.optimizer.call(rate, **decay)
    if train.freeze:  # the compiler then drops the gradients that nothing reads
        each = dict(learnt=optimizer, frozen=optax.set_to_zero())
        return optax.partition(each, lambda trained: (path_aware_map(role, trained[0]), "learnt"))
    return optimizer


class _Batches:
    """Draws one step's batches, and remembers their windows so that it can draw them again."""

    def __init__(self, hyper: Hyper, size: int) -> None:
        self._strengths, self._size = hyper.strengths, size
        self._drawn: list[tuple[Batch, Source, Array, Array]] = []

    def of(self, source: Source, indices: Array, weight: Array, key: Array) -> Batch:
        batch = source.batch(indices, weight, key, self._strengths)
        self._drawn.append((batch, source, indices, key))
        return batch

    def at_random(self, source: Source, pick_key: Array, key: Array) -> Batch:
        picks = jax.random.randint(pick_key, (self._size,), 0, len(source.label))
        return self.of(source, picks, jnp.ones(self._size), key)

    def redraw(self, batch: Batch) -> Batch:
        origins = [x[1:] for x in self._drawn if x[0] is batch]
        if not origins:
            raise InputError(
                "step.redraw got a batch that is not the step's. Give it step.batch, step.target "
                "or step.withheld, unchanged."
            )
        source, indices, key = origins[0]
        if isinstance(source.windows, Prepared):
            raise InputError(
                "train.method draws each window again, which without augmentation gives the same. "
                "Set some of the keys under augment, such as augment.crop=True."
            )
        key = jax.random.fold_in(jax.random.fold_in(key, 0), len(self._drawn))
        return self.of(source, indices, batch.weight, key)


class _Forward:
    """Calls the network within one step, and collects its running statistics and sown losses."""

    def __init__(
        self,
        recipe: Recipe,
        variables: Variables,
        hyper: Hyper,
        key: Array,
        supervised: Callable[[Array, Batch], Array],
        log: Callable[[str, Array], None],
    ) -> None:
        self.variables, self.sown_loss, self._log = variables, jnp.zeros(()), log
        self._recipe, self._hyper, self._key, self._supervised = recipe, hyper, key, supervised

    def __call__(self, batch: Batch, track: bool = True) -> Outputs:
        params, inputs = self.variables["params"], batch.inputs
        if self._recipe.train.precision == "bfloat16":
            params, inputs = _cast((params, inputs), jnp.bfloat16)
        outputs, written = self._recipe.network.apply(
            self.variables | {"params": params},
            inputs,
            batch.present,
            train=True,
            dropout_rate=self._hyper.dropout,
            frozen=self._recipe.train.freeze,
            rngs={"dropout": self._key},
            mutable=DenyList("params"),
        )
        self._key = jax.random.fold_in(self._key, 0)
        for loss in jax.tree.leaves([written.get(name) for name in LOSSES]):
            self.sown_loss += jnp.mean(loss)
            self._log("sown_loss", loss)
        outputs = _cast(outputs, jnp.float32)
        if outputs.votes is not None:  # each tower learns from the labels by a loss of its own
            labelled = batch._replace(weight=batch.weight * (batch.label >= 0) + 1e-30)
            self.sown_loss += self._supervised(outputs.votes, labelled)
        if track:
            self.variables = {name: written.get(name, x) for name, x in self.variables.items()}
        return outputs


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype) if jnp.issubdtype(x, jnp.floating) else x, tree)
