"""Lists the trials that a study needs, each once, and checks them before any is started."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from flax.traverse_util import flatten_dict

from gearjax.config import dotted, plugins, sweep
from gearjax.config.sections import Data, Settings
from gearjax.data import assembly, silence
from gearjax.data.assembly import Dataset
from gearjax.data.protocols import Protocols
from gearjax.data.recording import Recording
from gearjax.errors import InputError, suggest
from gearjax.evaluation import heads, tests
from gearjax.evaluation.evaluate import perturbed
from gearjax.evaluation.tests import Test
from gearjax.experiment import starts, templates, watching, widths
from gearjax.inputs.windows import FoldData
from gearjax.models import layer_table
from gearjax.models.network import is_within
from gearjax.runs import fingerprints, identity
from gearjax.runs.records import Entry
from gearjax.runs.run import Run
from gearjax.runtime import devices, limits, tracing
from gearjax.training import discriminant, methods
from gearjax.training.trial import Trial

_log = logging.getLogger(__name__)
_SEED_IT = "Seed its random numbers."


@dataclass
class Plan:
    entries: list[Entry] = field(default_factory=list)  # by variant, then by fold
    trials: dict[str, Trial] = field(default_factory=dict)  # by digest
    tests: dict[tuple[str, str], Test] = field(default_factory=dict)  # by data and own digest
    recordings: dict[str, dict[str, str]] = field(default_factory=dict)  # as in the manifest
    templates: dict[str, str] = field(default_factory=dict)  # by variant: its name in the config
    # For each candidate of `tune.grid`, by its key: the variant's entry if that candidate wins.
    winners: dict[tuple[str, ...], Entry] = field(default_factory=dict)

    def only(self, templates: Sequence[str]) -> "Plan":
        """The part for those variants, as the config names them."""
        return self._of([x for x in self.entries if self.templates[x.variant] in templates])

    def candidates(self) -> "Plan":
        return self._of([x for x in self.entries if x.candidate])

    def tuned(self, chosen: Iterable[tuple[str, ...]]) -> "Plan":
        """Replaces each set of candidates with the variant's entry for the `chosen` key in it."""
        keys = set(chosen)
        kept = [x for x in self.entries if x.key in keys or not x.candidate]
        return self._of([self.winners.get(x.key, x) for x in kept])

    def stages(self) -> list["Plan"]:
        """Its parts in the order of training: a variant comes after any that it starts from."""
        stage_of = dict.fromkeys(self.variants, 0)
        for entry in self.entries:
            if start := self.trials[entry.trial].start:
                stage_of[entry.variant] = max(stage_of[entry.variant], start.stage)
        return [
            self._of([x for x in self.entries if stage_of[x.variant] == stage])
            for stage in sorted(set(stage_of.values()))
        ]

    def started(self, run: Run) -> "Plan":
        """With the first weights that its trials take from the run's earlier stages."""
        return replace(self, trials={key: starts.loaded(x, run) for key, x in self.trials.items()})

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(entry.variant for entry in self.entries))

    @property
    def folds(self) -> list[FoldData]:
        return list(dict.fromkeys(trial.data for trial in self.trials.values()))

    def _of(self, entries: list[Entry]) -> "Plan":
        return replace(
            self, entries=entries, trials={x.trial: self.trials[x.trial] for x in entries}
        )


def make(variants: Mapping[str, Settings], recordings: Sequence[Recording] | None = None) -> Plan:
    """Reads the data, and lays out each variant on each of its folds."""
    if any(settings.plugins for settings in variants.values()) or not fingerprints.source_digest():
        tracing.forget()
    for settings in variants.values():  # a missing plug-in is refused before any file is read
        for part in settings.plugins:
            plugins.resolve(part.path)
        methods.make(settings.train.method)
        heads.make(settings.head)
        if settings.train.tensorboard:
            watching.require_tensorboard()

    shelf = _Shelf(recordings)
    spelt, named_as = _spelt_out(variants, shelf)
    plan = Plan(templates=named_as)
    for name in spelt:
        settings = _with_matched_size(name, spelt, shelf)
        checksums = shelf.dataset(settings.data)[1]
        plan.recordings[data := identity.of_data(checksums)] = checksums
        for fold_data in shelf.folds(settings):
            _add(plan, name, settings, fold_data, data)
    return plan


def first_trials(
    variants: Mapping[str, Settings], recordings: Sequence[Recording] | None = None
) -> dict[str, Trial]:
    """Each variant on its first fold. Unlike `make`, it traces and checks none of their code."""
    shelf = _Shelf(recordings)
    spelt, _ = _spelt_out(variants, shelf)
    trials = {name: Trial(settings, shelf.folds(settings)[0]) for name, settings in spelt.items()}
    for trial in trials.values():
        _check_target(trial)
    return trials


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


def _spelt_out(
    variants: Mapping[str, Settings], shelf: _Shelf
) -> tuple[dict[str, Settings], dict[str, str]]:
    """By their full names, the variants' settings and their names in the config."""
    spelt, named_as = {}, {}
    for template, common in variants.items():
        dataset, _ = shelf.dataset(common.data)
        _check_labels(dataset, variants.values())
        for name, settings in templates.expand(template, common, dataset):
            if name in spelt:
                raise InputError(f"Two variants are named {name}. Rename one.")
            spelt[name], named_as[name] = settings, template
    return spelt, named_as


