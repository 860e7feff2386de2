"""How far a recording is from all that a model was trained on. It does not depend on the network.

A *state* is one class at one condition, or one long recording of it. A recording's mean spectral
shape is compared with each state's, by the Mahalanobis distance, for each sensor apart. Its limit
is a radius, for what differs between recordings of one state, plus the scatter of a mean of so few
windows. Distances are squared, and in units of one window's scatter.

A mean hides what lasts only a while. So every stretch of the recording must also fit the class
that the whole is given, and no single impact may stand out further than any did in training.

A recording that fails is tried once more, against the states as ordinary `drift` would change them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearjax.evaluation import drift, profiles
from gearjax.evaluation.profiles import Profile

_SHORTEST_PIECE = 2  # windows
_IMPACT_MARGIN_DB = 6
_LEAST_RADIUS_IN_NOISE = 0.5  # as a share of the clean one
_SWAP_GAIN = 2  # how much better two sensors must fit in each other's place


class Finding(NamedTuple):
    """Scores are 1 at their thresholds. Those after `shape` are against `state`."""

    novelty: float
    state: int  # the nearest by spectral shape; if none fits, that of the class in question
    shape: float  # against the nearest of all
    level: float
    silence: float
    swap: float
    swapped: tuple[int, int]  # the sensors that `swap` is about
    shape_db: np.ndarray  # (sensors, bins) above the state's; 0 where not compared
    level_db: np.ndarray  # (sensors,) above or below the state's range
    stretch: range | None = None  # the windows that all this is about, if not the whole recording
    impact_db: np.ndarray | None = None  # (sensors,): the crest, if an impact is what stands out


class Reference(NamedTuple):
    """What training and validation data were like."""

    label: np.ndarray  # (states,)
    windows: np.ndarray  # (states,): how many it has
    shape: np.ndarray  # (sensors, states, bins) in dB
    level: np.ndarray  # (sensors, states) in dB
    radius: np.ndarray  # (sensors,), or (sensors, states) once it has drifted
    whitening: np.ndarray  # (sensors, bins, compared); triangular, so top bins can be left off
    scatter: np.ndarray  # (sensors,): the distance that few single windows pass
    shape_spread: np.ndarray  # (sensors, bins): one window's deviation in dB
    level_spread: np.ndarray  # (sensors,): the same
    level_range: np.ndarray  # (2, sensors, states): of its class at its condition
    level_margin: float  # dB
    lull: np.ndarray  # (sensors,): the typical level of a window's quietest frame, at its lowest
    crest: np.ndarray | None = None  # (sensors, states): the highest of the state's class, in dB
    condition: np.ndarray | None = None  # (states,): their names
    speeds: np.ndarray | None = None  # (2, states): the lowest and highest in Hz; NaN if not known
    machines: np.ndarray | None = None  # the names of those that were trained on

    def of(self, sensors: np.ndarray) -> "Reference":
        """For some of the sensors, chosen by a (sensors,) mask."""
        if sensors.all():
            return self
        common = "label windows level_range level_margin condition speeds machines".split()
        given = {name: x for name, x in self._asdict().items() if x is not None}
        own = {name: x[sensors] for name, x in given.items() if name not in common}
        return self._replace(level_range=self.level_range[:, sensors], **own)

    def audible(self, lulls: np.ndarray) -> np.ndarray:
        """(windows,) from (windows, sensors): False where a sensor falls silent for a frame."""
        return profiles.silence(lulls, self.lull) <= 1

    def judge(
        self,
        profile: Profile,
        whole_band: bool = True,
        classes: Sequence[int] = (),
        lowest_snr_db: float = drift.USUAL_SNR_DB,
    ) -> Finding:
        """Compares a recording with every state. Silent windows are left out.

        Args:
            profile: of the recording's disjoint windows, in order.
            whole_band: without it, the top of the band is ignored, which a resampler has marked.
            classes: the one that the recording is said to be of, and then any others that a
                stretch may be of. By default it is the one that fits the whole.
            lowest_snr_db: the most white noise that counts as drift.
        """
        reference = self
        if not whole_band:
            compared = profiles.alias_free(self.whitening.shape[1])
            reference = self._replace(whitening=self.whitening[..., :compared])
        heard = np.flatnonzero(profile.heard(self.lull))
        found = reference._judge(profile := profile.of(heard), classes)
        if found.novelty > 1:
            drifted = reference._drifted(profile, lowest_snr_db)._judge(profile, classes)
            found = min(found, drifted, key=lambda x: x.novelty)
        if stretch := found.stretch:
            return found._replace(stretch=range(heard[stretch[0]], heard[stretch[-1]] + 1))
        return found

    def _judge(self, profile: Profile, classes: Sequence[int]) -> Finding:
        whole = self._whole(profile, classes)
        if whole.novelty > 1:
            return whole
        classes = classes or [self.label[whole.state]]
        allowed = np.isin(self.label, classes)
        return self._impact(profile, whole, allowed) or self._change(profile, classes) or whole

    def _drifted(self, profile: Profile, lowest_snr_db: float) -> "Reference":
        """With each state as near to the recording as noise and a change of speed bring it."""
        found = drift.towards(profile.shape.mean(0), self.shape, self.whitening, lowest_snr_db)
        low, high = self.level_range
        # Noise draws all classes together, so their limits shrink too. It also blunts peaks,
        # which a train of impacts, with just as flat a spectrum, does not.
        radius = self.radius[:, None] * np.sqrt(found.kept).clip(_LEAST_RADIUS_IN_NOISE)
        blunted = _IMPACT_MARGIN_DB / 2 * (10 * found.noise).clip(max=1)  # in full from 10 dB down
        return self._replace(
            shape=found.shape,
            radius=radius,
            level_range=np.stack([low, high + 10 * np.log10(1 + found.noise)]),
            crest=None if self.crest is None else self.crest - blunted,
        )

    def _whole(self, profile: Profile, classes: Sequence[int]) -> Finding:
        """A recording that passes from one known state to another is not as novel as its mean."""
        whole = self._compare(profile, classes)
        if whole.novelty <= 1 or len(profile.level) < 4 * _SHORTEST_PIECE:
            return whole
        quarters = np.array_split(np.arange(len(profile.level)), 4)
        parts = [self._compare(profile.of(x), classes) for x in quarters]
        *others, second, _ = sorted(parts, key=lambda x: x.novelty)  # the worst may hold the change
        has_moved = any(x.state != second.state for x in others)
        return second if has_moved and whole.novelty > 2 * second.novelty else whole

    def _impact(self, profile: Profile, whole: Finding, allowed: np.ndarray) -> Finding | None:
        """Finds peaks that stand out further than any did in the `allowed` (states,)."""
        if self.crest is None:
            return None
        limit = self.crest[:, allowed].max(1) + _IMPACT_MARGIN_DB
        excess = profile.crest - limit
        if not len(hit := np.flatnonzero(excess.max(1) > 0)):
            return None
        return whole._replace(
            novelty=float(10 ** (excess.max() / 20)),
            stretch=range(hit[0], hit[-1] + 1),
            impact_db=np.where(excess.max(0) > 0, profile.crest.max(0), 0),
        )

    def _change(self, profile: Profile, classes: Sequence[int]) -> Finding | None:
        """Finds the longest stretch that fits no state of those classes.

        The recording is cut into ever shorter pieces. Two in a row must misfit, since one alone
        may be chance, or hold the step from one allowed state to another.
        """
        count, longest, novelty = len(profile.level), range(0), 0.0
        pieces = 4
        while (size := count // pieces) >= _SHORTEST_PIECE:
            edges = np.arange(pieces + 1) * count // pieces
            shape, level = (np.add.reduceat(x, edges[:-1]).T / np.diff(edges) for x in profile[:2])
            fits = np.maximum(*self._scores(shape.transpose(1, 2, 0), level, size))
            misfit = fits[:, np.isin(self.label, classes)].min(1)
            bounds = np.flatnonzero(np.diff(misfit > 1, prepend=False, append=False))
            for first, stop in bounds.reshape(-1, 2):
                if stop - first >= 2 and edges[stop] - edges[first] >= len(longest):
                    longest = range(edges[first], edges[stop])
                    novelty = float(np.median(misfit[first:stop]))
            pieces *= 2
        if not longest:
            return None
        found = self._compare(profile.of(np.array(longest)), classes)
        return found._replace(novelty=max(novelty, found.novelty), stretch=longest)

    def _scores(
        self, shape: np.ndarray, level: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores (pieces, states) for shape and for level, which are 1 at their thresholds.

        `shape` (sensors, pieces, bins) and `level` (sensors, pieces) are means of `count` windows.
        """
        distances = between(shape @ self.whitening, self.shape @ self.whitening)
        limit = self.radius.reshape(len(self.radius), -1) + self._chance(count)
        low, high = self.level_range[:, :, None]
        outside = level[..., None] - level[..., None].clip(low, high)
        margin = self.level_margin + 3 * self.level_spread / np.sqrt(count)
        return distances.sum(0) / limit.sum(0), (np.abs(outside) / margin[:, None, None]).max(0)

    def _chance(self, count: int) -> np.ndarray:
        return by_chance(self.scatter, self.whitening.shape[-1], count, self.windows)

    def _compare(self, profile: Profile, classes: Sequence[int]) -> Finding:
        """Compares the mean of the windows with every state."""
        count, mean, loudness = len(profile.level), profile.shape.mean(0), profile.level.mean(0)
        (shape,), (level,) = self._scores(mean[:, None], loudness[:, None], count)
        # These are (the model's sensors, the recording's sensors, states).
        distances = between(mean @ self.whitening, self.shape @ self.whitening)
        swap, swapped = _swap(distances, self._chance(count))
        silence = profiles.silence(profile.lull, self.lull).min()
        silent = float(silence) if silence > 1 else 0.0
        novelty = max(float(np.maximum(shape, level).min()), silent, swap)
        is_in_question = self.label == classes[0] if classes and novelty > 1 else True
        state = int(np.where(is_in_question, shape, np.inf).argmin())
        shape_db = mean - self.shape[:, state]
        shape_db[:, self.whitening.shape[-1] :] = 0
        return Finding(
            novelty,
            state,
            float(shape.min()),
            float(level[state]),
            silent,
            swap,
            swapped,
            shape_db,
            loudness - loudness.clip(*self.level_range[..., state]),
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
