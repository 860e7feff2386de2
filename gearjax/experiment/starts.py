"""Finds the weights that a training starts from: in a run, a checkpoint or an earlier variant."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from gearjax.config.loading import MANIFEST
from gearjax.data import seen
from gearjax.errors import InputError, blaming, suggest
from gearjax.models import layer_table
from gearjax.runs import checkpoints
from gearjax.runs.records import Entry
from gearjax.runs.run import Run
from gearjax.training.learner import Variables
from gearjax.training.start import Start
from gearjax.training.trial import Trial


def find(trial: Trial, earlier: Sequence[Entry], trials: Mapping[str, Trial]) -> Start | None:
    """The start that the trial's settings name. `earlier` are the study's entries so far."""
    path, variant = trial.settings.model.init_from, trial.settings.model.init_variant
    if path and (Path(path) / MANIFEST).is_file():
        start = _of_run(Run(path), variant, trial.fold.name)
    elif path:
        start = _of_checkpoint(path, variant)
    elif variant:
        start = _of_variant(variant, trial.fold.name, earlier, trials)
    else:
        return None
    recordings, tested = trial.data.dataset.recordings, trial.fold.test.blocks()
    if leaked := seen.find(start.seen, recordings, tested):
        raise InputError(
            f"{start.name} was trained or validated on samples of {leaked.name} that are in the "
            f"{trial.fold.name} test here. Train it with the same split, or on other recordings."
        )
    return start


def loaded(trial: Trial, run: Run) -> Trial:
    """The trial with its first weights, if those are of a variant that the run has trained."""
    if not (trial.start and trial.start.trial):
        return trial
    own = [x for x in run.entries if x.trial == trial.start.trial]
    entry = max(own, key=lambda x: x.settings.seeds)
    return replace(trial, start=replace(trial.start, variables=_trained(run, entry)))


def _of_run(run: Run, variant: str | None, fold: str) -> Start:
    variant = variant or run.reference
    if variant not in run.variants:
        raise InputError(
            f"model.init_variant is {variant}, which is no variant of {run.directory}. "
            f"{suggest(variant, run.variants)}"
        )
    entry = _on_fold(run.entries, variant, fold)
    model, variables = run.model(entry), _trained(run, entry)
    if (record := model.folder.seen()) is None:
        raise InputError(
            f"{run.directory} does not record which samples it was trained on. Repeat the run's "
            "command to add that; nothing is trained again."
        )
    # The run may get more seeds later, so the first one stands for all.
    digest = _digest(jax.tree.map(lambda x: x[0], variables))
    return Start(f"{variant} of {run.directory}", digest, variables, model.card.classes, record)


def _of_checkpoint(path: str, variant: str | None) -> Start:
    if variant:
        raise InputError(f"{path} is no run, so it has no variant. Leave model.init_variant out.")
    fix = "Give a run directory, or one that model.save or Orbax's StandardCheckpointer wrote."
    with blaming(f"model.init_from: {path} cannot be read", fix):
        variables, about = checkpoints.restore(Path(path))
    if not (isinstance(variables, dict) and isinstance(variables.get("params"), dict)):
        raise InputError(f'{path} has no "params". Save the variables as {{"params": ...}}.')
    if "seen" not in about:
        logging.getLogger(__name__).warning(
            "%s does not record its training data. Make sure that it never saw this test set.", path
        )
    record, classes = np.array(about.get("seen", ()), "u8"), tuple(about.get("classes", ()))
    return Start(path, _digest(variables), variables, classes, record)


def _of_variant(
    variant: str, fold: str, earlier: Sequence[Entry], trials: Mapping[str, Trial]
) -> Start:
    if variant not in (x.variant for x in earlier):
        raise InputError(
            f"model.init_variant is {variant}, which is no earlier variant of this study. List it "
            "before those that start from it, or name its run in model.init_from."
        )
    entry = _on_fold(earlier, variant, fold)
    if entry.candidate:
        raise InputError(
            f"Another variant starts from {variant}, so its settings must be fixed. Give it "
            '"tune.grid": {}.'
        )
    trial, seeds = trials[entry.trial], entry.settings.seeds
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((seeds, *x.shape), x.dtype),
        layer_table.variable_shapes(trial.network, *trial.preprocess.shapes()),
    )
    stage = 1 + (trial.start.stage if trial.start else 0)
    return Start(variant, entry.trial, shapes, trial.fold.classes, trial.seen, entry.trial, stage)


def _on_fold(entries: Sequence[Entry], variant: str, fold: str) -> Entry:
    """The variant's entry on the fold of that name, or else on its first."""
    own = [x for x in entries if x.variant == variant]
    if not own:  # its settings are still being tuned
        raise InputError(f"{variant} is not trained yet. Repeat its run's command to go on.")
    return next((x for x in own if x.fold == fold), own[0])


def _trained(run: Run, entry: Entry) -> Variables:
    model, name = run.model(entry), f"{entry.variant} of {run.directory}"
    if not model.is_finished:
        raise InputError(f"{name} is not trained yet. Repeat its run's command to go on.")
    if not model.weights.finite.any():
        raise InputError(f"Every seed of {name} diverged. Start from other weights.")
    return model.weights.variables


def _digest(variables: Variables) -> str:
    content = hashlib.sha256()
    for array in jax.tree.leaves(variables):
        content.update(np.asarray(array).tobytes())
    return content.hexdigest()[:12]
