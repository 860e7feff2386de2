"""Turns a head's scores into probabilities that are as often right as they say."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

_TEMPERATURES = np.geomspace(1 / 50, 50, 65)


class Validated(NamedTuple):
    """Kept for each seed, since the temperature depends on which seeds decide together."""

    scores: dict[int, np.ndarray]  # (windows, scores) by a seed's place; empty with no windows
    label: np.ndarray  # (windows,)


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """What to divide (windows, classes) by for the least cross-entropy.

    As in Platt's scaling, the targets allow for one unseen error, so that a validation set with
    none does not drive the probabilities to 1.
    """
    count, classes = logits.shape
    doubt = 1 / (count + 2)
    targets = np.where(np.eye(classes)[labels], 1 - doubt, doubt / (classes - 1))
    logs = log_softmax(logits / _TEMPERATURES[:, None, None], -1)
    return float(_TEMPERATURES[np.einsum("twc,wc->t", logs, targets).argmax()])
