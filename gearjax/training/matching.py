"""Guesses each unlabelled recording's class, and then learns from both conditions.

One window is mostly noise, but a recording holds one state, and its mean is sharp. A new condition
moves all classes' means in much the same way, so their arrangement names them. Each group of alike
recordings counts once, whatever its size: nothing is assumed about the classes' shares.
A recording whose guess the evidence does not support gets no label, and is not learnt from.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from gearjax.training.methods import Both, Step, Supervised

_DAMPED = 32  # directions in which the windows of one state vary most
_APART = 0.1  # of the usual squared distance from a class to its nearest, for any two groups
_SPREAD = 0.25  # of the largest between classes, at most, for the farthest two groups
_STANDARD_ERRORS = 4
# These three were set on PHM09's repeat 1, with all, some or one of its classes at new speeds.
_CLEAR_LEAD = 0.25  # where 0 is halfway between two classes, and 1 is at the guessed one
_ALIKE_DIRECTIONS = 0.4  # a mean cosine
_ONE_STATE = 0.125  # of the usual squared distance from a class to its nearest
_FEWEST_ARRANGED = 4  # groups; the arrangement of fewer fits too many choices of classes


class Matching(Supervised):
    needs_target = True

    def guess(
        self,
        source: np.ndarray,
        labels: np.ndarray,
        target: np.ndarray,
        recordings: np.ndarray,
        one_condition: bool = False,
    ) -> np.ndarray:
        recordings = np.unique(recordings, return_inverse=True)[1]
        whiten = _whitener(np.vstack([_scatter(source, labels), _scatter(target, recordings)]))
        source, target = whiten(source), whiten(target)
        groups = _groups(source, labels, target, recordings)
        guesses = _match(_means(target, groups), _means(source, labels))[groups]
        supported = _supported(source, labels, target, recordings, guesses, one_condition)
        return np.where(supported, guesses, -1)

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, Array, Any]:
        assert step.target
        source, target = jnp.split(Both.of(step).outputs.logits, 2)
        loss = step.supervised(source, step.batch) + step.supervised(target, step.target)
        return loss / 2, source, state


def _whitener(scatter: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Damps the main directions of (windows, features), without a whole covariance matrix."""
    from sklearn.utils.extmath import randomized_svd

    _, values, directions = randomized_svd(scatter, _DAMPED, n_iter=2, random_state=0)
    floor = scatter.var(0).mean() or 1
    removed = 1 - np.sqrt(floor / (floor + values**2 / len(scatter)))
    return lambda x: x - (x @ directions.T * removed) @ directions


def _groups(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, recordings: np.ndarray
) -> np.ndarray:
    """(target windows,): the most groups of recordings, up to one a class, that all differ."""
    from sklearn.cluster import KMeans
    from sklearn.utils.extmath import randomized_svd

    classes, means = labels.max() + 1, _means(target, recordings)
    known = _distances(source, labels).clip(0)
    usual = np.median(known.min(1))
    # Otherwise the drift of one state would pass for several classes.
    spread = min(usual, _SPREAD * known[np.triu_indices(classes, 1)].max())
    margin = 0.0
    if len(means) > classes:  # a search among many recordings also finds chance differences
        first, second = np.array_split(_scatter(source, labels)[:: len(source) // 512 + 1], 2)
        margin = _STANDARD_ERRORS * 2 * np.sqrt(np.mean((first @ second.T) ** 2))

    axes, values, _ = randomized_svd(means - means.mean(0), 2 * classes, n_iter=2, random_state=0)
    for count in range(min(classes, len(np.unique(means, axis=0))), 1, -1):
        search = KMeans(count, n_init=4, random_state=0)
        groups = search.fit_predict(axes * values, sample_weight=np.bincount(recordings))[
            recordings
        ]
        sizes = np.bincount(groups)
        sure = _distances(target, groups) - margin * (1 / sizes + 1 / sizes[:, None])
        gaps = sure[np.triu_indices(count, 1)]
        if gaps.min() > _APART * usual and gaps.max() > spread:
            return groups
    return np.zeros(len(target), int)


def _match(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A class of its own for each of the (groups, features) means, after one shift of them all."""

    def settled(shift: np.ndarray) -> tuple[float, list[int]]:
        for _ in range(5):
            chosen = linear_sum_assignment(cdist(groups - shift, classes, "sqeuclidean"))[1]
            gaps = groups - classes[chosen]
            shift = gaps.sum(0) / (len(gaps) + 1)  # shrunk, so a lone group gets the nearest class
        return np.sum((gaps - shift) ** 2) + shift @ shift, chosen.tolist()

    starts = [np.zeros(groups.shape[1]), groups.mean(0) - classes.mean(0), *(groups[0] - classes)]
    return np.array(min(map(settled, starts))[1])


def _supported(
    source: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    recordings: np.ndarray,
    guesses: np.ndarray,
    one_condition: bool,
) -> np.ndarray:
    """Marks the target windows whose recording's guess can be trusted, for one of two reasons.

    Either the recording lies clearly nearest to its class, after the shift that the other groups
    show. Or every class has one tight group, and those are arranged as the classes are. An odd
    group is then left out, since it may be another class at another condition. If all are known to
    share one condition, it is kept, and one class may lack a group.
    """
    from sklearn.preprocessing import normalize

    used, groups = np.unique(guesses, return_inverse=True)
    classes, centres, means = (
        _means(source, labels),
        _means(target, groups),
        _means(target, recordings),
    )
    group = groups[np.unique(recordings, return_index=True)[1]]  # of each recording
    own, rows = used[group], np.arange(len(means))

    gaps = centres - classes[used]
    shifts = (gaps.sum(0) - gaps) / len(gaps)
    distances = cdist(means - shifts[group], classes, "sqeuclidean")
    apart = cdist(classes, classes, "sqeuclidean")
    leads = (distances - distances[rows, own, None]) / np.maximum(apart[own], 1e-12)
    leads[rows, own] = np.inf
    supported = leads.min(1) > _CLEAR_LEAD

    lacks_one = len(used) == len(classes) - 1 >= _FEWEST_ARRANGED
    if len(used) == len(classes) or (one_condition and lacks_one):
        noise = np.sum(_scatter(source, labels).var(0)) / np.bincount(recordings)
        spread = np.median(np.sum((means - centres[group]) ** 2, 1) - noise)
        ours, theirs = (
            normalize((x[:, None] - x).reshape(len(x) ** 2, -1)) for x in (centres, classes[used])
        )
        cosines = np.sum(ours * theirs, 1).reshape(len(used), -1).sum(1) / (len(used) - 1)
        if spread < _ONE_STATE * np.median(np.sort(apart)[:, 1]):
            supported |= cosines[group] > max(_ALIKE_DIRECTIONS, 0.8 * np.median(cosines))
            supported |= one_condition and np.median(cosines) > 0.75 * _ALIKE_DIRECTIONS
    return supported[recordings]


def _distances(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Squared, between the groups' means, and infinite from a group to itself.

    Each is the product of the gaps that two halves of the windows show, so noise adds nothing.
    """
    members = _members(x, groups)
    first = np.stack([own[: (len(own) + 1) // 2].mean(0) for own in members])
    second = np.stack([own[len(own) // 2 :].mean(0) for own in members])
    products = first @ second.T
    distances = np.diag(products) + np.diag(products)[:, None] - products - products.T
    np.fill_diagonal(distances, np.inf)
    return distances


def _members(x: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    return [x[groups == group] for group in range(groups.max() + 1)]


def _means(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.stack([own.mean(0) for own in _members(x, groups)])


def _scatter(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return x - _means(x, groups)[groups]
