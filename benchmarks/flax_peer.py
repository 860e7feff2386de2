"""The networks in plain Flax, with XLA's own convolution and pooling."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array, lax

from benchmarks.own_model import SmallResNet
from benchmarks.worker import Entry, Share, Task
from gearjax.models import InceptionTime, ResNet, Transformer


class Stack(nn.Module):
    blocks: tuple[tuple[int, int, int, int], ...]  # features, kernel, stride, pool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for layer, (features, *sizes) in enumerate(self.blocks):
            kernel, stride, pool = ((size,) * (x.ndim - 2) for size in sizes)
            x = nn.Conv(features, kernel, stride, name=f"ConvPool_{layer}")(x)
            x = nn.relu(nn.max_pool(x, pool, pool))
        return x


class GRU(nn.Module):
    """Inputs are projected ahead of the loop, which is unrolled on an accelerator."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.zeros, (48, x.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, (48,))
        recurrent = self.param("recurrent", nn.initializers.zeros, (48, 16))

        def step(state: Array, projected: Array) -> tuple[Array, Array]:
            carried = state @ recurrent.T
            update, reset = jnp.split(nn.sigmoid(projected[:, :32] + carried[:, :32]), 2, 1)
            candidate = jnp.tanh(projected[:, 32:] + reset * carried[:, 32:])
            state = update * state + (1 - update) * candidate
            return state, state

        inputs, unroll = x.swapaxes(0, 1) @ kernel.T + bias, jax.default_backend() != "cpu"
        return lax.scan(step, jnp.zeros((len(x), 16)), inputs, unroll=unroll)[1].swapaxes(0, 1)


class PcnnGru(nn.Module):
    @nn.compact
    def __call__(self, inputs: list[Array], train: bool) -> Array:
        blocks = (32, 64, 8, 4), (64, 5, 1, 2)
        branches = [Stack(blocks, name=f"encoder_{i}")(inputs[0][:, i]) for i in range(2)]
        x = GRU(name="temporal_0")(jnp.concatenate(branches, -1))
        x = nn.Dropout(0.4, deterministic=not train)(x.reshape(len(x), -1))
        return nn.Dense(4, name="logits_0")(nn.tanh(nn.Dense(32, name="hidden_0")(x)))


class Fusion(nn.Module):
    @nn.compact
    def __call__(self, inputs: list[Array], train: bool) -> Array:
        blocks = tuple((features, 3, 1, 2) for features in (6, 8, 12))
        branches = [Stack(blocks, name=f"encoder_{i}")(x[:, 0]) for i, x in enumerate(inputs)]
        x = jnp.concatenate([x.reshape(len(x), -1) for x in branches], 1)
        x = nn.Dropout(0.5, deterministic=not train)(x)
        return nn.Dense(4, name="logits_0")(nn.relu(nn.Dense(128, name="hidden_0")(x)))


class Backbone(nn.Module):
    """BatchNorm always uses the batch's statistics, and the running ones are not kept."""

    encoder: Callable[..., nn.Module]

    @nn.compact
    def __call__(self, inputs: list[Array], train: bool) -> Array:
        x = jnp.concatenate(jnp.unstack(inputs[0], axis=1), -1)
        return nn.Dense(4, name="logits_0")(self.encoder(name="encoder_0")(x, train=True))


NETWORKS = dict(
    pcnn_gru=PcnnGru(),
    fusion=Fusion(),
    own_1d=Backbone(SmallResNet),
    own_2d=Backbone(SmallResNet),
    resnet=Backbone(ResNet),
    inception_time=Backbone(InceptionTime),
    transformer=Backbone(Transformer),
)
_OPTIMISER = optax.adam(1e-3, eps=1e-7)


def loop(task: Task, share: Share) -> Entry:
    """A jitted step in a Python loop, with a thread a core: the best form on a CPU."""
    step, data = jax.jit(_stepper(task), donate_argnums=0), _data(task)
    states = [_start(task, seed) for seed in range(task["seeds"])]

    def epoch(state: Any) -> Any:
        for batch in _batches(task):
            state = step(state, batch, data)
        return jax.block_until_ready(state)

    def work() -> None:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            states[:] = pool.map(epoch, states)

    return _answer(task), work


def vmapped(task: Task, share: Share) -> Entry:
    """An epoch as one scan, with all seeds under `vmap`: the best form on an accelerator."""
    step, data = _stepper(task), _data(task)
    starts = [_start(task, seed) for seed in range(task["seeds"])]
    states = [jax.tree.map(lambda *each: jnp.stack(each), *starts)]

    def epoch(state: Any, batches: Array, data: Any) -> Any:
        return lax.scan(lambda state, batch: (step(state, batch, data), None), state, batches)[0]

    program = jax.jit(jax.vmap(epoch, (0, 0, None)))

    def work() -> None:
        batches = np.stack([_batches(task) for _ in starts])
        states[0] = jax.block_until_ready(program(states[0], batches, data))

    return _answer(task), work


def _stepper(task: Task) -> Callable:
    def loss(params: Any, key: Array, inputs: list[Array], labels: Array) -> Array:
        logits = _logits(task, params, inputs, key)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def step(state: Any, batch: Array, data: Any) -> Any:
        params, moments, key = state
        key, own = jax.random.split(key)
        gradients = jax.grad(loss)(params, own, *jax.tree.map(lambda x: x[batch], data))
        updates, moments = _OPTIMISER.update(gradients, moments)
        return optax.apply_updates(params, updates), moments, key

    return step


def _logits(task: Task, params: Any, inputs: list[Array], key: Array | None = None) -> Array:
    """With dropout if there is a key."""
    network, variables = NETWORKS[str(task["study"])], {"params": params}
    return network.apply(variables, inputs, key is not None, rngs=key, mutable="batch_stats")[0]


def _start(task: Task, seed: int) -> Any:
    params = jax.tree.map(jnp.array, _weights(task))
    return params, _OPTIMISER.init(params), jax.random.key(seed)


def _weights(task: Task) -> Any:
    return traverse_util.unflatten_dict({k: x for k, x in task.items() if "." in k}, sep=".")


def _data(task: Task) -> Any:
    return jax.device_put(([x for k, x in task.items() if k.startswith("input")], task["labels"]))


def _batches(task: Task) -> np.ndarray:
    """(steps, batch). The last, short batch is left out, which spares a second compilation."""
    count, size = len(task["labels"]), int(task["batch"])
    return np.random.permutation(count)[: count - count % size].reshape(-1, size).astype("i4")


def _answer(task: Task) -> np.ndarray:
    apply = jax.jit(functools.partial(_logits, task))
    with jax.default_matmul_precision("highest"):
        inputs = [x[:32] for x in _data(task)[0]]
        return np.asarray(apply(_weights(task), inputs))
