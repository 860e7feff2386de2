"""A fold's samples, cut once and denoised once for all the models that use them."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from gearjax.data.assembly import Dataset
from gearjax.data.splits import Fold, Windows
from gearjax.inputs.preprocess import Preprocess


@dataclass(frozen=True, eq=False)
class FoldData:
    dataset: Dataset
    fold: Fold
    window: int  # samples
    _denoised: dict[Hashable, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @property
    def conditions(self) -> list[str]:
        return list(dict.fromkeys(x.condition for x in self.dataset.recordings))

    def condition_of(self, windows: Windows) -> np.ndarray:
        """(windows,) indices into `conditions`."""
        known = self.conditions
        indices = [known.index(x.condition) for x in self.dataset.recordings]
        return np.array(indices)[windows.recording]

    def raw(self, windows: Windows) -> np.ndarray:
        """(windows, the dataset's sensors, window), as recorded."""
        return windows.cut(self.dataset.recordings, self.window)

    def denoised(self, steps: Preprocess, raw: np.ndarray, name: Hashable) -> np.ndarray:
        """(windows, sensors, length). Equal `name`s stand for equal `raw` windows."""
        if steps.rank is None:
            return steps.centre(raw)
        key = name, steps.sensors, steps.length, steps.rank
        if key not in self._denoised:
            self._denoised[key] = steps.denoise(steps.centre(raw))
        return self._denoised[key]

    def split(self, steps: Preprocess, name: str) -> np.ndarray:
        """The denoised windows of "train", "validation" or "target"."""
        return self.denoised(steps, self.raw(getattr(self.fold, name)), name)

    def forget(self) -> None:
        self._denoised.clear()
