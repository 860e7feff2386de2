"""What a diagnosis says, and its words for what is off."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gearjax.evaluation.novelty import Finding, Reference

NOT_CHECKED = (
    "novelty was not checked, since the run has no reference. Repeat its command to add one; "
    "nothing is trained again"
)
_NOISE_CORRELATION = -0.8  # noise fills a spectrum's valleys, and so mirrors it
_HUM_HZ = 60
_OUTVOTING = 16  # windows in a row for one other class; errors rarely last so long
_FLAT_DB = -200  # more than any change of unit


@dataclass(frozen=True)
class Diagnosis:
    """The verdict on one recording. Silent windows count in none of its numbers."""

    label: str  # `nearest`, or "unknown" if `novelty` is above 1
    share: float  # of the windows that are `nearest`, from 0 to 1
    shares: dict[str, float]  # for every class
    windows: list[str]  # each window's class, in order; "unknown" for a silent one
    sensors: tuple[str, ...]  # as the recording names them
    sample_rate: float | None  # Hz that the recording states, or was taken to have
    rate_assumed: bool  # whether that is only the training data's rate
    nearest: str  # the class of most windows
    reason: str | None  # what is off
    novelty: float | None  # None if the run has no reference, or none of this machine
    probabilities: dict[str, float]  # the windows' mean, given that the class is a trained one
    calibrated: bool  # whether validation data has scaled them
    silent_windows: int
    lost_sensors: tuple[str, ...] = ()  # dead or missing, and done without
    # Where the verdict is "unknown" for a part only: its first window, and the one after its last.
    stretch: tuple[int, int] | None = None
    untrained: str | None = None  # "speed", "condition" or "machine", if training lacked it


def unknown_label(classes: Sequence[str]) -> str:
    """Never one of the classes."""
    label = "unknown"
    while label.casefold() in map(str.casefold, classes):
        label += " (no trained class)"
    return label


def outvoted(
    finding: Finding, decided: np.ndarray, voting: np.ndarray, allowed: Sequence[int]
) -> Finding | None:
    """Finds a stretch that the model itself steadily gives to a class that is not `allowed`.

    That shows a change between two classes whose spectra are alike. `decided` are the classes of
    all (windows,), and `voting` marks those that are not silent.
    """
    heard = np.flatnonzero(voting)
    runs = np.split(heard, np.flatnonzero(np.diff(decided[heard])) + 1)
    longest = max((x for x in runs if decided[x[0]] not in allowed), key=len, default=heard[:0])
    # In a long recording, chance alone gives longer runs.
    needed = max(_OUTVOTING, 3 * np.log2(len(heard)))
    if len(longest) <= needed:
        return None
    stretch = range(longest[0], longest[-1] + 1)
    return finding._replace(novelty=float(len(longest) / needed), stretch=stretch)


@dataclass(frozen=True)
class Words:
    """Says what is off, in the names and units of one model and one recording."""

    classes: Sequence[str]
    sensors: Sequence[str]
    rate: float | None  # the model's, in Hz
    window: int  # samples

    def reason(
        self, finding: Finding, reference: Reference, nearest: str, decided: np.ndarray
    ) -> str:
        """Explains a novelty above 1. `decided` holds the class of each window."""
        if not (stretch := finding.stretch):
            return self._causes(finding, reference) or f"its spectrum is unlike {nearest}"
        if self.rate:
            start, stop = (x * self.window / self.rate for x in (stretch.start, stretch.stop))
            where = f"from {start:.2f} to {stop:.2f} s"
        else:
            where = f"from sample {stretch.start * self.window} to {stretch.stop * self.window}"
        if finding.impact_db is not None:
            sensor, size = int(finding.impact_db.argmax()), 10 ** (finding.impact_db.max() / 20)
            return (
                f"{where}, {self.sensors[sensor]} has impacts of up to {size:.0f} times its usual "
                f"level, which {nearest} never had in training"
            )
        if causes := self._causes(finding, reference):
            return f"{where}, {causes}"
        other = self.classes[reference.label[finding.state]]
        if other == nearest:
            other = self.classes[int(np.bincount(decided[stretch.start : stretch.stop]).argmax())]
        return f"{where}, it is {'unlike' if other == nearest else f'like {other}, not'} {nearest}"

    def _causes(self, finding: Finding, reference: Reference) -> str:
        name, sensors = self.classes[reference.label[finding.state]], self.sensors
        if finding.level_db.min() < _FLAT_DB:
            return f"{sensors[int(finding.level_db.argmin())]} is a flat line in every window"
        if finding.swap > 1:
            first, second = (sensors[index] for index in finding.swapped)
            return f"the sensors {first} and {second} look swapped"
        causes = []
        if finding.shape > 1:
            causes.append(self._about_spectrum(finding, reference, name))
        if finding.level > 1:
            sensor = np.abs(finding.level_db).argmax()
            decibels = finding.level_db[sensor]
            way = "louder" if decibels > 0 else "quieter"
            causes.append(
                f"{sensors[sensor]} is {abs(decibels):.0f} dB {way} than {name} in training: "
                "check the unit, the scaling and the machine"
            )
        if finding.silence > 1 and finding.level <= 1:
            causes.append("every window has a silent stretch")
        return "; ".join(causes)

    def _about_spectrum(self, finding: Finding, reference: Reference, name: str) -> str:
        off = finding.shape_db - np.median(finding.shape_db, 1, keepdims=True)
        sensor = ((off / reference.shape_spread) ** 2).sum(1).argmax()
        off, usual, rate = off[sensor], reference.shape[sensor, finding.state], self.rate
        step = (rate or 1) / 2 / len(off)
        # What a recording has in excess says more than which of the class's own lines it lacks.
        peak = off.argmax() if off.max() > -off.min() / 2 else off.argmin()
        place = f"{peak * step:.0f} Hz" if rate else f"{peak * step:.3f} of the sampling rate"
        text = (
            f"its spectrum is unlike every trained class: {self.sensors[sensor]} is "
            f"{abs(off[peak]):.0f} dB {'above' if off[peak] > 0 else 'below'} {name} near {place}"
        )
        if np.corrcoef(off, usual)[0, 1] < _NOISE_CORRELATION:
            return f"{text}, and flatter, as with noise"
        if rate and off[peak] > 0 and peak * step <= _HUM_HZ + step / 2:
            return f"{text}, as with mains hum"
        return text
