"""An RBF SVC that scikit-learn fits and plain arrays store, so that nothing is pickled.

Prediction is in float64 on the host, and so does not depend on the device's matrix precision.
Only `Model.apply` runs it with JAX's arrays, in float32.
"""

import math
from dataclasses import dataclass

import jax
import numpy as np

from gearjax.evaluation.heads import Arrays, Tower


@dataclass(frozen=True)
class Svc:
    """A head: a one-against-one SVC on the network's features.

    The features are scaled to [0, 1] first, since the paper's C and gamma fail on unscaled ones.
    """

    c: float
    gamma: float | str

    def fit(self, tower: Tower, labels: np.ndarray) -> Arrays:
        from sklearn.svm import SVC

        low, span = tower.features.min(0), np.ptp(tower.features, axis=0)
        span = np.where(span > 0, span, 1)
        scaled = ((tower.features - low) / span).astype(np.float64)
        gamma = 1 / (scaled.shape[1] * (scaled.var() or 1)) if self.gamma == "scale" else self.gamma
        svc = SVC(C=self.c, gamma=gamma).fit(scaled, labels)

        # Unpack scikit-learn's coefficients into a column of weights for each pair of classes.
        owner = labels[svc.support_][:, None]
        first, second = np.triu_indices(len(svc.classes_), 1)
        dual = svc.dual_coef_.T
        weights = dual[:, second - 1] * (owner == first) + dual[:, first] * (owner == second)
        sign = -1 if len(svc.classes_) == 2 else 1  # scikit-learn flips it for two classes
        return dict(
            low=low,
            span=span,
            gamma=np.array(gamma, np.float64),
            vectors=svc.support_vectors_.astype(np.float32),
            weights=sign * weights,
            intercepts=sign * svc.intercept_,
        )

    def scores(self, state: Arrays, tower: Tower) -> np.ndarray:
        """(windows, pairs of classes); a positive margin is a vote for the pair's first class."""
        xp = tower.features.__array_namespace__()
        x = ((tower.features - state["low"]) / state["span"]).astype(float)
        vectors = state["vectors"].astype(float)
        lengths = (vectors**2).sum(1)
        sums = []
        with jax.default_matmul_precision("highest"):  # the distances are small differences
            for rows in np.split(x, range(256, len(x), 256)) if xp is np else [x]:
                distances = lengths + (rows**2).sum(1)[:, None] - 2 * rows @ vectors.T
                sums.append(xp.exp(-state["gamma"] * distances) @ state["weights"])
        return xp.concatenate(sums) + state["intercepts"]

    def decide(self, margins: np.ndarray) -> np.ndarray:
        """The class (windows,) that wins most of the pairs in (windows, pairs)."""
        classes = _classes(margins)
        first, second = np.eye(classes, dtype=np.float32)[np.array(np.triu_indices(classes, 1))]
        return ((margins > 0) @ first + (margins <= 0) @ second).argmax(-1)

    def logits(self, margins: np.ndarray) -> np.ndarray:
        """Each class's worst margin (windows, classes): positive if it wins all of its pairs."""
        classes = _classes(margins)
        upper = np.triu_indices(classes, 1)
        pair = np.zeros((classes, classes), int)
        pair[upper] = np.arange(margins.shape[-1])
        own, other = np.nonzero(~np.eye(classes, dtype=bool))
        signed = margins[:, (pair + pair.T)[own, other]] * np.sign(other - own)
        return signed.reshape(-1, classes, classes - 1).min(-1)


def _classes(margins: np.ndarray) -> int:
    return math.isqrt(2 * margins.shape[-1]) + 1  # there are classes (classes - 1) / 2 pairs
