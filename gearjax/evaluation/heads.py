"""Heads, which turn a network's outputs into classes and calibrated probabilities."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import log_softmax, softmax
from threadpoolctl import threadpool_limits

from gearjax.config.plugins import Part
from gearjax.errors import InputError, blaming
from gearjax.evaluation import decisions
from gearjax.runtime import devices
from gearjax.training.ensemble import Inferred

Arrays = dict[str, np.ndarray]
_TEMPERATURES = np.geomspace(1 / 50, 50, 65)


class Tower(NamedTuple):
    """The outputs of one tower of one seed's network, for some windows."""

    features: np.ndarray  # (windows, features)
    logits: np.ndarray  # (windows, classes)


class Head(Protocol):
    """What `model.classifier` names: a class with `scores`, and any of these optional methods.

    - `fit(tower, labels)` learns from the training set, and returns the `state` for `scores`.
    - `decide(scores)` returns (windows,) class indices. By default the highest score wins.
    - `logits(scores)` returns (windows, classes) for calibration, if the scores are not logits.

    `scores` and `logits` get NumPy arrays, except under `Model.apply`, where they get JAX arrays.
    """

    def scores(self, state: Arrays, tower: Tower) -> np.ndarray:
        """(windows, classes), or what `decide` takes. Towers and seeds are averaged."""


@dataclass(frozen=True)
class Softmax:
    """The network's own last layer."""

    rule: str = "mean"  # the function in `decisions` that joins the towers' probabilities

    def scores(self, state: Arrays, tower: Tower) -> np.ndarray:
        xp = tower.logits.__array_namespace__()
        powers = xp.exp(tower.logits - tower.logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return scores.__array_namespace__().log(scores + 1e-12)


@dataclass(frozen=True)
class Classifier:
    """A head, fitted for several seeds. A seed's place is its index along the axis of seeds."""

    part: Part
    states: dict[int, list[Arrays]]  # by place, then by tower; empty if the head learns nothing

    @classmethod
    def fit(
        cls, part: Part, train: Inferred, labels: np.ndarray, places: Sequence[int]
    ) -> "Classifier":
        """Fits a head that `learns`, on the training set's outputs and its (windows,) labels."""
        head: Any = make(part)

        def fit_seed(place: int) -> list[Arrays]:
            return [_arrays(part, head.fit(tower, labels)) for tower in _towers(train, place)]

        with blaming(f"The head {part.name} failed", "Check its fit(tower, labels)."):
            # If all seeds gave the same outputs, one fit serves them all.
            if len(places) and np.array_equal(train.logits[1:], train.logits[:-1]):
                return cls(part, dict.fromkeys(places, fit_seed(places[0])))
            return cls(part, dict(zip(places, devices.in_threads(fit_seed, places), strict=True)))

    def scores(self, outputs: Inferred, places: Sequence[int]) -> list[np.ndarray]:
        """(windows, scores) for the seed at each place."""
        # Limiting BLAS's threads takes milliseconds, so it is done only for a head that learns.
        with threadpool_limits(1) if self.states else nullcontext():
            return devices.in_threads(partial(self.seed_scores, outputs), places)

    def seed_scores(self, outputs: Inferred, place: int) -> np.ndarray:
        """One seed's scores, joined over its towers. It takes JAX arrays too, if the head does."""
        head, towers = make(self.part), _towers(outputs, place)
        states = self.states.get(place) or [{} for _ in towers]
        fix = "Check its scores(state, tower). For model.apply, it must compute with jax.numpy."
        with blaming(f"The head {self.part.name} failed", fix):
            each = list(map(head.scores, states, towers))
            if len(each) == 1:
                return each[0]
            xp = outputs.logits.__array_namespace__()
            present = outputs.weights[place].sum(-1).T > 0  # type: ignore[index]
            return getattr(decisions, self._rule)(xp.stack(each), present[..., None])

    def weights(self, outputs: Inferred) -> np.ndarray | None:
        """Each sensor's share (seeds, windows, sensors) in the decision; None if unweighted."""
        if (weights := outputs.weights) is None:
            return None
        if self._rule == "dempster_shafer":
            weights = weights * (decisions.certainty(softmax(outputs.logits, -1)) + 1e-9)
        return weights.sum(-2) / weights.sum((-2, -1))[..., None]

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """Class indices (windows,) from (windows, scores)."""
        head = make(self.part)
        return head.decide(scores) if hasattr(head, "decide") else scores.argmax(-1)

    def logits(self, scores: np.ndarray, classes: int) -> np.ndarray:
        """Turns (windows, scores) into the (windows, classes) that a `temperature` then divides."""
        head = make(self.part)
        if hasattr(head, "logits"):
            return head.logits(scores)
        if hasattr(head, "decide"):
            return (head.decide(scores)[:, None] == np.arange(classes)).astype("f4")
        return scores

    @property
    def reads_features(self) -> bool:
        return not isinstance(make(self.part), Softmax)

    @property
    def _rule(self) -> str:
        head = make(self.part)
        return head.rule if isinstance(head, Softmax) else "mean"


class Validated(NamedTuple):
    """Each seed's scores on the validation set, from which a temperature is fitted.

    The scores are stored, and not the temperature, since that depends on which seeds are averaged.
    """

    scores: dict[int, np.ndarray]  # (windows, scores) by a seed's place; empty with no windows
    label: np.ndarray  # (windows,)


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The number that (windows, classes) logits are divided by to give the least cross-entropy.

    As in Platt's scaling, the targets allow for one unseen error. Otherwise a validation set
    without errors would drive the probabilities to 1.
    """
    count, classes = logits.shape
    doubt = 1 / (count + 2)
    targets = np.where(np.eye(classes)[labels], 1 - doubt, doubt / (classes - 1))
    logs = log_softmax(logits / _TEMPERATURES[:, None, None], -1)
    return float(_TEMPERATURES[np.einsum("twc,wc->t", logs, targets).argmax()])


def make(part: Part) -> Head:
    return part.instance("a head", "scores")


def learns(part: Part) -> bool:
    return hasattr(make(part), "fit")


def _towers(outputs: Inferred, place: int) -> list[Tower]:
    logits = outputs.logits[place].swapaxes(0, 1)
    features = [x[place] for x in outputs.features] or [x[:, :0] for x in logits]
    return list(map(Tower, features, logits))


def _arrays(part: Part, state: Arrays) -> Arrays:
    arrays = {str(name): np.asarray(value) for name, value in state.items()}
    if any(x.dtype == object for x in arrays.values()):
        raise InputError(
            f"The head {part.name} returns objects from fit, and a run pickles nothing. "
            "Return a dict of arrays."
        )
    return arrays
