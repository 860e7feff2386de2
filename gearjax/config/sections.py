"""Every config key, with its default and the values it may take.

A new key's default must be the earlier behaviour: stored runs do not list it.
"""

import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from gearjax.config.plugins import Part
from gearjax.config.rules import (
    MANY,
    BelowOne,
    Chance,
    Count,
    Decibels,
    Flag,
    NotNegative,
    Orders,
    Positive,
    Section,
    Sensors,
    Text,
    between,
    by_class,
    part,
    wanted,
    whole,
)
from gearjax.runtime import limits


def _in(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError as error:
        raise ValueError from error
    return name


DATASETS = {
    **_in("gearjax.datasets.simulated", "simulated"),
    **_in("gearjax.datasets.simulated_bearings", "simulated_bearings"),
    **_in("gearjax.datasets.cwru", "cwru48", "cwru12"),
    **_in("gearjax.datasets.phm09", "phm09", "phm09_helical"),
    **_in("gearjax.datasets.seu", "seu"),
    **_in("gearjax.datasets.folder", "folder"),
}
VIEWS = _in(
    "gearjax.inputs.views",
    "waveform",
    "spectrogram",
    "spectrum_image",
    "spectrum",
    "envelope_spectrum",
    "welch",
    "spectral_shape",
    "signature",
    "wavelet_packets",
    "band_energies",
    "scalogram",
    "order_spectrum",
    "envelope_order_spectrum",
    "order_evidence",
)
# These join the towers' decisions, and so leave the training as it is.
RULES = _in("gearjax.evaluation.decisions", "mean", "product", "dempster_shafer")
FUSIONS = {
    "concatenate": "gearjax.models.fusions:Concatenate",
    "gating": "gearjax.models.fusions:Gating",
    "attention": "gearjax.models.fusions:Attention",
    "cross_attention": "gearjax.models.fusions:CrossAttention",
    "graph": "gearjax.models.fusions:Graph",
    **RULES,
}
HEADS = {"softmax": "gearjax.evaluation.heads:Softmax", "svc": "gearjax.evaluation.svc:Svc"}
METHODS = {
    "supervised": "gearjax.training.methods:Supervised",
    "adabn": "gearjax.training.alignment:AdaBn",
    "mmd": "gearjax.training.alignment:Mmd",
    "dann": "gearjax.training.alignment:Dann",
    "cdan": "gearjax.training.alignment:Cdan",
    "matching": "gearjax.training.matching:Matching",
    "contrastive": "gearjax.training.contrastive:Contrastive",
}
OPTIMIZERS = _in("optax", "adamw", "adam", "sgd", "rmsprop", "lion")
# A protocol makes folds of its own. Any other test perturbs the clean fold's test windows.
PROTOCOLS = _in(
    "gearjax.data.protocols",
    "clean",
    "unseen_condition",
    "few_shot",
    "unseen_size",
    "transfer",
    "transfer_healthy",
    "unseen_fault",
    "unseen_machine",
    "supported",
)
TESTS = _in("gearjax.evaluation.tests", "noise", "sensor_lost", "sensor_noisy")

METHOD_KEYS = ("denoise.", "model.", "svc.", "train.", "augment.")  # all but the data and the tests

Window = Annotated[int, whole(limits.MIN_WINDOW, limits.MAX_WINDOW)]
SeedCount = Annotated[int, whole(1, limits.MAX_SEEDS)]
Module = Annotated[Part, part({})]
Folder = Annotated[Text, AfterValidator(lambda x: x and os.path.abspath(os.path.expanduser(x)))]
Dataset = Annotated[
    str,
    Field(pattern=f"^({'|'.join(DATASETS)}|arrays|.+:.+)$"),
    wanted(f'{", ".join(DATASETS)}, or your own "module:name"'),
]
Encoding = Annotated[str, AfterValidator(_known_encoding), wanted("an encoding, such as cp1252")]
Rank = Annotated[
    Annotated[int, whole(1, limits.MAX_RANK)] | Literal["auto", "off"],
    BeforeValidator(lambda value: value or "off"),
]


class ReadOptions(Section):
    """The keys that say how to read a recording. `read` and `predict` take them too."""

    sample_rate: Positive | None = None
    layout: Literal["auto", "rows", "sensors"] = "auto"
    label_column: Annotated[str | int | None, wanted("auto, a name, a position, or None")] = "auto"
    decimal: Annotated[Literal["auto", ".", ","], wanted("auto, a point or a comma")] = "auto"
    encoding: Encoding = "utf-8"
    side_inputs: Annotated[tuple[str, ...], MANY, wanted("names")] = ()
    speed_column: Annotated[str | None, wanted("a name")] = None
    pulses_per_turn: Count | None = None
    rpm: Positive | None = None
    orders: Orders = ()

    @property
    def side_columns(self) -> tuple[str, ...]:
        """The columns that are read, but are no sensors."""
        return (*self.side_inputs, *filter(None, [self.speed_column]))


class Data(ReadOptions):
    dataset: Dataset = "simulated"
    root: Folder | None = None
    sensors: Sensors = ()
    min_sensors: Annotated[int, whole(1, 64)] = 1
    loads: Annotated[tuple[str | int | float, ...], MANY, wanted("names or numbers")] = ()
    speeds: Annotated[tuple[Count | Positive, ...], MANY, wanted("numbers above 0")] = ()
    resample_to: Positive | None = None
    band: Literal["common", "own"] = "common"
    window: Window = 2048
    split: Literal["disjoint", "random"] = "disjoint"
    shares: Annotated[tuple[Positive, ...], MANY] = (0.6, 0.2, 0.2)
    folds: Annotated[int, whole(2, 100)] | None = None
    windows_per_class: Count | None = None
    train_windows: Annotated[
        Count | tuple[tuple[str, Count], ...] | None,
        by_class("a whole number above 0, or a dict with one for some classes, as in worn=5"),
    ] = None
    seed: Annotated[int, whole(0, 2**31 - 1)] = 0

    @property
    def source(self) -> tuple:
        """What decides the recordings, as against how they are cut."""
        choice = self.dataset, self.root, self.sensors, self.loads, self.speeds, self.seed
        return (
            *choice,
            self.resample_to,
            self.band,
            *(getattr(self, x) for x in ReadOptions.model_fields),
        )


class Denoise(Section):
    rank: Rank = "off"


class BranchSection(Section):
    """One of `model.branches`. What it leaves out comes from the model's own keys."""

    sensors: Sensors = ()
    view: Annotated[Part, part(VIEWS)] | None = None
    encoder: Literal["model"] | Module | None = "model"
    tower: Annotated[int, whole(0, 63)] | None = None


class ModelSection(Section):
    sensors: Sensors = ()
    branches: Annotated[
        tuple[BranchSection, ...],
        MANY,
        wanted("dicts with any of the keys sensors, view, encoder and tower"),
    ] = ()
    crop: Window | None = None
    views: Annotated[tuple[Annotated[Part, part(VIEWS)], ...], MANY] = (Part.of("waveform", VIEWS),)
    centre: Literal["channel", "position"] = "channel"
    encoder: Annotated[tuple[Module | None, ...], MANY] = (None,)
    fusion_level: Literal["data", "feature", "decision"] = "feature"
    fusion: Annotated[Part, part(FUSIONS)] = Part.of("concatenate", FUSIONS)
    temporal: Module | None = None
    dropout: BelowOne = 0.0
    hidden: Annotated[int, whole(0, 2**14)] = 0
    activation: Literal["relu", "tanh", "gelu"] = "relu"
    last_layer: Literal["dense", "discriminant"] = "dense"
    classifier: Annotated[Part, part(HEADS)] = Part.of("softmax", HEADS)
    init_from: Folder | None = None
    init_variant: Text | None = None

    @property
    def plugins(self) -> list[Part]:
        """The user's own code in the network and its views."""
        parts: list[Any] = [*self.views, *self.encoder, self.fusion, self.temporal]
        parts += [x for branch in self.branches for x in (branch.view, branch.encoder)]
        return list(dict.fromkeys(x for x in parts if isinstance(x, Part) and x.is_plugin))


class SvcSection(Section):
    c: Positive = 0.75
    gamma: Positive | Literal["scale"] = 0.14


class Train(Section):
    method: Annotated[Part, part(METHODS)] = Part.of("supervised", METHODS)
    # Epsilon is that of the Keras that the papers used.
    optimizer: Annotated[Part, part(OPTIMIZERS)] = Part.of(
        dict(target="adamw", eps=1e-7), OPTIMIZERS
    )
    epochs: Annotated[int, whole(1, 10**5)] = 50
    batch_size: Annotated[int, whole(1, 2**16)] = 32
    learning_rate: Positive = 1e-3
    decay: NotNegative = 0.0
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: NotNegative = 0.0
    label_smoothing: BelowOne = 0.0
    loss: Literal["cross_entropy", "cosine"] = "cross_entropy"
    class_weight: Annotated[
        Literal["balanced"] | tuple[tuple[str, Positive], ...] | None,
        by_class("balanced, or a dict with a number above 0 for some classes, as in worn=5"),
    ] = None
    min_epoch_windows: Annotated[int, whole(0, 10**7)] = 0
    precision: Literal["float32", "bfloat16"] = "float32"
    select: Literal["last", "best"] = "last"
    freeze: Annotated[tuple[str, ...], MANY, wanted("names of the model's parts")] = ()
    seed_group: SeedCount | None = None
    tensorboard: Flag = False


class Augment(Section):
    crop: Flag = False
    stretch: BelowOne = 0.0
    gain_db: Annotated[float, between(0, 60)] = 0.0
    noise: Chance = 0.0
    snr_db: Annotated[tuple[Decibels, ...], MANY] = (-6.0, 20.0)
    lone_noise: Chance = 0.0
    keep_level: Chance = 0.0
    drop_sensor: Chance = 0.0
    transforms: Annotated[tuple[Module, ...], MANY] = ()

    @property
    def active(self) -> bool:
        built_in = self.crop, self.stretch, self.gain_db, self.noise, self.drop_sensor
        return any([*built_in, *self.transforms])


class TestSection(Section):
    protocols: Annotated[tuple[Annotated[Part, part(PROTOCOLS | TESTS)], ...], MANY] = (
        Part.of("clean", PROTOCOLS),
    )
    snr_db: Annotated[tuple[Decibels, ...], MANY] = ()
    held_out: Annotated[str | float | None, wanted("a condition's name or number")] = None
    shots: Count = 5

    @property
    def perturbations(self) -> list[Part]:
        noises = [Part.of(dict(target="noise", snr_db=level), TESTS) for level in self.snr_db]
        return noises + [x for x in self.protocols if x.name not in PROTOCOLS]

    @property
    def fold_protocols(self) -> list[str]:
        """A perturbation asks for the clean fold."""
        names = [x.name if x.name in PROTOCOLS else "clean" for x in self.protocols]
        return list(dict.fromkeys(names))


class Tune(Section):
    """Settings that each variant chooses by validation, on each of its folds."""

    grid: Annotated[dict[str, list[Any]], wanted("a dict of key: values")] = {}  # noqa: RUF012
    seeds: SeedCount = 3


class Settings(Section):
    """A study, or one of its variants."""

    name: Text = "study"
    seeds: SeedCount = 10
    reference: Text = ""
    variants: Annotated[dict[str, dict[str, Any]], wanted("a dict of name: {key: value}")] = {}  # noqa: RUF012
    goal: Literal["choose", "compare"] = "choose"
    choose_by: Literal["accuracy", "macro_f1"] = "accuracy"
    subsets: Flag = False
    match_parameters: Annotated[str, wanted("a variant's name")] = ""
    tune: Tune = Tune()
    data: Data = Data()
    denoise: Denoise = Denoise()
    model: ModelSection = ModelSection()
    svc: SvcSection = SvcSection()
    train: Train = Train()
    augment: Augment = Augment()
    test: TestSection = TestSection()

    @property
    def length(self) -> int:
        """Samples of each window that the model takes."""
        return min(self.data.window, self.model.crop or self.data.window)

    @property
    def head(self) -> Part:
        """The classifier; the SVC's arguments have a section of their own.

        It also holds the decision rule, unless that is the mean, which any head gets.
        """
        chosen, rule = self.model.classifier, self.model.fusion.name
        if rule in RULES and rule != "mean":
            return Part.of(dict(target=chosen.name, rule=rule), HEADS)
        if chosen.name != "svc":
            return chosen
        return Part.of(dict(target="svc") | self.svc.model_dump() | chosen.arguments, HEADS)

    @property
    def plugins(self) -> list[Part]:
        """The user's own code that shapes the training."""
        training = [self.train.method, self.train.optimizer, *self.augment.transforms]
        return self.model.plugins + [x for x in training if x.is_plugin]

    @property
    def has_plugins(self) -> bool:
        """Whether any of the user's own code takes part, in a head or a test too."""
        return bool(self.plugins) or any(x.is_plugin for x in (self.head, *self.test.protocols))


def keys() -> Iterator[tuple[str, Any]]:
    """Each dotted key, with its pydantic field."""
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, Section):
            inner = type(field.default).model_fields
            yield from ((f"{name}.{key}", each) for key, each in inner.items())
        else:
            yield name, field
