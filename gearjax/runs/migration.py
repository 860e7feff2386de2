"""Turns runs of earlier formats into the present one. Nothing else knows what those were like.

Format 1 had a folder under models/ for each variant and fold, with all seeds in an Orbax
checkpoint. Format 2 already had trials/. But it took fingerprints only of plug-ins, and did not
record whether a test shared its recordings with the training.

Each format has a class with the same three members: `manifest`, in the present format;
`copy_trial`, to read a run without changing it; and `upgrade`, before a run is added to.
"""

import hashlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gearjax.config import dotted, paths, variants
from gearjax.config.sections import Settings
from gearjax.data.recording import unnamed
from gearjax.errors import InputError, blaming
from gearjax.evaluation import tests
from gearjax.evaluation.evaluate import Scores
from gearjax.inputs.preprocess import Preprocess, Scalers
from gearjax.models import build, layer_table
from gearjax.runs import checkpoints, files, identity
from gearjax.runs.blocks import Block, History, Tested, TrialFolder, Weights
from gearjax.runs.fingerprints import Fingerprint
from gearjax.runs.records import FORMAT, Card, Entry, Environment, Manifest
from gearjax.training import descent, step
from gearjax.training.learner import Hyper, Member, Progress

_METRICS = ("accuracy", "loss", "macro_f1", "softmax_accuracy")  # all that format 1 had
_MOST_SENSORS = 128


def reader(directory: Path, stored: Mapping[str, Any]) -> "Format1 | Format2 | None":
    """What reads a run whose run.json holds `stored`; None if it has the present format."""
    if stored["format"] == 1:
        return Format1(directory, stored)
    return Format2(directory, stored) if stored["format"] == 2 else None


class Format2:
    def __init__(self, directory: Path, stored: Mapping[str, Any]) -> None:
        self.directory, self._fingerprints = directory, stored["fingerprints"]
        self.manifest = Manifest(**{**stored, "format": FORMAT})

    def upgrade(self) -> None:
        """Brings the trials up to date where they are. It can be repeated."""
        for entry in self.manifest.entries:
            self._upgrade(entry, TrialFolder(self.directory / "trials" / entry.folder))

    def copy_trial(self, name: str, trials: Path) -> None:
        """Writes one trial under `trials` in the present format, unless it is there."""
        old, folder = self.directory / "trials" / name, TrialFolder(trials / name)
        if old.exists() and not folder.path.exists():
            shutil.copytree(old, folder.path, copy_function=shutil.copyfile)
            for entry in self.manifest.entries:
                if entry.folder == name:
                    self._upgrade(entry, folder)

    def _upgrade(self, entry: Entry, folder: TrialFolder) -> None:
        if (path := folder.path / "card.json").exists():
            card = files.read_json(path, "Delete it, and repeat the run's command.")
            card = dict(same_recordings=_same_recordings(entry, folder.tested())) | card
            card["layers"] = card.get("layers") or _layers(
                entry.settings, card["sensors"], len(card["classes"])
            )
            files.write_text(path, Card(**card).model_dump_json(indent=1))
        for block in folder.blocks(entry.settings.seeds):
            is_affected = entry.settings.has_plugins or entry.settings.model.last_layer != "dense"
            if not (block.is_trained and is_affected):
                continue
            weights = files.load_tree(block.folder / "weights.npz", "Restore it from a copy.")
            head = self._fingerprints.get(f"{entry.trial}-{entry.head}")
            found = dict(network=weights.get("probe"), head=head)
            if found := {part: Fingerprint(**x) for part, x in found.items() if x}:
                block.save_fingerprints(entry.head, found)
            if "scale" in weights["variables"]["params"]["logits_0"]:
                _fold_scales(weights["variables"]["params"], entry.settings)
                files.save_tree(block.folder / "weights.npz", weights)


def _fold_scales(params: dict[str, Any], settings: Settings) -> None:
    """Multiplies the learnt scale of format 2's discriminant into its weights.

    Format 2 also had weights for lost sensors when they were not asked for. Those are dropped.
    """
    cases = slice(None if settings.augment.drop_sensor else 1)
    for layer in (x for name, x in params.items() if name.startswith("logits_")):
        scale = np.exp(np.clip(50 * layer.pop("scale"), -4, 4))  # (seeds, cases, 1)
        layer["kernel"] = (layer["kernel"] * scale[..., None])[:, cases]
        layer["bias"] = (layer["bias"] * scale)[:, cases]


