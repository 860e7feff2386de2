"""The rules by which towers vote at the decision level. Each takes NumPy or JAX arrays.

`scores` are (towers, windows, classes). `present` is (towers, windows, 1), and False where a
tower's sensors are silent, which leaves that tower out. The result is (windows, classes).
"""

import math

import numpy as np

_TINY = 1e-30
_MOST_CERTAIN = 0.99  # at 1, two certain towers that disagree would rule out every class


def mean(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The mean of the towers' scores. Unlike the other rules, it needs no probabilities."""
    return (scores * present).sum(0) / present.sum(0, dtype=scores.dtype)


def product(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Bayes' rule for independent sensors and equally likely classes."""
    xp = scores.__array_namespace__()
    logs = (xp.log(scores + _TINY) * present).sum(0)
    return _normalised(xp.exp(logs - logs.max(-1, keepdims=True)))


def dempster_shafer(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Dempster's rule of combination, in which an uncertain tower has less say.

    A tower spreads a share of its belief, its `certainty`, over the classes by its probabilities,
    and gives the rest to "any class". After combining, that rest is shared equally among classes.
    """
    committed = certainty(scores) * present
    ignorance = (1 - committed).prod(0)
    masses = (committed * scores + 1 - committed).prod(0) - ignorance
    return _normalised(masses + ignorance / scores.shape[-1])


def certainty(probabilities: np.ndarray) -> np.ndarray:
    """(..., 1) from (..., classes): 1 - entropy / the largest possible entropy, times 0.99."""
    xp = probabilities.__array_namespace__()
    entropy = -(probabilities * xp.log(probabilities + _TINY)).sum(-1, keepdims=True)
    return _MOST_CERTAIN * xp.maximum(1 - entropy / math.log(probabilities.shape[-1]), 0)


def _normalised(x: np.ndarray) -> np.ndarray:
    return x / x.sum(-1, keepdims=True)
