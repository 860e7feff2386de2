"""Runs a study's first steps as plain Python, so that its code can be stepped through."""

from bdb import BdbQuit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from gearjax.config import variants
from gearjax.config.sections import Settings
from gearjax.data.recording import Recording
from gearjax.errors import InputError, blaming, users_line
from gearjax.experiment import flow, plan, starts
from gearjax.models.network import LASTING
from gearjax.runtime import programs, tracing
from gearjax.training import fit, step
from gearjax.training.learner import HISTORY
from gearjax.training.sources import Sources
from gearjax.training.trial import Trial

Result = TypeVar("Result")
_FIX = "Put breakpoint() before that line to look at its arrays."


def debug(
    config: ConfigDict | Settings | Mapping[str, Any] | str,
    *,
    recordings: Sequence[Recording] | None = None,
    steps: int = 3,
) -> None:
    """Trains seed 0 of each variant for a few steps on its first fold, and saves nothing.

    Nothing is traced, mapped over seeds or rewritten, so `print`, `breakpoint()` and `jax.jvp` work
    in a plug-in. The first NaN raises an `InputError` that names the line which gave it.

    Args:
        config: a config, or what `load_config` takes.
        recordings: data from memory, in place of the config's dataset.
        steps: how many to take.
    """
    study = flow.settings_of(config, recordings)
    try:
        for name, trial in plan.first_trials(variants.resolve(study), recordings).items():
            _first_steps(f"{name}, {trial.fold.name}", trial, steps)
    except InputError as error:
        if not isinstance(error.__cause__, BdbQuit):  # quitting at a breakpoint is no failure
            raise
    finally:
        tracing.forget()  # a later run must not find the plain layers in a cache


def _first_steps(title: str, trial: Trial, steps: int) -> None:
    data, preprocess = trial.data, trial.preprocess
    denoised = data.denoised(preprocess, "train")
    context = data.context(preprocess, trial.fold.train)
    with tracing.as_written(), tracing.eagerly():
        with jax.disable_jit():
            _finite(f"{title}: a view", partial(preprocess.fit_views, denoised, context))
        scalers = data.scalers(preprocess)
        sources = fit.make_sources([trial], scalers, fit.guesses(trial, scalers))
        with jax.disable_jit():
            _train(title, trial, jax.device_put(sources), steps)


def _train(title: str, trial: Trial, sources: Sources, steps: int) -> None:
    member, train, windows = trial.member(0), trial.settings.train, len(trial.fold.train)
    draws, key = step.draws(train, member, 0, windows), member.key(0)
    draw = partial(sources.labelled.windows.draw, draws.indices[0], key, member.hyper.strengths)
    inputs = _finite(f"{title}: the augmentation", draw)
    print(f"{title}: the network takes {', '.join(str(x.shape) for x in inputs.views)}")
    if trial.settings.model.last_layer == "discriminant":
        print(f"{title}: the discriminant is solved in closed form, so it takes no steps")
        return

    initialise = partial(trial.network.init_with_output, key, *inputs, mutable=LASTING)
    outputs: Any
    outputs, variables = _finite(f"{title}: the network", initialise)
    variables = dict(nn.unbox(variables))
    if trial.settings.model.init_from and (start := starts.find(trial, [], {})):
        member = replace(trial, start=start.fitted_to(variables, trial.fold.classes)).member(0)
    recipe = trial.descent(tuple(programs.shape_of(x[:1]) for x in inputs.views)).recipe
    begin = partial(step.first_state, recipe, member, key, variables, outputs.features)
    with blaming(f"{title}: the method's init failed", _FIX):
        state = begin()

    for number in range(steps):
        epoch, place = divmod(number, len(draws.indices))
        own = step.draws(train, member, epoch, windows)
        own = jax.tree.map(lambda x, place=place: x[place], own)

        def take(state: step.State = state, own: step.Draw = own) -> tuple[step.State, dict]:
            after, (sums, logged) = step.train_step(recipe, member.hyper, sources, state, own)
            return after, {HISTORY[0]: sums[0]} | logged

        state, sums = _finite(f"{title}: step {number + 1}", take)
        means = ", ".join(f"{name} {x / own.weight.sum():.4g}" for name, x in sums.items())
        print(f"{title}: step {number + 1}, {means}")


def _finite(subject: str, compute: Callable[[], Result]) -> Result:
    """Returns what is computed. If that is not finite, it is computed again to find the line.

    JAX's own checks are off at first, since sound code may hold a NaN or an infinity for a moment.
    """
    with blaming(f"{subject} failed", _FIX):
        result = compute()
    if all(np.isfinite(x).all() for x in jax.tree.leaves(result)):
        return result
    # An infinity from the user's code often turns into a NaN only later, in gearjax's.
    for what, check in (("NaN", jax.debug_nans), ("infinity", jax.debug_infs)):
        try:
            with jax.disable_jit(), check(True):
                compute()
        except (FloatingPointError, InputError) as error:
            if line := users_line(error):
                raise InputError(f"{subject} gives {what} at {line}. {_FIX}") from error
    raise InputError(
        f"{subject} gives NaN or infinity, but not in a line of your own. Look for very large "
        "values in the data, the settings and what your code returns."
    )
