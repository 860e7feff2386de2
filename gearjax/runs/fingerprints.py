"""What a model's code computes, recorded so that a later edit of that code is noticed.

Built-in parts and the user's own are treated alike, and there are two records:

- `Code` says which operations a trial's training consists of. `experiment.replay` compares it
  before a run builds on stored results.
- `Fingerprint` sums up what the trained model returned for a few fixed inputs. `gearjax.load`
  compares it before it lets old weights run in today's code.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import flax
import jax
import numpy as np
import optax
from numpy.typing import ArrayLike
from pydantic import BaseModel

import gearjax
from gearjax.config.plugins import Part
from gearjax.errors import InputError, blaming
from gearjax.evaluation import heads
from gearjax.evaluation.heads import Classifier
from gearjax.inputs.preprocess import Preprocess
from gearjax.models import Network
from gearjax.runtime import devices, tracing
from gearjax.training.ensemble import Ensemble, Inferred, output_shapes, traced
from gearjax.training.trial import Trial

_SKETCH_SIZE = 16
_HEAD_WINDOWS = 256
# How far rounding may move an output, as a share of its size. By default a GPU multiplies in TF32
# and a TPU in bfloat16, and a model may use 16-bit floats on any device.
_ROUNDING = dict(cpu=1e-3, gpu=2e-2)
_HALF_PRECISION_ROUNDING = 5e-2
_DENOISER_ROUNDING = 2e-3  # each of two results may be 0.001 away from the exact one


class Code(BaseModel):
    """The code with which a trial was last trained or checked."""

    source: str  # see `source_digest`
    tracer: str  # the versions and the backend, since each traces a program in its own way
    operations: str  # the digest of the traced views, training and inference

    @classmethod
    def of(cls, trial: Trial) -> "Code":
        return cls(source=source_digest(), tracer=_tracer(), operations=trial.operations)


class Fingerprint(BaseModel):
    """Outputs for fixed inputs, in a few numbers that another machine can compare."""

    sketches: dict[str, list[float]]  # by what they sum up, such as "outputs"
    tolerance: float  # for rounding, as a share of a sketch's length

    def change(self, new: "Fingerprint") -> str | None:
        """Names what differs by more than rounding, if anything does."""
        for name, before in self.sketches.items():
            distance = np.linalg.norm(np.subtract(new.sketches[name], before))
            if distance > max(self.tolerance, new.tolerance) * np.linalg.norm(before):
                return name
        return None


def source_digest() -> str:
    """Stands for gearjax's own files and the libraries' versions.

    While it stays the same, a model without plug-ins needs no check. It is empty if a file was
    edited after the import, since it is then unknown which of the two versions runs.
    """
    files = sorted(Path(gearjax.__file__).parent.rglob("*.py"))
    if any(file.stat().st_mtime > gearjax.IMPORTED_AT for file in files):
        return ""
    return _digest_of(*files)


def is_unchanged(code: Code | None) -> bool:
    """Whether gearjax's own code is certainly that of the record."""
    return code is not None and code.source == source_digest() != ""


def of_model(ensemble: Ensemble, head: Part) -> dict[str, Fingerprint]:
    """Runs each part on fixed inputs, with the weights of the first seed that did not diverge."""
    if not ensemble.places:
        return {}
    steps, place = ensemble.preprocess, ensemble.places[0]
    windows = np.random.RandomState(0).standard_normal((4, len(steps.sensors), steps.length))
    windows[1] *= 0.1  # quiet noise
    windows[2] += 2 * np.sin(0.3 * np.arange(steps.length))  # a tone
    windows[3, :, ::50] *= 20  # impacts
    windows = windows.astype("f4") * ensemble.scalers.deviation

    outputs = jax.tree.map(lambda x: x[0], ensemble.only(place).infer_windows(windows))
    tolerance = _ROUNDING.get(devices.backend(), _HALF_PRECISION_ROUNDING)
    programs = traced(ensemble.network, steps)
    if tracing.uses_half_precision(*programs):
        tolerance = _HALF_PRECISION_ROUNDING
    found = dict(network=_fingerprint(tolerance, outputs=outputs.logits, features=outputs.features))
    if steps.rank is not None:
        found["denoiser"] = _fingerprint(_DENOISER_ROUNDING, windows=steps.denoise(windows[2:3]))
    return found | {"head": of_head(head, ensemble.network, steps)}


def of_head(head: Part, network: Network, steps: Preprocess) -> Fingerprint:
    """Fits a head on seeded clusters and scores others, which also shows that it works."""
    shapes = output_shapes(network, *steps.shapes())
    classes, random = shapes.logits.shape[-1], np.random.RandomState(0)
    labels = np.arange(_HEAD_WINDOWS) % classes
    wanted = shapes.logits, shapes.features if Classifier(head, {}).reads_features else ()

    def clusters(like: Any) -> np.ndarray:
        means = np.random.RandomState(1).standard_normal((classes, *like.shape[1:]))[labels]
        return (means + random.standard_normal(means.shape)).astype("f4")[None]

    every_tower = np.ones((1, len(labels), shapes.logits.shape[1], 1))
    train, test = (
        Inferred(*jax.tree.map(clusters, wanted))._replace(weights=every_tower) for _ in range(2)
    )
    fitted = (
        Classifier.fit(head, train, labels, [0]) if heads.learns(head) else Classifier(head, {})
    )
    (scores,) = fitted.scores(test, [0])
    fix = "Return (windows, classes) from scores, or class indices (windows,) from decide."
    with blaming(f"The head {head.name} failed", fix):
        decided = np.asarray(fitted.decide(scores))
    wide_enough = hasattr(heads.make(head), "decide") or scores.shape[1:] == (classes,)
    if not (decided.shape == labels.shape and wide_enough and set(decided) <= set(labels)):
        raise InputError(f"The head {head.name} gives scores {scores.shape}. {fix}")
    return _fingerprint(_ROUNDING["cpu"], scores=scores, classes=decided)


def sketch(arrays: Iterable[ArrayLike]) -> list[float]:
    """Sums all values under random signs, which keeps the distances between arrays."""
    values = np.concatenate([np.zeros(0), *(np.ravel(x).astype(float) for x in arrays)])
    values = np.where(np.isfinite(values), values, 1.0)
    # NumPy promises never to change RandomState's stream.
    draws = np.random.RandomState(0).randint(2 * _SKETCH_SIZE, size=len(values), dtype="i4")
    sums = np.bincount(draws, values, 2 * _SKETCH_SIZE)
    return (sums[:_SKETCH_SIZE] - sums[_SKETCH_SIZE:]).tolist()


def _fingerprint(tolerance: float, **trees: Any) -> Fingerprint:
    sketches = {name: sketch(jax.tree.leaves(tree)) for name, tree in trees.items()}
    return Fingerprint(sketches=sketches, tolerance=tolerance)


def _tracer() -> str:
    versions = [f"{x.__name__} {x.__version__}" for x in (gearjax, jax, flax, optax)]
    precision = jax.default_matmul_precision.value or "default"
    return ", ".join([*versions, devices.backend(), f"{precision} precision"])


@cache
def _digest_of(*files: Path) -> str:
    digest = hashlib.sha256(json.dumps(devices.versions()).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
