"""Leaves out the windows in which nothing was recorded, such as those before a machine starts.

They hold no evidence of any class, so training on them adds noise and scoring them counts guesses.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gearjax.data.recording import Recording
from gearjax.data.splits import Fold, Windows
from gearjax.errors import InputError

_SILENT = 10 ** (-30 / 10)  # 30 dB below the upper quartile of a recording's power


def without_silence(fold: Fold, recordings: Sequence[Recording], window: int) -> Fold:
    """Drops the windows in which every sensor is flat, or 30 dB below its usual level."""
    parts = {
        name: part
        for name in ("train", "validation", "test", "target", "strangers")
        if (part := getattr(fold, name))
    }
    used = np.unique(np.concatenate([part.recording for part in parts.values()]))
    each = {index: _floor(recordings[index].signal, window) for index in used.tolist()}
    # Most recordings have no quiet stretch at all, and their windows need not be examined.
    floors = {index: floor for index, floor in each.items() if floor is not None}
    kept = {name: part[_audible(part, recordings, window, floors)] for name, part in parts.items()}
    if not (count := sum(map(len, parts.values())) - sum(map(len, kept.values()))):
        return fold
    for name in ("train", "test"):
        for label in set(parts[name].label) - set(kept[name].label):
            index = parts[name].recording[parts[name].label == label][0]
            raise InputError(
                f"Class {fold.classes[label]} has only silence in its {name} split, as in "
                f"{recordings[index].name}. Cut the silence off, or add a recording."
            )
    decisions = (*fold.decisions, f"{count} silent windows are left out")
    return replace(fold, **kept, decisions=decisions)  # type: ignore[arg-type]


def _floor(signal: np.ndarray, window: int) -> np.ndarray | None:
    """The power (sensors,) up to which a window is silent; None if no stretch is so quiet."""
    half = window // 2  # every window holds one whole stretch of this length
    powers = _power(signal[:, : signal.shape[1] // half * half].reshape(len(signal), -1, half))
    heard = powers[:, powers.any(0)]
    floor = _SILENT * np.quantile(heard, 0.75, 1) if heard.size else np.zeros(len(signal))
    return floor if (powers <= 2 * floor[:, None]).all(0).any() else None


def _audible(
    windows: Windows, recordings: Sequence[Recording], length: int, floors: dict[int, np.ndarray]
) -> np.ndarray:
    audible = np.ones(len(windows), bool)
    for index, floor in floors.items():
        own = windows.recording == index
        audible[own] = (_power(windows[own].cut(recordings, length)) > floor).any(1)
    return audible


def _power(x: np.ndarray) -> np.ndarray:
    """The variance over the last axis, which is exactly zero for a flat line."""
    return (x - x[..., :1]).var(-1)
