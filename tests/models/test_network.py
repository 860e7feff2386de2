import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gearjax
from gearjax.config import dotted
from gearjax.inputs.preprocess import Preprocess
from gearjax.models import build, layer_table
from gearjax.models.network import Branch
from gearjax.training import step


def built(study, sensors, **changes):
    settings = dotted.changed(dotted.checked(gearjax.load_config(study)), changes)
    steps = Preprocess.of(settings, [f"s{i}" for i in range(sensors)])
    return build.network(settings, [f"s{i}" for i in range(sensors)], 4), steps.shapes()


def parameters(network, views):
    return sum(layer.parameters for layer in layer_table.trace(network, *views))


def stage_widths(network, views):
    outputs = jax.eval_shape(network.init_with_output, jax.random.key(0), views)[0]
    return {name: x.shape[1] for name, x in outputs.stages.items()}


def test_pcnn_gru_has_the_papers_shapes():
    model = built("pcnn_gru", 2)
    assert stage_widths(*model) == {
        "input": 2 * 2048,
        "encoder": 32 * 128,
        "temporal layer": 32 * 16,
        "dense layer": 32,
    }
    assert parameters(*model) == 48276
    assert stage_widths(*built("pcnn_gru", 5))["encoder"] == 32 * 5 * 64


def test_the_fusion_cnn_has_the_papers_shapes():
    model = built("fusion", 1)
    assert stage_widths(*model) == {"input": 1024 + 64 * 64, "encoder": 2304, "dense layer": 128}
    assert parameters(*model) == 297408


@pytest.mark.parametrize(
    ("level", "encoders", "towers"), [("data", 1, 1), ("feature", 3, 1), ("decision", 3, 3)]
)
def test_the_fusion_level_is_where_branches_meet(level, encoders, towers):
    network, views = built("pcnn_gru", 3, **{"model.fusion_level": level})
    names = jax.eval_shape(network.init, jax.random.key(0), views)["params"]
    counts = [
        sum(name.startswith(kind) for name in names) for kind in ("encoder", "temporal", "logits")
    ]
    assert counts == [encoders, towers, towers]


def test_decision_level_towers_learn_apart(random):
    network = gearjax.models.Network(4, (Branch(0, (0,)), Branch(0, (1,), tower=1)), hidden=3)
    x = random.normal(size=(8, 2, 16, 1)).astype("f4")
    variables = network.init(jax.random.key(0), [x])

    @jax.jit
    @jax.grad
    def gradient(variables, x):
        return step.losses("", network.apply(variables, [x]).logits, jnp.arange(8) % 4, 0).sum()

    before, after = (
        gradient(variables, x * np.reshape(gains, (2, 1, 1)))["params"]
        for gains in ([1, 1], [1, 5])
    )
    np.testing.assert_array_equal(before["hidden_0"]["kernel"], after["hidden_0"]["kernel"])
    assert not np.allclose(before["hidden_1"]["kernel"], after["hidden_1"]["kernel"])
