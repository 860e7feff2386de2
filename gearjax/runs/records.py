"""run.json: all that a run directory has been asked for, and what tells its data and code."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from gearjax.config import dotted
from gearjax.config.sections import Settings
from gearjax.data.overlap import place_of
from gearjax.data.splits import Windows
from gearjax.models.layer_table import Layer
from gearjax.training.trial import Trial

FORMAT = 3

Dotted = Annotated[Settings, PlainValidator(dotted.checked), PlainSerializer(dotted.flatten)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Environment(Record):
    versions: dict[str, str]
    device: str
    precision: str


class Entry(Record):
    """One variant on one fold. The strings after `fold` are digests."""

    variant: str
    fold: str
    data: str
    trial: str
    folder: str  # under trials/; nearly always the trial's digest
    head: str
    tests: dict[str, str]  # by name; the fold's own comes first
    settings: Dotted
    # For a point of `tune.grid`, its name. Such an entry is only validated, and is in no result.
    candidate: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.variant, self.fold, self.candidate


class Manifest(Record):
    format: int = FORMAT
    command: str | None
    environment: Environment
    config: Dotted
    variants: list[str]
    entries: list[Entry]  # by variant, then by fold
    data: dict[str, list[Any]]  # the columns of the first variant's table of classes
    recordings: dict[str, dict[str, str]]  # for each data digest, each recording's SHA-256


class Card(Record):
    """What a trial's data was like."""

    classes: tuple[str, ...]
    sensors: tuple[str, ...]
    columns: tuple[str, ...]  # of the first file, chosen or not
    sample_rate: float | None  # Hz
    source_rates: tuple[float, ...]  # Hz, before resampling
    overruled: tuple[tuple[float, float], ...] = ()  # rates that files stated, and the true ones
    strides: tuple[int, ...] = ()  # `sample_rate` over each sensor's own, if their rates differ
    order_names: tuple[str, ...] = ()  # the orders that the model reads
    band: float | None = None  # Hz from which all were emptied, if their rates differed
    levelled: bool = False  # whether each recording was scaled to one loudness
    recordings: tuple[str, ...]  # the tested ones
    same_recordings: bool  # whether the training also took windows from any of those
    # If recordings share samples: the one that each tested one is part of, and where it starts.
    cut_from: tuple[tuple[str, int], ...] = ()
    parameters: int
    layers: tuple[Layer, ...] = ()

    @classmethod
    def of(cls, trial: Trial) -> "Card":
        dataset, fold = trial.data.dataset, trial.fold

        def origin(index: int) -> tuple[str, int]:
            timeline, start = place_of(dataset.places, index)
            return dataset.recordings[timeline].name, start or 0

        def sources(*parts: Windows) -> set[str]:
            return {origin(x)[0] for part in parts for x in np.unique(part.recording).tolist()}

        tested = np.unique(fold.test.recording).tolist()
        # Only cwru12's normal runs are faster, so a new recording is taken to be at 12 kHz.
        is_nominal = trial.settings.data.dataset == "cwru12"
        return cls(
            classes=fold.classes,
            sensors=dataset.sensors,
            columns=dataset.recordings[0].columns,
            sample_rate=dataset.sample_rate,
            source_rates=dataset.source_rates[:1] if is_nominal else dataset.source_rates,
            overruled=dataset.overruled,
            strides=dataset.strides,
            order_names=trial.preprocess.needs.orders,
            band=dataset.band,
            levelled=dataset.levelled,
            recordings=tuple(dataset.recordings[index].name for index in tested),
            same_recordings=bool(sources(fold.test) & sources(*trial.learnt_from)),
            cut_from=tuple(map(origin, tested)) if dataset.places else (),
            parameters=trial.parameters,
            layers=trial.layers,
        )
