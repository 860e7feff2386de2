"""Draws a finished run again, and more of its variants, without training."""

import logging
import os
from collections.abc import Sequence

from gearjax.data.recording import Recording
from gearjax.errors import InputError, suggest
from gearjax.experiment import figure_data, plan
from gearjax.report import spreadsheets
from gearjax.runs import directories
from gearjax.runs.run import Run
from gearjax.runs.stored import StoredModel


def redraw(
    run_dir: str | os.PathLike,
    variants: Sequence[str] = (),
    *,
    recordings: Sequence[Recording] | None = None,
) -> None:
    """Writes a run's report, figures and tables again.

    Args:
        run_dir: the run.
        variants: those to draw in detail, as the reference is. Their t-SNE maps need the data.
        recordings: the data, if the run got it from memory.
    """
    from gearjax.report import page  # Matplotlib is slow to import

    run, variants = Run(run_dir), [variants] if isinstance(variants, str) else variants
    firsts = {model.entry.variant: model for model in reversed(run.scored_models())}
    for name in variants:
        if name not in firsts:
            raise InputError(f"{run.directory} has no finished {name}. {suggest(name, firsts)}")
    with directories.locked(run.directory):
        for name in variants:
            try:
                _exhibit(run, firsts[name], recordings)
            except InputError as error:
                logging.getLogger(__name__).warning("%s gets no t-SNE map. %s", name, error)
        page.write(run, variants)
        spreadsheets.write(run)


def _exhibit(run: Run, model: StoredModel, recordings: Sequence[Recording] | None) -> None:
    entry = model.entry
    if model.folder.exhibits.exists():
        return
    needed, own = {entry.variant: entry.settings}, entry.settings.model
    while (name := own.init_variant) and not own.init_from:  # the variants that it starts from
        earlier = next(x.settings for x in run.entries if x.variant == name)
        needed, own = {name: earlier} | needed, earlier.model
    work = plan.make(needed, recordings)
    if entry.trial not in work.trials:
        raise InputError("The recordings are not those that it was trained on. Restore them.")
    if (ensemble := model.ensemble()).places:
        model.refuse_edits(ensemble)
    figure_data.save(model, work.trials[entry.trial])
