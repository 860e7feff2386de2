"""CDAN (Long et al., 2018): DANN, with a critic that also sees which class is predicted."""

import jax
from jax import Array, lax

from gearjax.training.adaptation.dann import Dann


class Cdan(Dann):
    def shown(self, features: Array, logits: Array) -> Array:
        probabilities = lax.stop_gradient(jax.nn.softmax(logits))
        return (probabilities[:, :, None] * features[:, None]).reshape(len(features), -1)
