"""Keeps old weights out of plug-ins that have been edited since."""

from collections.abc import Callable

import numpy as np

from gearjax.errors import InputError, blaming
from gearjax.runs import fingerprints, probes
from gearjax.runs.fingerprints import Fingerprint
from gearjax.runs.stored import StoredModel
from gearjax.training.ensemble import Ensemble


def guard(
    stored: StoredModel, ensemble: Ensemble, head_probe: Fingerprint | None
) -> Callable[[], None]:
    """Refuses plug-ins that no longer compute what was trained, and returns that check.

    A notebook can edit them after loading too. So the model is compiled now, from the checked
    code; whenever JAX forgets that program, it also traces the check anew.
    """
    if stored.probe:
        probes.forget_traces()
    check = checker(stored, ensemble, head_probe)
    check()
    if stored.probe:
        steps = ensemble.preprocess
        ensemble.infer(np.zeros((1, len(steps.sensors), steps.length), "f4"))
    return check


def checker(
    stored: StoredModel, ensemble: Ensemble, head_probe: Fingerprint | None
) -> Callable[[], None]:
    """A check of the code as it is traced now."""
    settings, steps = stored.entry.settings, ensemble.preprocess
    names = ", ".join(x.name for x in [*settings.model.plugins, settings.head] if x.is_plugin)
    subject = f"The code of {names} has changed since {stored.entry.variant} was trained"
    fix = "Restore that code and its helpers, or train again."
    pairs: list[tuple[Fingerprint, Callable[[], Fingerprint]]] = []
    if stored.probe:
        recorded, seed = stored.probe
        with blaming(subject, fix):
            pairs.append((recorded, probes.of_inference(ensemble, seed)))
    if head_probe:
        pairs.append((head_probe, lambda: probes.of_head(settings.head, ensemble.network, steps)))

    def check() -> None:
        for recorded, probe in pairs:
            with blaming(subject, fix):
                what = fingerprints.change(recorded, probe())
            if what:
                raise InputError(f"{subject}: the same weights give other {what}. {fix}")

    return check
