"""How towers meet at the decision level. Each rule takes NumPy's or JAX's arrays.

`scores` are (towers, windows, classes), and `present` is (towers, windows, 1): False where the
tower's sensor is silent, which leaves it out. The result is (windows, classes).
"""

import math

import numpy as np

_TINY = 1e-30
_MOST_CERTAIN = 0.99  # or two sure towers that disagree would leave no class at all


def mean(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Also for scores that are not probabilities."""
    return (scores * present).sum(0) / present.sum(0, dtype=scores.dtype)


def product(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Bayes' rule for independent sensors and equally likely classes."""
    xp = scores.__array_namespace__()
    logs = (xp.log(scores + _TINY) * present).sum(0)
    return _normalised(xp.exp(logs - logs.max(-1, keepdims=True)))


def dempster_shafer(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each tower commits its certainty to its probabilities, and the rest to "any class".

    Dempster's rule joins those masses, and what stays uncommitted is shared among the classes.
    """
    committed = certainty(scores) * present
    ignorance = (1 - committed).prod(0)
    masses = (committed * scores + 1 - committed).prod(0) - ignorance
    return _normalised(masses + ignorance / scores.shape[-1])


def certainty(probabilities: np.ndarray) -> np.ndarray:
    """(..., 1) from (..., classes): one less the entropy, as a share of the most that it can be."""
    xp = probabilities.__array_namespace__()
    entropy = -(probabilities * xp.log(probabilities + _TINY)).sum(-1, keepdims=True)
    return _MOST_CERTAIN * xp.maximum(1 - entropy / math.log(probabilities.shape[-1]), 0)


def _normalised(x: np.ndarray) -> np.ndarray:
    return x / x.sum(-1, keepdims=True)
