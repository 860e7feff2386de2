"""Lists the trainings that a study needs, each once, and checks them before any is started."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from gearjax import build, devices, limits, plugins, probes
from gearjax.data import dataset as datasets
from gearjax.data.dataset import Dataset
from gearjax.data.protocols import Fold, Protocols
from gearjax.data.recording import Recording
from gearjax.errors import InputError, blaming
from gearjax.fingerprints import Fingerprint
from gearjax.preprocess import Preprocess
from gearjax.settings import DATASETS, Settings, section
from gearjax.training.step import Trainer

_SOURCE = ("dataset", "root", "sensors", "loads", "speeds", "seed", "sample_rate", "resample_to")
_CUTTING = ("window", "shares", "split", "windows_per_class", "train_windows", "seed")


@dataclass(frozen=True)
class Job:
    """One training on one fold. Variants that differ only in their classifier share it."""

    settings: Settings
    dataset: Dataset
    fold: Fold
    preprocess: Preprocess
    trainer: Trainer
    parameters: int
    variants: dict[str, Settings] = field(default_factory=dict)

    @property
    def tests(self) -> dict[str, float | None]:
        """Each test's name, and the SNR in dB of the noise that it adds."""
        levels = self.settings["test.snr_db"] if self.fold.protocol == "clean" else []
        return {self.fold.protocol: None} | {f"noise_{level:g}db": level for level in levels}


@dataclass(frozen=True)
class Plan:
    variants: list[str]
    jobs: list[Job]

    def checksums(self) -> dict[str, str]:
        """Of the recordings."""
        checksums: dict[str, str] = {}
        for number, dataset in enumerate(
            {id(job.dataset): job.dataset for job in self.jobs}.values()
        ):
            suffix = f" (data {number + 1})" if number else ""
            checksums |= {name + suffix: x for name, x in dataset.checksums().items()}
        for job in self.jobs:
            checksums |= job.fold.checksums()
        return checksums

    def sources(self) -> dict[str, str]:
        """The checksum of each plug-in's file."""
        paths = [path for job in self.jobs for path in plugins.in_model(job.settings)]
        return {path: plugins.source_checksum(path) for path in paths}

    def fingerprints(self) -> dict[str, Fingerprint]:
        """Of each variant that has plug-ins, on its first fold."""
        probe = cache(probes.of_training)  # variants often share their model
        found: dict[str, Fingerprint] = {}
        for job in self.jobs:
            paths = plugins.in_model(job.settings)
            if paths and not job.variants.keys() <= found.keys():
                fix = "A plug-in must also run with train=True, and have a gradient."
                with blaming(f"The model with {', '.join(paths)} failed", fix):
                    found |= dict.fromkeys(job.variants, probe(job.trainer.network, job.preprocess))
        return found


def make(variants: dict[str, Settings], recordings: Sequence[Recording] | None = None) -> Plan:
    """Reads the data and lays out the jobs, fold by fold, so that they can share its windows."""
    if any(map(plugins.in_model, variants.values())):
        probes.forget_traces()
    for settings in variants.values():
        build.network(settings, classes=2)  # a missing plug-in is refused before any file is read
    loaded: dict[str, Dataset] = {}
    cut: dict[str, list[Fold]] = {}
    jobs: dict[str, Job] = {}
    names: list[str] = []
    for template, settings in variants.items():
        data, test = section(settings, "data"), section(settings, "test")
        source = _key([data[key] for key in _SOURCE])
        dataset = loaded[source] = loaded.get(source) or _load(data, recordings)
        if len(dataset.sensors) < data["min_sensors"]:
            raise InputError(
                f"This study needs {data['min_sensors']} sensors, and the data has only "
                f"{', '.join(dataset.sensors)}. Choose more with data.sensors, or another dataset."
            )
        _refuse_large_counts(settings, dataset)
        options = {key: data[key] for key in _CUTTING} | {
            key: test[key] for key in ("held_out", "shots")
        }
        cutting = _key([source, options, test["protocols"]])
        protocols = Protocols(dataset.recordings, places=dataset.places, **options)
        cut[cutting] = cut.get(cutting) or protocols.folds(test["protocols"])
        for name, own in _for_each_sensor(template, settings, dataset.sensors).items():
            if name in names:
                raise InputError(f"Two variants are named {name}. Rename one.")
            names.append(name)
            shared = {
                key: x for key, x in own.items() if not key.startswith(("svc.", "model.classifier"))
            }
            for fold in cut[cutting]:
                key = _key([shared, fold.name])
                jobs[key] = jobs.get(key) or _job(own, dataset, fold)
                jobs[key].variants[name] = own
    order = [id(fold) for folds in cut.values() for fold in folds]
    return Plan(names, sorted(jobs.values(), key=lambda job: order.index(id(job.fold))))


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _load(data: dict[str, Any], recordings: Sequence[Recording] | None) -> Dataset:
    if (recordings is None) == (data["dataset"] == "arrays"):
        raise InputError(
            "This config was trained on arrays. Pass them to gearjax.run as recordings."
        )
    if recordings is None:
        target = DATASETS.get(data["dataset"], data["dataset"])
        recordings = datasets.call(target, **{key: data[key] for key in _SOURCE[1:6]})
    else:
        recordings = datasets.adopt(recordings, data["sensors"])
    by_position = any(isinstance(sensor, int) for sensor in data["sensors"])
    return datasets.assemble(recordings, by_position, data["sample_rate"], data["resample_to"])


def _for_each_sensor(name: str, settings: Settings, sensors: Sequence[str]) -> dict[str, Settings]:
    if "{sensor}" not in name:
        return {name: settings}
    return {name.replace("{sensor}", x): settings | {"model.sensors": [x]} for x in sensors}


def _refuse_large_counts(settings: Settings, dataset: Dataset) -> None:
    windows = (settings["data.windows_per_class"] or 0) * len({x.label for x in dataset.recordings})
    needed = 4 * windows * len(dataset.sensors) * settings["data.window"]
    limits.require_host_memory(
        needed, f"Cutting {windows} windows", "Lower data.windows_per_class."
    )


def _job(settings: Settings, dataset: Dataset, fold: Fold) -> Job:
    steps = build.preprocess(settings, dataset.sensors)
    trainer = build.trainer(settings, len(fold.classes))
    parameters = build.parameter_count(trainer.network, steps)
    windows = len(fold.train) + len(fold.validation) + len(fold.test)
    inputs = sum(x.size for x in build.input_shapes(steps))
    seeds, batch = settings["seeds"], min(trainer.batch_size, len(fold.train))
    # Windows and views; weights, Adam's moments and their next values; a step's activations.
    on_device = 4 * (windows * inputs + 6 * seeds * parameters + 40 * batch * inputs)
    on_host = (
        4 * windows * (2 * len(steps.sensors) * steps.length + 2 * seeds * settings["model.hidden"])
    )
    what = f"Training {seeds} seeds of {parameters} parameters on {windows} windows"
    fix = "Use fewer seeds or sensors, a smaller batch, or lower data.windows_per_class."
    limits.require_memory(on_device + on_host * devices.on_cpu(), devices.free_memory(), what, fix)
    limits.require_host_memory(on_host, what, fix)
    return Job(settings, dataset, fold, steps, trainer, parameters)
