"""One trial's folder. Each result is written once, whole, and never changed."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gearjax.data.splits import Windows
from gearjax.errors import blaming
from gearjax.evaluation.cost import Cost
from gearjax.evaluation.evaluate import Scores
from gearjax.evaluation.heads import Arrays, Validated
from gearjax.evaluation.novelty import Reference
from gearjax.inputs.preprocess import Scalers
from gearjax.runs import files
from gearjax.runs.fingerprints import Code, Fingerprint
from gearjax.runs.records import Card, Entry, Environment
from gearjax.training.ensemble import Ensemble
from gearjax.training.fit import Fitted
from gearjax.training.learner import Curves, Progress, Variables
from gearjax.training.trial import Trial

_TRAINING = ("weights", "history")  # all else in a block follows from these
_FIX = "Restore it, or delete it and repeat the run's command to compute it again."


class Tested(NamedTuple):
    """Where the test windows come from. Every field is (windows,)."""

    label: np.ndarray
    recording: np.ndarray  # indices into the card's `recordings`
    start: np.ndarray

    @classmethod
    def of(cls, windows: Windows) -> "Tested":
        return cls(
            windows.label, np.unique(windows.recording, return_inverse=True)[1], windows.start
        )


class Weights(NamedTuple):
    variables: Variables  # arrays (seeds, ...)
    scalers: Scalers
    finite: np.ndarray  # (seeds,)


class History(NamedTuple):
    values: np.ndarray  # (seeds, epochs, 4), as in `Progress`
    seconds: np.ndarray  # (seeds,)
    environment: Environment
    curves: Curves = {}  # noqa: RUF012


@dataclass(frozen=True)
class Block:
    """Seeds that were trained together, with their heads and their scores."""

    folder: Path
    seeds: range

    @property
    def is_trained(self) -> bool:
        return (self.folder / "weights.npz").exists()

    def has(self, kind: str, *digests: str) -> bool:
        """Whether it holds a file such as the "scores" of one head and one test."""
        return (self.folder / f"{'-'.join([kind, *digests])}.npz").exists()

    def has_all_of(self, entry: Entry) -> bool:
        """Whether it holds every result of that variant."""
        of_head = [self.has(kind, entry.head) for kind in ("head", "fingerprints", "validation")]
        return all(of_head) and all(self.has("scores", entry.head, x) for x in entry.tests.values())

    def save_training(self, weights: Weights, history: History) -> None:
        self._save("history", history._asdict())
        self._save("weights", weights._asdict())  # last, since it marks the block as trained
        (self.folder / "checkpoint.npz").unlink(missing_ok=True)

    def save_checkpoint(self, progress: Progress) -> None:
        self._save("checkpoint", progress._asdict())

    def save_head(self, head: str, states: dict[int, list[Arrays]]) -> None:
        self._save(f"head-{head}", {str(place): towers for place, towers in states.items()})

    def save_validation(self, head: str, validated: Validated) -> None:
        self._save(f"validation-{head}", validated._asdict())

    def save_fingerprints(self, head: str, fingerprints: dict[str, Fingerprint]) -> None:
        self._save(f"fingerprints-{head}", fingerprints)

    def save_scores(self, head: str, test: str, scores: Scores) -> None:
        self._save(f"scores-{head}-{test}", scores._asdict(), compress=True)

    def weights(self) -> Weights:
        stored = self._load("weights")
        return Weights(stored["variables"], Scalers(*stored["scalers"]), stored["finite"])

    def fitted(self, trial: Trial) -> Fitted:
        """The stored weights, in the trial's network."""
        (variables, scalers, finite), history = self.weights(), self.history()
        ensemble = Ensemble(
            trial.preprocess, trial.network, scalers, variables, finite, trial.work(len(self.seeds))
        )
        return Fitted(trial, ensemble, history.values, history.seconds, history.curves)

    def fingerprints(self, head: str) -> dict[str, Fingerprint]:
        """Those of the first seed that did not diverge, by the part that they check."""
        stored = self._load(f"fingerprints-{head}") if self.has("fingerprints", head) else {}
        return {part: Fingerprint(**x) for part, x in stored.items()}

    def history(self) -> History:
        stored = self._load("history")
        return History(**stored)._replace(environment=Environment(**stored["environment"]))

    def checkpoint(self) -> Progress | None:
        exists = (self.folder / "checkpoint.npz").exists()
        return Progress(**self._load("checkpoint")) if exists else None

    def head(self, head: str) -> dict[int, list[Arrays]]:
        return {int(place): towers for place, towers in self._load(f"head-{head}").items()}

    def validation(self, head: str) -> Validated:
        stored = self._load(f"validation-{head}")
        return Validated({int(place): x for place, x in stored["scores"].items()}, stored["label"])

    def scores(self, head: str, test: str) -> Scores:
        return Scores(**self._load(f"scores-{head}-{test}"))

    def _save(self, name: str, tree: Any, compress: bool = False) -> None:
        files.save_tree(self.folder / f"{name}.npz", tree, compress)

    def _load(self, name: str) -> Any:
        fix = f"Restore it, or delete {self.folder} and repeat the run's command to train again."
        return files.load_tree(self.folder / f"{name}.npz", fix if name in _TRAINING else _FIX)


