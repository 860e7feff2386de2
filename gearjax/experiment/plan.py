"""Lists the trials that a study needs, each once, and checks them before any is started."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gearjax.config import dotted
from gearjax.config.sections import Data, Settings
from gearjax.data import assembly, silence
from gearjax.data.assembly import Dataset
from gearjax.data.protocols import Protocols
from gearjax.data.recording import Recording
from gearjax.errors import InputError
from gearjax.evaluation import heads, tests
from gearjax.evaluation.evaluate import perturbed
from gearjax.evaluation.tests import Test
from gearjax.inputs.windows import FoldData
from gearjax.models import build
from gearjax.runs import fingerprints, identity
from gearjax.runs.records import Entry
from gearjax.runtime import devices, limits, tracing
from gearjax.training import discriminant, methods
from gearjax.training.trial import Trial

_SEED_IT = "Seed its random numbers."


@dataclass
class Plan:
    entries: list[Entry] = field(default_factory=list)  # by variant, then by fold
    trials: dict[str, Trial] = field(default_factory=dict)  # by digest
    tests: dict[tuple[str, str], Test] = field(default_factory=dict)  # by data and own digest
    recordings: dict[str, dict[str, str]] = field(default_factory=dict)  # as in the manifest
    templates: dict[str, str] = field(default_factory=dict)  # by variant: its name in the config

    def only(self, templates: Sequence[str]) -> "Plan":
        """The part for those variants, as the config names them."""
        entries = [x for x in self.entries if self.templates[x.variant] in templates]
        trials = {x.trial: self.trials[x.trial] for x in entries}
        return replace(self, entries=entries, trials=trials)

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(entry.variant for entry in self.entries))

    @property
    def folds(self) -> list[FoldData]:
        return list(dict.fromkeys(trial.data for trial in self.trials.values()))


def make(variants: Mapping[str, Settings], recordings: Sequence[Recording] | None = None) -> Plan:
    """Reads the data, and lays out each variant on each of its folds."""
    if any(settings.plugins for settings in variants.values()) or not fingerprints.source_digest():
        tracing.forget()
    for settings in variants.values():  # a missing plug-in is refused before any file is read
        build.network(settings, sensors=1, classes=2)
        methods.make(settings.train.method)
        heads.make(settings.head)

    plan, shelf = Plan(), _Shelf(recordings)
    for template, common in variants.items():
        dataset, checksums = shelf.dataset(common.data)
        data = identity.of_data(checksums)
        plan.recordings[data] = checksums
        _check_labels(dataset, variants.values())
        for name, settings in _for_each_sensor(template, common, dataset.sensors):
            if name in plan.variants:
                raise InputError(f"Two variants are named {name}. Rename one.")
            plan.templates[name] = template
            for fold_data in shelf.folds(settings):
                _add(plan, name, Trial(settings, fold_data), data)
    return plan


class _Shelf:
    """Reads each dataset once, and cuts each fold once."""

    def __init__(self, recordings: Sequence[Recording] | None) -> None:
        self._given = recordings
        self._datasets: dict[tuple, tuple[Dataset, dict[str, str]]] = {}
        self._folds: dict[tuple, list[FoldData]] = {}

    def dataset(self, data: Data) -> tuple[Dataset, dict[str, str]]:
        """With its checksums."""
        if data.source not in self._datasets:
            dataset = assembly.load(data, self._given)
            self._datasets[data.source] = dataset, identity.recorded(data, dataset.checksums())
        dataset, checksums = self._datasets[data.source]
        _check_size(data, dataset)
        return dataset, checksums

    def folds(self, settings: Settings) -> list[FoldData]:
        data, test = settings.data, settings.test
        key = data, test.held_out, test.shots, *test.fold_protocols
        if key not in self._folds:
            dataset = self.dataset(data)[0]
            protocols = Protocols(
                dataset.recordings,
                data.window,
                data.shares,
                data.split,
                data.windows_per_class,
                data.train_windows,
                data.seed,
                test.held_out,
                test.shots,
                dataset.places,
                fold_count=data.folds,
            )
            folds = [
                silence.without_silence(fold, dataset.recordings, data.window)
                for fold in protocols.folds(test.fold_protocols)
            ]
            self._folds[key] = [FoldData(dataset, fold, data.window) for fold in folds]
        return self._folds[key]


def _add(plan: Plan, variant: str, trial: Trial, data: str) -> None:
    settings, fold = trial.settings, trial.data.fold
    _check_target(trial)
    _check_memory(trial)
    digest = identity.of_trial(settings, fold.name, data, fold.decisions)
    plan.trials.setdefault(digest, trial)
    _check_code(trial)

    own = {identity.of_test(fold.protocol): Test(fold.protocol)}
    for part in settings.test.perturbations if fold.protocol == "clean" else ():
        made = tests.make(part, trial.data.dataset.sensors)
        for test in made if part.is_plugin else ():
            if (data, identity.of_test(test.name, part)) not in plan.tests:
                _check_test(trial, test)
        own |= {identity.of_test(test.name, part): test for test in made}
    by_name = {test.name: key for key, test in own.items()}
    if len(by_name) < len(own):
        raise InputError(
            f"Two tests of {variant} have one name, among {', '.join(by_name)}. Rename one."
        )
    for key, test in own.items():  # one name may mean another sensor in other data
        plan.tests.setdefault((data, key), test)
    plan.entries.append(
        Entry(
            variant=variant,
            fold=fold.name,
            data=data,
            trial=digest,
            folder=digest,
            head=identity.of_head(settings.head),
            tests=by_name,
            settings=settings,
        )
    )


def _for_each_sensor(
    name: str, settings: Settings, sensors: Sequence[str]
) -> Iterator[tuple[str, Settings]]:
    if "{sensor}" not in name:
        yield name, settings
        return
    for sensor in sensors:
        yield name.replace("{sensor}", sensor), dotted.changed(settings, {"model.sensors": sensor})


def _check_labels(dataset: Dataset, variants: Iterable[Settings]) -> None:
    """A recording that nothing would use has more likely lost its label."""
    last = dataset.recordings[-1]
    if not last.label and all(x.train.method.name == "supervised" for x in variants):
        raise InputError(
            f"{last.name} has no label. Give it its class or, to adapt to unlabelled recordings, "
            "set train.method=matching."
        )


def _check_target(trial: Trial) -> None:
    fold = trial.data.fold
    if (
        getattr(methods.make(trial.settings.train.method), "needs_target", False)
        and not fold.target
    ):
        raise InputError(
            f"train.method={trial.settings.train.method.name} adapts to unlabelled windows, and "
            f"the {fold.name} test has none. Set test.protocols=transfer, or list files with an "
            "empty label in the manifest."
        )


def _check_code(trial: Trial) -> None:
    """Tries the training and the head out, so that a fault in either costs no waiting."""
    head = trial.settings.head
    if trial.settings.plugins or trial.adapts:
        assert trial.traced
    if head.is_plugin:
        first, second = (fingerprints.of_head(head, trial.network, trial.preprocess) for _ in "12")
        if first.change(second):
            raise InputError(f"{head.name} gives another result each time. {_SEED_IT}")


def _check_test(trial: Trial, test: Test) -> None:
    if not np.allclose(perturbed(trial, test), perturbed(trial, test)):
        raise InputError(f"The test {test.name} gives another result each time. {_SEED_IT}")


def _check_size(data: Data, dataset: Dataset) -> None:
    if len(dataset.sensors) < data.min_sensors:
        raise InputError(
            f"This study needs {data.min_sensors} sensors, and the data has only "
            f"{', '.join(dataset.sensors)}. Choose more with data.sensors, or another dataset."
        )
    windows = (data.windows_per_class or 0) * len({x.label for x in dataset.recordings})
    needed = 4 * windows * len(dataset.sensors) * data.window
    limits.require_host_memory(
        needed, f"Cutting {windows} windows", "Lower data.windows_per_class."
    )


def _check_memory(trial: Trial) -> None:
    fold, steps, seeds = trial.data.fold, trial.preprocess, trial.settings.seeds
    windows = sum(map(len, fold.all_parts.values()))
    batch = min(trial.settings.train.batch_size, len(fold.train))
    input_bytes = 4 * sum(x.size for x in steps.shapes())
    activations = 40 * batch * input_bytes
    if isinstance(trial.learner, discriminant.ClosedForm):  # it holds all that it draws, thrice
        solvers = min(seeds, devices.cores()) if devices.on_cpu() else 1
        activations += solvers * 3 * trial.learner.drawn(len(fold.train)) * input_bytes
    on_device = windows * input_bytes + seeds * trial.state_bytes + activations
    samples, features = len(steps.sensors) * steps.length, seeds * trial.settings.model.hidden
    on_host = 4 * 2 * windows * (samples + features)  # each with one copy

    what = f"Training {seeds} seeds of {trial.parameters} parameters on {windows} windows"
    fix = "Use fewer seeds or sensors, a smaller batch, or lower data.windows_per_class."
    needed = on_device + on_host if devices.on_cpu() else on_device
    limits.require_memory(needed, devices.free_memory(), what, fix)
    limits.require_host_memory(on_host, what, fix)
