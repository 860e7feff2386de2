"""One variant on one fold, put together from the blocks of seeds that are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import jax
import numpy as np
import pandas as pd

from gearjax.errors import InputError, blaming
from gearjax.evaluation.cost import Cost
from gearjax.evaluation.evaluate import METRICS, VALIDATION, Scores
from gearjax.evaluation.heads import Classifier
from gearjax.inputs.preprocess import Preprocess
from gearjax.models import build
from gearjax.runs import fingerprints
from gearjax.runs.blocks import Block, History, Tested, TrialFolder, Weights
from gearjax.runs.records import Card, Entry
from gearjax.training.ensemble import Ensemble
from gearjax.training.learner import HISTORY, Curves

Tree = TypeVar("Tree")


@dataclass(frozen=True)
class StoredModel:
    entry: Entry
    folder: TrialFolder

    @cached_property
    def card(self) -> Card:
        return self.folder.card()

    @cached_property
    def tested(self) -> Tested:
        return self.folder.tested()

    @cached_property
    def blocks(self) -> list[Block]:
        """Those that have been scored on the fold's own test, which makes them whole."""
        return self._scored(next(iter(self.entry.tests)))

    @property
    def is_finished(self) -> bool:
        asked = self.folder.blocks(self.entry.settings.seeds)
        return all(self._scored(test) == asked for test in self.entry.tests)

    @cached_property
    def history(self) -> History:
        each = [block.history() for block in self.blocks]
        values, seconds = self._joined([x[:2] for x in each])
        curves = self._joined(
            _aligned([x.curves for x in each], [x.values.shape[:2] for x in each])
        )
        return History(values, seconds, each[0].environment, curves)

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """By test. While the run grows, a test may have fewer seeds than another."""
        found = {}
        for test, digest in self.entry.tests.items():
            if blocks := self._scored(test):
                predictions, metrics = zip(
                    *(x.scores(self.entry.head, digest) for x in blocks), strict=True
                )
                aligned = _aligned(metrics, [x.shape[:1] for x in predictions])
                found[test] = Scores(self._joined(list(predictions)), self._joined(aligned))
        return found

    @property
    def own_scores(self) -> Scores:
        """On the fold's own test, which perturbs nothing."""
        return next(iter(self.scores.values()))

    @property
    def validation(self) -> dict[str, np.ndarray]:
        """The (seeds,) metrics that a choice rests on. `choose_by` says if the macro F1 is one."""
        names = VALIDATION if self.entry.settings.choose_by == "macro_f1" else VALIDATION[:2]
        return {x: self.own_scores.metrics[x] for x in names if x in self.own_scores.metrics}

    @cached_property
    def weights(self) -> Weights:
        each = [block.weights() for block in self.blocks]
        variables, finite = self._joined([(x.variables, x.finite) for x in each])
        return Weights(variables, each[0].scalers, finite)

    def refuse_edits(self, ensemble: Ensemble) -> None:
        """Refuses code that no longer returns what it did when this model was trained."""
        settings = self.entry.settings
        block = next(x for x in self.blocks if ensemble.finite[x.seeds.start : x.seeds.stop].any())
        names = ", ".join(x.name for x in [*settings.model.plugins, settings.head] if x.is_plugin)
        subject = (
            f"The code of {names or 'gearjax'} has changed since {self.entry.variant} was trained"
        )
        fix = "Restore that code and its helpers, or train again."
        if recorded := block.fingerprints(self.entry.head):
            with blaming(subject, fix):
                found = fingerprints.of_model(ensemble, settings.head)
        for part, old in recorded.items():
            if what := old.change(found[part]):
                raise InputError(f"{subject}: its {part} gives other {what}. {fix}")

    def ensemble(self) -> Ensemble:
        settings, weights = self.entry.settings, self.weights
        card = self.card
        steps = Preprocess.of(settings, card.sensors, card.strides, card.order_names)
        network = build.network(settings, card.sensors, len(card.classes), card.strides)
        return Ensemble(steps, network, weights.scalers, weights.variables, weights.finite)

    def classifier(self) -> Classifier:
        states = {
            block.seeds[place]: towers
            for block in self.blocks
            for place, towers in block.head(self.entry.head).items()
        }
        return Classifier(self.entry.settings.head, states)

    def result_rows(self) -> pd.DataFrame:
        """A row for each test and seed. The usual metrics come first, and the cost last."""
        cost = self.folder.cost()
        return self._score_rows.assign(
            **cost._asdict() if cost else dict.fromkeys(Cost._fields, np.nan)
        )

    @cached_property
    def _score_rows(self) -> pd.DataFrame:
        settings, tables = self.entry.settings, []
        for test, (predictions, metrics) in self.scores.items():
            keys = dict(variant=self.entry.variant, test=test, seed=range(len(predictions)))
            about = dict(
                status=np.where(np.isnan(metrics["loss"]), "failed", "ok"),
                classifier=settings.head.name,
                parameters=self.card.parameters,
                train_seconds=self.history.seconds[: len(predictions)].round(3),
                dataset=settings.data.dataset,
                split=settings.data.split,
            )
            released = {name: metrics[name] for name in METRICS}
            validated = {name: x[: len(predictions)] for name, x in self.validation.items()}
            others = {name: x for name, x in metrics.items() if name not in VALIDATION}
            tables.append(pd.DataFrame(keys | released | about | validated | others))
        return pd.concat(tables)

    def history_rows(self) -> pd.DataFrame:
        """A row for each seed and epoch."""
        return history_rows(self.entry, self.history.values, self.history.curves)

    def prediction_rows(self) -> pd.DataFrame:
        """A row for each test and window, with a column for each seed; a failed seed's is empty."""
        classes = np.array([*self.card.classes, ""], object)
        origin = dict(
            fold=self.entry.fold,
            recording=np.array(self.card.recordings, object)[self.tested.recording],
            start=self.tested.start,
            label=classes[self.tested.label],
        )
        tables = []
        for test, scores in self.scores.items():
            by_seed = {f"seed_{seed}": classes[row] for seed, row in enumerate(scores.predictions)}
            tables.append(
                pd.DataFrame(dict(variant=self.entry.variant, test=test, **origin) | by_seed)
            )
        return pd.concat(tables)

    def _scored(self, test: str) -> list[Block]:
        """The blocks from seed 0 up to the first that lacks this test."""
        blocks = []
        for block in self.folder.blocks(self.entry.settings.seeds):
            if not (
                block.is_trained and block.has("scores", self.entry.head, self.entry.tests[test])
            ):
                break
            blocks.append(block)
        return blocks

    def _joined(self, trees: list[Tree]) -> Tree:
        """Along the seeds; another variant of the same trial may have asked for more."""
        seeds = self.entry.settings.seeds
        return jax.tree.map(lambda *each: np.concatenate(each)[:seeds], *trees)


def history_rows(
    entry: Entry, values: np.ndarray, curves: Curves, first_seed: int = 0, done: int = 0
) -> pd.DataFrame:
    """A row for each of the entry's seeds and each epoch after `done`, from (seeds, epochs, 4)."""
    columns = dict(zip(HISTORY, np.moveaxis(values, -1, 0), strict=True)) | curves
    seeds, epochs = np.mgrid[first_seed : first_seed + len(values), 1 : 1 + values.shape[1]]
    kept = (seeds < entry.settings.seeds) & (epochs > done)
    numbers = dict(seed=seeds, epoch=epochs) | columns
    names = dict(variant=entry.variant, fold=entry.fold)
    return pd.DataFrame(names | {name: x[kept] for name, x in numbers.items()})


def _aligned(each: Sequence[Curves], shapes: Sequence[tuple[int, ...]]) -> list[Curves]:
    """All with the same names: an older block may lack some, and has NaN of its shape for them."""
    names = dict.fromkeys(name for arrays in each for name in arrays)
    return [
        {name: arrays.get(name, np.full(shape, np.nan)) for name in names}
        for arrays, shape in zip(each, shapes, strict=True)
    ]
