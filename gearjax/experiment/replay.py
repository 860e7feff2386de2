"""Computes a sample of a directory's results again, before a run builds on them.

Code gets edited, and old numbers must never stand beside those of new code. So the first epoch of
one stored training is repeated for each compiled program, and its weights are scored again with
each head and test. That works for any part, built-in or not, and an upgrade that changes no result
passes it.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import jax
import numpy as np
from numpy.typing import ArrayLike

from gearjax.evaluation.evaluate import evaluate, fit_head, validate
from gearjax.experiment import starts
from gearjax.experiment.plan import Plan
from gearjax.runs import fingerprints
from gearjax.runs.blocks import Block
from gearjax.runs.growth import Conflict
from gearjax.runs.run import Run
from gearjax.runs.stored import StoredModel
from gearjax.runtime import devices
from gearjax.training.discriminant import ClosedForm
from gearjax.training.fit import fit
from gearjax.training.trial import Trial

# How far rounding may move a number, as a share of it. On a CPU it moves the mean loss of a first
# epoch by up to 0.1 %. An accelerator multiplies at a lower precision.
_ON_A_CPU, _ON_AN_ACCELERATOR = 0.01, 0.1
_NEGLIGIBLE = 1e-4


def refuse_edits(run: Run, plan: Plan) -> None:
    """Raises a `Conflict` if today's code would not give the run's stored results."""
    by_program: dict[Hashable, list[StoredModel]] = defaultdict(list)
    for entry in run.manifest.entries:
        model = run.model(entry)
        if entry.trial in plan.trials and model.folder.is_begun:
            trial = plan.trials[entry.trial]
            _require(
                model, "test windows", np.array_equal(model.tested.start, trial.fold.test.start)
            )
            if entry.settings.has_plugins or not fingerprints.is_unchanged(model.folder.code()):
                by_program[entry.data, trial.program].append(model)

    for models in by_program.values():
        _replay_training(models[0], starts.loaded(plan.trials[models[0].entry.trial], run))
        scored: set[tuple[str, str]] = set()
        for model in models:
            entry, trial = model.entry, plan.trials[model.entry.trial]
            old, new = model.folder.code(), fingerprints.Code.of(trial)
            if old and old.tracer == new.tracer:  # this shows even an edit that acts only later
                _require(model, "operations", old.operations == new.operations)
            tests = {name: x for name, x in entry.tests.items() if (entry.head, x) not in scored}
            if tests and model.blocks:
                scored |= {(entry.head, x) for x in _replay_scores(model, trial, plan, tests)}


def _replay_training(model: StoredModel, trial: Trial) -> None:
    block = model.folder.blocks(1)[0]
    progress = None if block.is_trained else block.checkpoint()
    if not (block.is_trained or progress):
        return
    stored = progress.history if progress else block.history().values
    # As many seeds as run side by side anyway, so that the training's own program serves.
    count = min(len(block.seeds), devices.cores()) if devices.on_cpu() else len(block.seeds)
    (again,) = fit(trial, seeds=range(count), last_epoch=1)
    if block.is_trained:
        scalers = block.weights().scalers, again.ensemble.scalers
        _require(model, "inputs", _agree(*scalers, _tolerance(block)))
    # A closed form has done all its work by now, so its validation accuracy can be compared.
    column = 3 if isinstance(trial.learner, ClosedForm) else 0
    scores = stored[:count, 0, column], again.history[:, 0, column]
    _require(model, "scores in training", _agree(*scores, _tolerance(block)))


def _replay_scores(
    model: StoredModel, trial: Trial, plan: Plan, tests: dict[str, str]
) -> list[str]:
    """Scores one seed on those of the tests, by name, that it has. Returns their digests."""
    entry, block = model.entry, model.blocks[0]
    whole, tolerance = block.fitted(trial), _tolerance(block)
    if not whole.ensemble.places:
        return []
    place = whole.ensemble.places[0]
    fitted = replace(whole, ensemble=whole.ensemble.only(place))
    classifier = fit_head(fitted, entry.settings.head)
    if block.has("validation", entry.head) and (stored := block.validation(entry.head).scores):
        again = validate(fitted, classifier)[0].scores[0]
        _require(model, "validation scores", _agree(stored[place], again, tolerance))

    done = {name: x for name, x in tests.items() if block.has("scores", entry.head, x)}
    for name, digest in done.items():
        old = block.scores(entry.head, digest)
        new = evaluate(fitted, plan.tests[entry.data, digest], classifier)
        changed = old.predictions[place] != new.predictions[0]
        losses = old.metrics["loss"][place], new.metrics["loss"][0]
        alike = _agree(*losses, tolerance) and changed.sum() <= 1 + tolerance * len(changed)
        _require(model, f"results in the {name} test", alike)
    return list(done.values())


def _tolerance(block: Block) -> float:
    on_cpu = block.is_trained and "cpu" in block.history().environment.device and devices.on_cpu()
    return _ON_A_CPU if on_cpu else _ON_AN_ACCELERATOR


def _agree(old: ArrayLike | tuple, new: ArrayLike | tuple, tolerance: float) -> bool:
    """Compares two trees of arrays as a whole. What was not finite must still not be."""
    leaves = jax.tree.leaves(old), jax.tree.leaves(new)
    before, after = (np.concatenate([np.ravel(x) for x in each]) for each in leaves)
    finite = np.isfinite(before)
    if not np.array_equal(finite, np.isfinite(after)):
        return False
    distance = np.linalg.norm(before[finite] - after[finite])
    return bool(distance <= tolerance * np.linalg.norm(before[finite]) + _NEGLIGIBLE)


def _require(model: StoredModel, what: str, is_same: bool) -> None:
    if not is_same:
        raise Conflict(f"a run of other code: an edit gives {model.entry.variant} other {what}")
