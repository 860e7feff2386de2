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
    novelty: float | None  # None if the run has no reference
    probabilities: dict[str, float]  # the windows' mean, given that the class is a trained one
    calibrated: bool  # whether validation data has scaled them
    silent_windows: int
    lost_sensors: tuple[str, ...] = ()  # dead or missing, and done without


def unknown_label(classes: Sequence[str]) -> str:
    """Never one of the classes."""
    label = "unknown"
    while label.casefold() in map(str.casefold, classes):
        label += " (no trained class)"
    return label


def reason(
    finding: Finding,
    reference: Reference,
    classes: Sequence[str],
    sensors: Sequence[str],
    rate: float | None,
) -> str:
    """For a finding of novelty above 1. `rate` is the model's, in Hz."""
    name = classes[reference.label[finding.state]]
    if finding.level_db.min() < _FLAT_DB:
        return f"{sensors[int(finding.level_db.argmin())]} is a flat line in every window"
    if finding.swap > 1:
        first, second = (sensors[index] for index in finding.swapped)
        return f"the sensors {first} and {second} look swapped"
    causes = []
    if finding.shape > 1:
        causes.append(_about_spectrum(finding, reference, name, sensors, rate))
    if finding.level > 1:
        sensor = np.abs(finding.level_db).argmax()
        decibels = finding.level_db[sensor]
        causes.append(
            f"{sensors[sensor]} is {abs(decibels):.0f} dB {'louder' if decibels > 0 else 'quieter'}"
            f" than {name} in training: check the unit, the scaling and the machine"
        )
    if finding.silence > 1 and finding.level <= 1:
        causes.append("every window has a silent stretch")
    return "; ".join(causes)


def _about_spectrum(
    finding: Finding, reference: Reference, name: str, sensors: Sequence[str], rate: float | None
) -> str:
    off = finding.shape_db - np.median(finding.shape_db, 1, keepdims=True)
    sensor = ((off / reference.shape_spread) ** 2).sum(1).argmax()
    off, usual = off[sensor], reference.shape[sensor, finding.state]
    step = (rate or 1) / 2 / len(off)
    # What a recording has in excess says more than which of the class's own lines it lacks.
    peak = off.argmax() if off.max() > -off.min() / 2 else off.argmin()
    place = f"{peak * step:.0f} Hz" if rate else f"{peak * step:.3f} of the sampling rate"
    text = (
        f"its spectrum is unlike every trained class: {sensors[sensor]} is {abs(off[peak]):.0f} dB "
        f"{'above' if off[peak] > 0 else 'below'} {name} near {place}"
    )
    if np.corrcoef(off, usual)[0, 1] < _NOISE_CORRELATION:
        return f"{text}, and flatter, as with noise"
    if rate and off[peak] > 0 and peak * step <= _HUM_HZ + step / 2:
        return f"{text}, as with mains hum"
    return text
