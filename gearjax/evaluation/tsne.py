"""Exact t-SNE (van der Maaten and Hinton, 2008), for the few hundred points of a figure.

At this size, dense float32 arrays are over ten times as fast as scikit-learn's tree.
"""

import numpy as np

_PERPLEXITY = 30
_STEPS, _EARLY_STEPS = 400, 100
_EXAGGERATION = 12  # of the attraction in the early steps, which lets clusters form first
_LEARNING_RATE = 50


def embed(values: np.ndarray) -> np.ndarray:
    """Maps (points, values) to (points, 2). The same values always give the same map."""
    count = len(values)
    centred = values - values.mean(0)
    affinities = _affinities(_squared_distances(centred / (np.abs(centred).max() or 1)))
    places = 1e-4 * np.random.default_rng(0).standard_normal((count, 2), "f4")
    velocity, gains = np.zeros_like(places), np.ones_like(places)
    for step in range(_STEPS):
        is_early = step < _EARLY_STEPS
        nearness = 1 / (1 + _squared_distances(places))
        np.fill_diagonal(nearness, 0)
        wanted = _EXAGGERATION * affinities if is_early else affinities
        pull = (wanted - nearness / nearness.sum()) * nearness
        gradient = 4 * (pull.sum(1, keepdims=True) * places - pull @ places)
        # A coordinate speeds up while it keeps moving downhill, as in the authors' code.
        gains = np.where(gradient * velocity < 0, gains + 0.2, 0.8 * gains).clip(0.01)
        velocity = (0.5 if is_early else 0.8) * velocity - _LEARNING_RATE * gains * gradient
        places += velocity
    return places


def _squared_distances(x: np.ndarray) -> np.ndarray:
    lengths = np.vecdot(x, x)
    return np.maximum(lengths + lengths[:, None] - x @ (2 * x.T), 0)


def _affinities(distances: np.ndarray) -> np.ndarray:
    """Joint probabilities (points, points). Bisection gives each point's Gaussian its width."""
    count = len(distances)
    others = distances[~np.eye(count, dtype=bool)].reshape(count, -1)
    others = others - others.min(1, keepdims=True)
    others /= np.maximum(others.mean(1, keepdims=True), 1e-20)
    entropy = np.log(min(_PERPLEXITY, (count - 1) / 3))
    log_precision = np.zeros((count, 1), "f4")
    for halving in range(16):
        energies = others * np.exp(log_precision)
        weights = np.exp(-np.minimum(energies, 40))  # smaller numbers would only slow it down
        total = weights.sum(1, keepdims=True)
        found = np.log(total) + np.vecdot(weights, energies)[:, None] / total
        log_precision += np.sign(found - entropy) * 10 / 2**halving
    conditional = np.zeros((count, count), "f4")
    conditional[~np.eye(count, dtype=bool)] = (weights / total).ravel()
    return (conditional + conditional.T) / (2 * count)
