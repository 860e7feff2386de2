import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy.special import expit

from gearjax.models import GRU, ConvStack
from gearjax.models.network import dropout
from gearjax.runtime import devices


def random_like(tree, random):
    return jax.tree.map(lambda x: random.normal(size=x.shape).astype("f4") / 2, tree)


def plain_block(params, x, stride, pool, batch_norm):
    axes = x.ndim - 2
    space = "HW"[:axes]
    layout = (f"N{space}C", f"{space}IO", f"N{space}C")
    x = lax.conv_general_dilated(
        x, params["kernel"], (stride,) * axes, "SAME", dimension_numbers=layout
    )
    if batch_norm:
        over = tuple(range(axes + 1))
        x = (x - x.mean(over)) / jnp.sqrt(x.var(over) + 1e-5) * params["BatchNorm_0"]["scale"]
    return nn.max_pool(nn.relu(x + params["bias"]), (pool,) * axes, (pool,) * axes)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "pool", "batch_norm"),
    [
        ((2048, 1), 64, 8, 4, False),
        ((64, 32), 5, 1, 2, False),
        ((1001, 2), 64, 16, 2, False),
        ((37, 3), 4, 1, 3, False),
        ((40, 3), 2, 5, 1, False),
        ((64, 3), 3, 1, 2, True),
        ((16, 16, 6), 3, 1, 2, False),
        ((13, 10, 2), 5, 2, 2, False),
    ],
)
def test_convolution_matches_lax_in_value_and_gradient(
    random, shape, kernel, stride, pool, batch_norm
):
    stack = ConvStack((5,), kernel, stride, pool, batch_norm)
    x = random.normal(size=(3, *shape)).astype("f4")
    variables = random_like(jax.eval_shape(lambda: stack.init(jax.random.key(0), x, True)), random)

    def fast(params, x):
        return stack.apply(variables | {"params": params}, x, True, mutable="batch_stats")[0]

    def plain(params, x):
        return plain_block(params["ConvPool_0"], x, stride, pool, batch_norm)

    def value_and_gradients(function):
        y, pullback = jax.vjp(function, variables["params"], x)
        return y, pullback(jnp.cos(jnp.arange(y.size)).reshape(y.shape))

    ours, theirs = jax.jit(lambda: [value_and_gradients(f) for f in (fast, plain)])()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), ours, theirs)


def test_gru_follows_equations_5_to_8(random):
    x = random.normal(size=(3, 7, 5)).astype("f4")
    variables = random_like(
        jax.eval_shape(lambda: GRU(4).init(jax.random.key(0), x, False)), random
    )
    (wz, wr, wh), (uz, ur, uh), (bz, br, bh) = (
        np.split(variables["params"][name], 3) for name in ("kernel", "recurrent", "bias")
    )
    h, states = np.zeros((3, 4)), []
    for xt in x.swapaxes(0, 1):
        z = expit(xt @ wz.T + h @ uz.T + bz)
        r = expit(xt @ wr.T + h @ ur.T + br)
        h = z * h + (1 - z) * np.tanh(xt @ wh.T + bh + r * (h @ uh.T))
        states.append(h)
    np.testing.assert_allclose(GRU(4).apply(variables, x, False), np.stack(states, 1), atol=1e-5)


@pytest.mark.parametrize(("features", "on_cpu"), [(4, True), (4, False), (40, True)])
def test_gru_gradients_match_autodiff_of_a_plain_loop(random, monkeypatch, features, on_cpu):
    monkeypatch.setattr(devices, "on_cpu", lambda: on_cpu)
    gru, x = GRU(features), random.normal(size=(3, 5, 2)).astype("f4")
    variables = random_like(jax.eval_shape(lambda: gru.init(jax.random.key(0), x, False)), random)

    def plain(variables, x, train):
        params = variables["params"]

        def step(h, xt):
            zx, rx, cx = jnp.split(xt @ params["kernel"].T + params["bias"], 3, 1)
            zh, rh, ch = jnp.split(h @ params["recurrent"].T, 3, 1)
            z = nn.sigmoid(zx + zh)
            h = z * h + (1 - z) * jnp.tanh(cx + nn.sigmoid(rx + rh) * ch)
            return h, h

        return lax.scan(step, jnp.zeros((3, features)), x.swapaxes(0, 1))[1].swapaxes(0, 1)

    def gradients(apply):
        return jax.grad(lambda *each: jnp.sin(apply(*each, False)).sum(), (0, 1))(variables, x)

    ours, theirs = jax.jit(lambda: [gradients(f) for f in (gru.apply, plain)])()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), ours, theirs)


@pytest.mark.parametrize("rate", [0.5, 0.4])
def test_dropout_drops_its_rate_independently_and_keeps_the_mean(rate):
    y = np.asarray(dropout(jax.random.key(0), jnp.ones((2000, 70)), rate))
    assert np.mean(y == 0) == pytest.approx(rate, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.02)
    assert np.abs(np.corrcoef(y.T) - np.eye(70)).max() < 0.12