@dataclass(frozen=True)
class TrialFolder:
    path: Path

    @property
    def exhibits(self) -> Path:
        return self.path / "exhibits.npz"

    @property
    def has_reference(self) -> bool:
        """Whether it has one that lacks nothing. Repeating a run replaces any other."""
        reference = self.reference()
        return reference is not None and all(x is not None for x in reference)

    def save_reference(self, reference: Reference) -> None:
        files.save_tree(self.path / "reference.npz", reference._asdict())

    def reference(self) -> Reference | None:
        path = self.path / "reference.npz"
        return Reference(**files.load_tree(path, _FIX)) if path.exists() else None

    @property
    def is_begun(self) -> bool:
        """Whether it holds any result of training, be it only a checkpoint."""
        return any(self.path.glob("seeds-*/*.npz"))

    def describe(self, card: Card, tested: Tested) -> None:
        """Until training has begun the code may still change, so these files are replaced."""
        if not (self.is_begun and (self.path / "tested.npz").exists()):
            files.save_tree(self.path / "tested.npz", tested._asdict(), compress=True)
        if not (self.is_begun and (self.path / "card.json").exists()):
            files.write_text(self.path / "card.json", card.model_dump_json(indent=1))

    def seen(self) -> np.ndarray | None:
        """The samples that its weights have seen, as `data.seen` records them, if that is known."""
        path = self.path / "seen.npz"
        return files.load_tree(path, _FIX)["hashes"] if path.exists() else None

    def save_seen(self, trial: Trial) -> None:
        if not (self.is_begun and (self.path / "seen.npz").exists()):
            files.save_tree(self.path / "seen.npz", dict(hashes=trial.seen))

    def code(self) -> Code | None:
        path = self.path / "code.json"
        with blaming(f"{path} is damaged", _FIX):
            return Code.model_validate_json(path.read_bytes()) if path.exists() else None

    def save_code(self, code: Code) -> None:
        if code != self.code():
            files.write_text(self.path / "code.json", code.model_dump_json(indent=1))

    def cost(self) -> Cost | None:
        path = self.path / "cost.json"
        with blaming(f"{path} is damaged", _FIX):
            return Cost(**json.loads(path.read_bytes())) if path.exists() else None

    def save_cost(self, cost: Cost) -> None:
        files.write_text(self.path / "cost.json", json.dumps(cost._asdict(), indent=1))

    def card(self) -> Card:
        with blaming(f"{self.path / 'card.json'} is damaged", _FIX):
            return Card.model_validate_json((self.path / "card.json").read_bytes())

    def tested(self) -> Tested:
        return Tested(**files.load_tree(self.path / "tested.npz", _FIX))

    def block(self, seeds: range) -> Block:
        return Block(self.path / f"seeds-{seeds[0]}-{seeds[-1]}", seeds)

    def blocks(self, count: int) -> list[Block]:
        """Those that hold the first `count` seeds: the ones begun, and new ones for any gap."""
        names = [re.fullmatch(r"seeds-(\d+)-(\d+)", x.name) for x in self.path.glob("seeds-*")]
        stops = {int(name[1]): int(name[2]) + 1 for name in names if name}
        blocks, start = [], 0
        while start < count:
            stop = stops.get(start) or min([count, *(x for x in stops if x > start)])
            blocks.append(self.block(range(start, stop)))
            start = stop
        return blocks