def _with_matched_size(name: str, variants: Mapping[str, Settings], shelf: _Shelf) -> Settings:
    """The variant's settings, with the widths that give it the size of `match_parameters`."""
    settings = variants[name]
    if not (other := settings.match_parameters):
        return settings
    if other not in variants:
        raise InputError(
            f"match_parameters is {other}, which is no variant. {suggest(other, variants)}"
        )

    def count(each: Settings) -> int:
        return Trial(each, shelf.folds(each)[0]).parameters

    wanted = count(variants[other])
    settings = widths.matched(settings, wanted, count)
    if abs(count(settings) / wanted - 1) > widths.TOLERANCE:
        _log.warning(
            "%s has %d parameters and %s has %d. No width in the model brings them nearer.",
            *(name, count(settings), other, wanted),
        )
    return dotted.changed(settings, {"match_parameters": ""})


def _add(plan: Plan, variant: str, settings: Settings, fold_data: FoldData, data: str) -> None:
    """Adds a variant on a fold or, if it has settings to choose there, its candidates."""
    grid, untuned = settings.tune.grid, dotted.changed(settings, {"tune.grid": {}})
    if not (grid and len(fold_data.fold.validation)):
        plan.entries.append(_entry(plan, variant, Trial(untuned, fold_data), data))
        return
    for name, changes in sweep(grid).items():
        winner = _entry(plan, variant, Trial(dotted.changed(untuned, changes), fold_data), data)
        few = winner.settings.model_copy(
            update=dict(seeds=min(settings.seeds, settings.tune.seeds))
        )
        own_test = dict(list(winner.tests.items())[:1])
        plan.entries.append(
            winner.model_copy(update=dict(candidate=name, settings=few, tests=own_test))
        )
        plan.winners[plan.entries[-1].key] = winner


def _entry(plan: Plan, variant: str, trial: Trial, data: str) -> Entry:
    """Checks a trial, and adds it and its tests to the plan."""
    settings, fold = trial.settings, trial.data.fold
    _check_target(trial)
    _check_memory(trial)
    trial = _with_start(trial, plan)
    _check_frozen(trial)
    decisions = (*fold.decisions, *_machines(trial), *([trial.start.digest] if trial.start else []))
    digest = identity.of_trial(settings, fold.name, data, decisions)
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
    return Entry(
        variant=variant,
        fold=fold.name,
        data=data,
        trial=digest,
        folder=digest,
        head=identity.of_head(settings.head),
        tests=by_name,
        settings=settings,
    )


def _with_start(trial: Trial, plan: Plan) -> Trial:
    named = trial.settings.model.init_from, trial.settings.model.init_variant
    # The variants of a sweep share one reading of their start, and one search of the test set.
    start = trial.data.keep(
        ("start", *named), lambda: starts.find(trial, plan.entries, plan.trials)
    )
    if not start:
        return trial
    wanted = layer_table.variable_shapes(trial.network, *trial.preprocess.shapes())
    start = start.fitted_to(wanted, trial.fold.classes)
    if start.seeds and start.seeds < trial.settings.seeds:
        raise InputError(
            f"Each seed starts from its own weights, but seeds is {trial.settings.seeds} and "
            f"{start.name} has {start.seeds}. Train more there, lower seeds, or start all from "
            "the checkpoint of model.save(path, seed=0)."
        )
    return replace(trial, start=start)


def _check_frozen(trial: Trial) -> None:
    shapes = layer_table.variable_shapes(trial.network, *trial.preprocess.shapes())
    names, paths = trial.settings.train.freeze, list(flatten_dict(shapes["params"], sep="/"))
    for name in names:
        parts = {x.partition("/")[0] for x in paths if is_within(x, [name])}
        if not parts:
            layers = [x.name for x in trial.layers if x.parameters]
            raise InputError(
                f"train.freeze names {name}, which has no weights in this model. "
                f"{suggest(name, dict.fromkeys([*shapes['params'], *layers]))}"
            )
        if trial.start and (new := sorted(parts - set(trial.start.parts))):
            raise InputError(
                f"train.freeze names {name}, but {trial.start.name} has no weights that fit "
                f"{new[0]}, so it would stay random. Leave it out."
            )
    if names and all(is_within(x, names) for x in paths):
        raise InputError(
            "train.freeze names every weight, so none would learn. Leave one part out."
        )


def _machines(trial: Trial) -> list[str]:
    """A digest of the speeds and orders, if the model reads them. None may be missing."""
    needs, first = trial.preprocess.needs, np.zeros(1, int)
    if not (needs.speed or needs.orders):
        return []
    recordings = trial.data.dataset.recordings
    for x in recordings:  # this also refuses windows of too few turns
        needs.of(x, first, trial.preprocess.length)
    each = [needs.of(x, first, x.signal.shape[1]) for x in recordings]
    return [identity.digest([f"{x:.4g}" for context in each for x in np.hstack(context).flat])]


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
    if trial.settings.plugins or trial.settings.train.method.name != "supervised":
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
    windows = sum(map(len, fold.all_parts.values())) + len(trial.withheld or ())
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
