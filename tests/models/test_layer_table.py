import flax.linen as nn
import jax
import pytest

from gearjax.models import LSTM, ConvStack, Network, ResNet, layer_table
from gearjax.models.network import Branch


class Own(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Conv(5, 3, 4)(x) * self.param("gain", nn.initializers.ones, (5,))


VIEWS = [jax.ShapeDtypeStruct((1, 2, 64, 1), "f4")]


def test_layers_have_their_shapes_with_the_channels_last():
    network = Network(3, (Branch(0, (0, 1), ConvStack((4, 6), batch_norm=True)),), temporal=LSTM(2))
    assert [tuple(x) for x in layer_table.trace(network, *VIEWS)] == [
        ("input", "", (2, 64, 1), 0),
        ("encoder_0/ConvPool_0", "ConvPool", (32, 4), 3 * 2 * 4 + 4 + 4),
        ("encoder_0/ConvPool_1", "ConvPool", (16, 6), 3 * 4 * 6 + 6 + 6),
        ("temporal_0", "LSTM", (2,), 4 * (6 * 2 + 2 * 2 + 2)),
        ("logits_0", "Dense", (3,), 2 * 3 + 3),
    ]


@pytest.mark.parametrize("encoder", [Own(), ResNet((4,), 1), None])
def test_every_parameter_is_in_one_layer(encoder):
    network = Network(3, (Branch(0, (0,), encoder), Branch(0, (1,), encoder)), hidden=4)
    variables = jax.eval_shape(network.init, jax.random.key(0), VIEWS)
    total = sum(x.size for x in jax.tree.leaves(variables["params"]))
    assert sum(x.parameters for x in layer_table.trace(network, *VIEWS)) == total