def _layers(settings: Settings, sensors: list[str], classes: int) -> tuple[layer_table.Layer, ...]:
    """The table of layers, which old runs may lack; empty if making it would run a plug-in."""
    if settings.model.plugins:
        return ()
    steps = Preprocess.of(settings, sensors)
    return layer_table.trace(build.network(settings, sensors, classes), *steps.shapes())


def _same_recordings(entry: Entry, tested: Tested) -> bool:
    """Infers whether the test's recordings were also trained on, which old runs did not record.

    A recording whose test windows begin at its first sample was held out whole. If they begin
    later, its earlier part was used for training.
    """
    first_starts = [tested.start[tested.recording == x].min() for x in np.unique(tested.recording)]
    return entry.settings.data.split == "random" or bool(max(first_starts) > 0)


class Format1:
    def __init__(self, directory: Path, stored: Mapping[str, Any]) -> None:
        self.directory, self.manifest = directory, _manifest(stored)

    def upgrade(self) -> None:
        """Writes trials/ beside the old files, which stay as they are. It can be repeated."""
        trials = self.directory / "trials"
        for entry in self.manifest.entries:
            self.copy_trial(entry.folder, trials)
            block = TrialFolder(trials / entry.folder).block(range(entry.settings.seeds))
            checkpoint = self.directory / "checkpoints" / f"{self._name(entry)}.npz"
            if checkpoint.exists() and not block.is_trained:
                block.save_checkpoint(_progress(checkpoint, entry.settings))

    def copy_trial(self, name: str, trials: Path) -> None:
        """Writes the finished models of one trial under `trials`, unless they are there."""
        folder = TrialFolder(trials / name)
        for entry in self.manifest.entries:
            old = self.directory / "models" / self._name(entry)
            block = folder.block(range(entry.settings.seeds))
            missing = [x for x in entry.tests.values() if not block.has("scores", entry.head, x)]
            if entry.folder == name and old.exists() and missing:
                _copy_model(old, entry, folder, block)
        reference = self.manifest.config.reference or self.manifest.variants[0]
        featured = next(x for x in self.manifest.entries if x.variant == reference)
        exhibits = self.directory / "exhibits.npz"
        if featured.folder == name and exhibits.exists() and not folder.exhibits.exists():
            with files.atomically(folder.exhibits) as partial:
                shutil.copyfile(exhibits, partial)

    def _name(self, entry: Entry) -> str:
        number = self.manifest.entries.index(entry)
        return f"{number:02d}-{files.slug(entry.variant)}-{files.slug(entry.fold)}"


def _manifest(stored: Mapping[str, Any]) -> Manifest:
    """Builds the present manifest from format 1's run.json, and computes the digests it lacks."""
    study = dotted.checked(stored["config"])
    templates = variants.resolve(study)
    plugins = {part.path for own in templates.values() for part in own.plugins}
    sections = {own.data.source: own.data for own in templates.values()}
    sources = list(sections)
    checksums: list[dict[str, str]] = [{} for _ in sources]
    for name, checksum in stored["checksums"].items():
        numbered = re.fullmatch(r"(.*) \(data (\d+)\)", name) if len(sources) > 1 else None
        if numbered:
            checksums[int(numbered[2]) - 1][numbered[1]] = checksum
        elif name not in plugins:
            checksums[0][name] = checksum
    checksums = [dict(zip(paths.short_names([*x]), x.values(), strict=True)) for x in checksums]
    checksums = list(map(identity.recorded, sections.values(), checksums))

    entries: list[Entry] = []
    trainings: dict[str, list[str]] = {}  # for each trial, the settings that it was trained under
    # Variants that would now share one trial, but were trained under different settings, keep a
    # folder each.
    for variant, fold in stored["models"]:
        settings = _settings_of(variant, templates)
        data = identity.of_data(checksums[sources.index(settings.data.source)])
        trial = identity.of_trial(settings, fold, data)
        headless = dotted.changed(
            settings, {"model.classifier": "softmax", "svc": Settings().svc.model_dump()}
        )
        known = trainings.setdefault(trial, [])
        if (training := headless.model_dump_json()) not in known:
            known.append(training)
        copy = known.index(training)
        protocol = fold.partition(" ")[0]
        digests = {protocol: identity.of_test(protocol)}
        for part in settings.test.perturbations if protocol == "clean" else ():
            digests |= {x.name: identity.of_test(x.name, part) for x in tests.make(part, ())}
        entries.append(
            Entry(
                variant=variant,
                fold=fold,
                data=data,
                trial=trial,
                folder=f"{trial}-{copy + 1}" if copy else trial,
                head=identity.of_head(settings.head),
                tests=digests,
                settings=settings,
            )
        )
    return Manifest(
        **{key: stored[key] for key in ("command", "environment", "variants", "data")},
        config=study,
        entries=entries,
        recordings={identity.of_data(each): each for each in checksums},
    )


