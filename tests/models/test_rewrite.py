"""A module inside the network gives what it gives in plain Flax, without XLA's slow operations."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from gearjax.models import InceptionTime, ResNet, Transformer, tiles
from gearjax.models.rewrite import call_fast
from gearjax.runtime import devices

QUICKLY = {"xla_backend_optimization_level": 0}


class Layer(nn.Module):
    function: Callable

    @nn.compact
    def __call__(self, x, train):
        return self.function(x)


class Host(nn.Module):
    module: nn.Module
    fast: bool

    @nn.compact
    def __call__(self, x):
        module = self.module.copy(name="encoder")
        return call_fast(module, x, True) if self.fast else module(x, train=True)


def compare(module, x, tolerance=1e-5):
    """Values, updated collections and gradients, each against its largest entry."""
    random, key = np.random.default_rng(0), jax.random.key(0)
    shapes = jax.eval_shape(Host(module, False).init, key, x)
    variables = jax.tree.map(lambda x: random.normal(size=x.shape).astype(x.dtype) / 2, shapes)

    def results(fast, variables, x):
        def apply(variables, x):
            host = Host(module, fast)
            return host.apply(variables, x, rngs={"dropout": key}, mutable="batch_stats")

        y, pullback, updated = jax.vjp(apply, variables, x, has_aux=True)
        return y, updated, pullback(np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype))

    def both(*arguments):
        return [results(fast, *arguments) for fast in (True, False)]

    def close(ours, theirs):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = np.asarray(ours, "f4"), np.asarray(theirs, "f4")
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())

    jax.tree.map(close, *jax.jit(both, compiler_options=QUICKLY)(variables, x))
    program = str(jax.make_jaxpr(lambda: results(True, variables, x))())
    assert not any(slow in program for slow in ("conv_general", "reduce_window", "select_and"))


def conv(*arguments, kind=nn.Conv, **options):
    return Layer(lambda x: kind(*arguments, **options)(x))


@pytest.mark.parametrize(
    ("shape", "module"),
    [
        ((201, 1), conv(4, 64, 16)),
        ((37, 3), conv(4, 1, 2, "VALID")),
        ((37, 3), conv(4, 4, padding="CIRCULAR")),
        ((37, 3), conv(4, 3, padding="CAUSAL", kernel_dilation=8)),
        ((37, 3), conv(4, 3, 2, [(5, -2)], kernel_dilation=3)),
        ((37, 6), conv(4, 5, 3, feature_group_count=2)),
        ((37, 3), conv(6, 7, padding="REFLECT", feature_group_count=3)),
        ((37, 3), conv(3, 3, 2, feature_group_count=3)),
        ((37, 3), conv(3, 15, feature_group_count=3)),
        ((9, 3), conv(4, (4,), (2,), kind=nn.ConvTranspose)),
        ((13, 10, 2), conv(4, (5, 2), (2, 3), [(0, 3), (1, 0)])),
        ((13, 10, 4), conv(4, (3, 3), kernel_dilation=(2, 3), feature_group_count=4)),
        ((5, 6, 7, 2), conv(3, (3, 1, 2))),
        ((2, 9, 8), Layer(lambda x: lax.conv(x, x[:, :, :3, :2], (1, 2), "SAME"))),
    ],
)
def test_convolutions(random, shape, module):
    compare(module, random.normal(size=(3, *shape)).astype("f4"))


@pytest.mark.parametrize(
    ("shape", "taps", "on_cpu", "spans"),
    [
        ((301, 128), (3,), True, [6]),
        ((301, 32), (40,), True, [96]),
        ((22, 21, 64), (3, 3), True, [6, 6]),
        ((301, 128), (3,), False, None),
    ],
)
def test_large_convolutions_are_interpolated_on_a_cpu(
    random, monkeypatch, shape, taps, on_cpu, spans
):
    used, interpolated = [None], tiles._interpolated

    def spy(x, kernel, axes, product):
        used.append([axis.span for axis in axes])
        return interpolated(x, kernel, axes, product)

    monkeypatch.setattr(tiles, "_interpolated", spy)
    monkeypatch.setattr(devices, "on_cpu", lambda: on_cpu)
    compare(conv(shape[-1], taps, use_bias=False), random.normal(size=(16, *shape)).astype("f4"))
    assert used[-1] == spans


def test_exact_zeros_stay_zero_and_open_no_relu(random):
    layers = Layer(lambda x: nn.relu(nn.Conv(32, 31, use_bias=False)(x)))
    x = random.normal(size=(16, 301, 32)) * (np.arange(301) < 150)[:, None]
    compare(layers, x.astype("f4"), 1e-4)


@pytest.mark.parametrize(
    ("shape", "pool"),
    [
        ((17, 2), lambda x: nn.max_pool(x, (3,), (2,), "SAME")),
        ((17, 2), lambda x: nn.max_pool(x, (2,), (5,))),
        ((9, 8, 2), lambda x: nn.max_pool(x, (3, 2), (1, 2), [(1, 1), (0, 1)])),
        ((9, 8, 2), lambda x: nn.avg_pool(x, (3, 3), (2, 1), "SAME", count_include_pad=False)),
    ],
)
def test_pooling_with_ties(random, shape, pool):
    compare(Layer(pool), random.integers(-3, 0, (3, *shape)).astype("f4"))


def test_max_pooling_keeps_a_nan():
    x = np.array([[0, np.nan, np.nan, 0, 1, 2]], "f4")[..., None]
    y = Host(Layer(lambda x: nn.max_pool(x, (2,), (2,))), True).apply({}, x)
    np.testing.assert_array_equal(y.ravel(), [np.nan, np.nan, 2])


class Mixed(nn.Module):
    """State, random numbers, and convolutions inside other transforms."""

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train)(nn.remat(nn.Conv)(2, 3, use_bias=False)(x))
        x = nn.Dropout(0.5, deterministic=not train)(nn.relu(x))
        x = nn.RNN(nn.ConvLSTMCell(2, (3,)))(x.reshape(len(x), 2, -1, 2))[:, -1]
        return lax.cond(
            x.sum() < 1e9, jax.jit(lambda x: nn.max_pool(x, (2,), None, "SAME")), abs, x
        )


def test_state_random_numbers_and_nested_programs(random):
    compare(Mixed(), random.normal(size=(3, 12, 2)).astype("f4"), 1e-4)


def test_seeds_under_vmap_equal_seeds_alone(random):
    host = Host(Layer(lambda x: nn.max_pool(nn.Conv(4, 5, 2)(x), (3,), (2,))), True)
    x = random.normal(size=(2, 3, 32, 1)).astype("f4")
    shapes = jax.eval_shape(host.init, jax.random.key(0), x[0])
    variables = jax.tree.map(lambda x: random.normal(size=(2, *x.shape)).astype("f4"), shapes)

    def loss(variables, x):
        return jnp.sin(host.apply(variables, x)).sum()

    def both(*arguments):
        gradient = jax.grad(loss)
        return jax.vmap(gradient)(*arguments), lax.map(lambda each: gradient(*each), arguments)

    together, alone = jax.jit(both, compiler_options=QUICKLY)(variables, x)
    jax.tree.map(lambda *each: np.testing.assert_allclose(*each, 1e-4, 1e-4), together, alone)


def test_dense_layers(random):
    layers = Layer(lambda x: nn.DenseGeneral(9, (-2, -1))(nn.DenseGeneral((2, 3))(x)))
    compare(layers, random.normal(size=(3, 5, 7)).astype("f4"))


@pytest.mark.parametrize(
    ("backbone", "parameters", "shape"),
    [
        (ResNet, 3_843_904, (8, 512)),
        (InceptionTime, 404_736, (256, 128)),
        (Transformer, 102_656, (16, 64)),
    ],
)
def test_backbones_have_their_size_and_can_keep_time(backbone, parameters, shape):
    def start(x):
        return backbone(global_pool=False).init_with_output(jax.random.key(0), x, False)

    y, variables = jax.eval_shape(start, jnp.zeros((2, 256, 1)))
    assert y.shape == (2, *shape)
    assert sum(x.size for x in jax.tree.leaves(variables["params"])) == parameters


def test_bfloat16(random):
    def layers(x):
        x = nn.Conv(4, 5, 2, use_bias=False, param_dtype=jnp.bfloat16)(nn.max_pool(x, (2,), (2,)))
        return nn.avg_pool(x, (2,), (2,))

    compare(Layer(layers), random.normal(size=(3, 40, 3)).astype(jnp.bfloat16), 0.03)
