"""How far a recording is from all that a model was trained on. It does not depend on the network.

A *state* is one class at one condition, or one long recording of it. A recording's mean spectral
shape is compared with each state's, by the Mahalanobis distance, for each sensor apart. Its limit
is a radius, for what differs between recordings of one state, plus the scatter of a mean of so few
windows. Distances are squared, and in units of one window's scatter.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gearjax.evaluation import profiles
from gearjax.evaluation.profiles import Profile

_LEAST_QUARTER = 4  # windows
_SWAP_GAIN = 2  # how much better two sensors must fit in each other's place


class Finding(NamedTuple):
    """Scores are 1 at their thresholds. Those after `state` are against that state."""

    novelty: float
    state: int  # the nearest by spectral shape
    shape: float
    level: float
    silence: float
    swap: float
    swapped: tuple[int, int]  # the sensors that `swap` is about
    shape_db: np.ndarray  # (sensors, bins) above the state's; 0 where not compared
    level_db: np.ndarray  # (sensors,) above or below the state's range


class Reference(NamedTuple):
    """What training and validation data were like."""

    label: np.ndarray  # (states,)
    windows: np.ndarray  # (states,): how many it has
    shape: np.ndarray  # (sensors, states, bins) in dB
    level: np.ndarray  # (sensors, states) in dB
    radius: np.ndarray  # (sensors,)
    whitening: np.ndarray  # (sensors, bins, compared); triangular, so top bins can be left off
    scatter: np.ndarray  # (sensors,): the distance that few single windows pass
    shape_spread: np.ndarray  # (sensors, bins): one window's deviation in dB
    level_spread: np.ndarray  # (sensors,): the same
    level_range: np.ndarray  # (2, sensors, states): of its class at its condition
    level_margin: float  # dB
    lull: np.ndarray  # (sensors,): the quietest recording's usual one

    def of(self, sensors: np.ndarray) -> "Reference":
        """For some of the sensors, chosen by a (sensors,) mask."""
        if sensors.all():
            return self
        common = ("label", "windows", "level_range", "level_margin")
        own = {name: x[sensors] for name, x in self._asdict().items() if name not in common}
        return self._replace(level_range=self.level_range[:, sensors], **own)

    def audible(self, lulls: np.ndarray) -> np.ndarray:
        """(windows,) from (windows, sensors): False where a sensor falls silent for a frame."""
        return profiles.silence(lulls, self.lull) <= 1

    def judge(self, profile: Profile, whole_band: bool = True) -> Finding:
        """Compares a recording's disjoint windows with every state. Silent ones are left out.

        Without `whole_band` the top of the band is ignored, where a resampler leaves its mark.
        """
        whitening = self.whitening
        if not whole_band:
            whitening = whitening[..., : profiles.alias_free(whitening.shape[1])]
        profile = profile.heard(self.lull)
        compare = partial(self._compare, whitening, self.shape @ whitening)
        whole = compare(profile)
        if len(profile.level) < 4 * _LEAST_QUARTER:
            return whole

        # A mean hides a change of state. One odd quarter may be a knock, or the change itself.
        quarters = np.array_split(np.arange(len(profile.level)), 4)
        parts = [compare(profile.of(x)) for x in quarters]
        *others, second, _ = sorted(parts, key=lambda x: x.novelty)
        is_partly_novel = second.novelty > max(1, whole.novelty)
        has_moved = any(x.state != second.state for x in others)
        is_between_states = has_moved and whole.novelty > max(1, 2 * second.novelty)
        return second if is_partly_novel or is_between_states else whole

    def _compare(self, whitening: np.ndarray, white: np.ndarray, profile: Profile) -> Finding:
        """`white` is the states' shapes, whitened."""
        count, compared, mean = len(profile.level), white.shape[-1], profile.shape.mean(0)
        # (the model's sensors, the recording's sensors, states)
        distances = between(mean @ whitening, white)
        chance = by_chance(self.scatter, compared, count, self.windows)
        own = np.einsum("iig->ig", distances)
        shape = own.sum(0) / (self.radius[:, None] + chance).sum(0)

        loudness = profile.level.mean(0)[:, None]
        level_db = loudness - loudness.clip(*self.level_range)
        margin = self.level_margin + 3 * self.level_spread[:, None] / np.sqrt(count)
        level = (np.abs(level_db) / margin).max(0)

        swap, swapped = _swap(distances, chance)
        state = int(shape.argmin())
        shape_db = mean - self.shape[:, state]
        shape_db[:, compared:] = 0
        silence = profiles.silence(profile.lull, self.lull).min()
        silent = float(silence) if silence > 1 else 0.0
        return Finding(
            max(float(np.maximum(shape, level).min()), silent, swap),
            state,
            float(shape[state]),
            float(level[state]),
            silent,
            swap,
            swapped,
            shape_db,
            level_db[:, state],
        )


def by_chance(scatter: np.ndarray, bins: int, count: int, counts: np.ndarray) -> np.ndarray:
    """(sensors, states): how far a mean of `count` windows may lie from a state's by chance.

    Neighbouring bins are correlated, so about half of them count. An odd window, which makes
    `scatter` larger than a Gaussian's, weighs less the more there are.
    """
    gaussian = 1 + 3 * np.sqrt(4 / bins)
    odd = (scatter[:, None] - gaussian).clip(0)
    return gaussian * (1 / count + 1 / counts) + odd / count**2


def between(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Mean squared differences (sensors, n, m) of (sensors, n, bins) and (sensors, m, bins)."""
    squares = (one**2).sum(-1)[..., None] + (other**2).sum(-1)[:, None]
    return (squares - 2 * one @ other.mT).clip(0) / one.shape[-1]


def _swap(distances: np.ndarray, chance: np.ndarray) -> tuple[float, tuple[int, int]]:
    """How much better the likeliest two sensors fit in each other's place, and which they are."""
    own = np.einsum("iig->ig", distances)
    as_given = (own[:, None] + own).min(-1)
    exchanged = (distances + distances.swapaxes(0, 1) + chance[:, None] + chance).min(-1)
    scores = np.triu(as_given / exchanged / _SWAP_GAIN, 1)
    first, second = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores.max()), (int(first), int(second))