def _settings_of(variant: str, templates: Mapping[str, Settings]) -> Settings:
    """A variant's settings, also if its name came from a template with "{sensor}" in it."""
    if variant in templates:
        return templates[variant]
    for template in sorted(templates, key=len, reverse=True):  # "cnn_gru_{sensor}", then "cnn_..."
        if match := re.fullmatch("(.+)".join(map(re.escape, template.split("{sensor}"))), variant):
            return dotted.changed(templates[template], {"model.sensors": match[1]})
    raise KeyError(variant)


def _copy_model(old: Path, entry: Entry, folder: TrialFolder, block: Block) -> None:
    fix = f"Restore it, or delete {old} and repeat the run's command to train it again."
    for name, checksum in files.read_json(old / "checksums.json", fix).items():
        file = old / name
        if not file.is_file() or hashlib.sha256(file.read_bytes()).hexdigest() != checksum:
            raise InputError(f"{file} is missing or damaged. {fix}")
    card = files.read_json(old / "model.json", fix)
    with np.load(old / "records.npz") as stored:
        records = dict(stored)
    arrays, _ = checkpoints.restore(old / "arrays")

    first = card["results"][0]
    tested = Tested(records["labels"], records["recording"], records["start"])
    same = _same_recordings(entry, tested)
    layers = _layers(entry.settings, card["sensors"], len(card["classes"]))
    described = Card(**card, parameters=first["parameters"], same_recordings=same, layers=layers)
    folder.describe(described, tested)
    if not block.is_trained:
        weights = Weights(arrays["variables"], Scalers(**arrays["scalers"]), arrays["finite"])
        seconds = np.full(len(block.seeds), first["train_seconds"])
        environment = Environment(**card["environment"])
        block.save_training(weights, History(records["history"], seconds, environment))
    states = {}
    for row, place in enumerate(np.flatnonzero(arrays["finite"]) if "svcs" in arrays else ()):
        states[int(place)] = [{key: x[row] for key, x in tower.items()} for tower in arrays["svcs"]]
    block.save_head(entry.head, states)
    for test, predictions in zip(card["tests"], records["predictions"], strict=True):
        rows = [row for row in card["results"] if row["test"] == test]
        metrics = {name: np.array([row[name] for row in rows], float) for name in _METRICS}
        # Format 1 validated only the softmax, also where an SVC decides.
        loss, accuracy = np.where(
            np.isnan(metrics["loss"]), np.nan, records["history"][:, -1, 2:].T
        )
        metrics |= dict(validation_accuracy=accuracy, validation_loss=loss)
        block.save_scores(entry.head, entry.tests[test], Scores(predictions, metrics))


def _progress(checkpoint: Path, settings: Settings) -> Progress:
    """Reads a checkpoint of format 1, which stored its arrays by position and without names.

    The names depend on the number of sensors, which was not stored either. So each number is tried
    until the state has as many arrays as the file.
    """
    fix = "Delete it to train this one model from the start; finished models are whole."
    with blaming(f"The checkpoint {checkpoint} is damaged", fix), np.load(checkpoint) as saved:
        leaves = [saved[f"arr_{index}"] for index in range(len(saved) - 2)]
        candidates = (_state_paths(settings, count) for count in range(1, _MOST_SENSORS + 1))
        names = next(x for x in candidates if len(x) >= len(leaves))
        seconds = np.full(settings.seeds, saved["seconds"] / settings.seeds)
        return Progress(dict(zip(names, leaves, strict=True)), saved["history"], seconds)


def _state_paths(settings: Settings, sensors: int) -> list[str]:
    settings, names = dotted.changed(settings, {"model.sensors": []}), unnamed(sensors)
    steps, network = Preprocess.of(settings, names), build.network(settings, names, classes=2)
    learner = descent.GradientDescent.of(settings, network, steps.shapes(), windows=1)
    state = step.initialise.eval_shape(learner.recipe, Member(0, Hyper.of(settings)))
    return list(descent.by_path(state))
