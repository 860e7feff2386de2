"""Test protocols: each says which windows a model learns from and which it is tested on."""

import itertools
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gearjax.config.sections import Data, TestSection
from gearjax.data import recording_groups, splits, transfer
from gearjax.data.overlap import Places, place_of
from gearjax.data.recording import Recording
from gearjax.data.recording_groups import TimeBlock
from gearjax.data.splits import Fold, Windows
from gearjax.errors import InputError, suggest

_DATA, _TEST = Data(), TestSection()
_log = logging.getLogger(__name__)
# A hyphen is a minus only where no word runs into it: "-5 C", but "load-5".
_NUMBER = re.compile(r"((?:(?<!\w)-)?\d+(?:[.,]\d+)?) ?(k(?=hz|n|w|rpm))?")
_LEVELS = (
    "no|none|zero|idle|unloaded",
    "low|slow|light|small|min",
    "mid|middle|med|medium|half|normal|nominal",
    "high|fast|heavy|large|full|max",
)


class Unsupported(InputError):
    """The data lacks what a protocol needs."""


class Unsound(Unsupported):
    """The data is of the kind that a protocol needs, but its score would mislead."""


@dataclass(frozen=True)
class Protocols:
    """Makes the folds of each test protocol. Recordings with no label must come last.

    `places` says which recordings share samples. The other fields are the config's keys.
    """

    recordings: Sequence[Recording]
    window: int
    shares: Sequence[float] = _DATA.shares
    split: str = _DATA.split
    windows_per_class: int | None = _DATA.windows_per_class
    train_windows: int | tuple[tuple[str, int], ...] | None = _DATA.train_windows
    seed: int = _DATA.seed
    held_out: str | float | None = _TEST.held_out
    shots: int = _TEST.shots
    places: Places = field(default_factory=dict)
    fold_count: int | None = _DATA.folds

    def folds(self, names: Sequence[str]) -> list[Fold]:
        """The named protocols' folds, each once."""
        labelled = replace(self, recordings=[x for x in self.recordings if x.label])
        folds: dict[str, Fold] = {}
        for name in names:
            made = getattr(labelled, name)()
            if name == "transfer" and len(labelled.recordings) < len(self.recordings):
                made = labelled.clean() + made  # the transfer to the unlabelled recordings
            if not made:
                raise Unsupported(
                    f"The {name} test needs two or more conditions, and every class at one of "
                    "them. Choose more speeds or loads, or add a condition column to the manifest."
                )
            folds |= {fold.name: fold for fold in made}
        return [self._finished(self._with_unlabelled(fold)) for fold in folds.values()]

    def clean(self) -> list[Fold]:
        """The default split, or the folds of a cross-validation."""
        if count := self.fold_count:
            each = splits.cross_validation_blocks(
                self.recordings, self.places, self.shares, self.window, count
            )
            # A fold tests its own part, and divides the rest as data.shares would.
            rest = (1 - 1 / count) / (self.shares[0] + self.shares[1])
            sized = replace(self, shares=(rest * self.shares[0], rest * self.shares[1], 1 / count))
            return [
                replace(sized._fold("clean", blocks), name=f"clean {number}")
                for number, blocks in enumerate(each, 1)
            ]
        if self.split == "disjoint":
            return [self._fold("clean", self._blocks())]
        classes = self._classes()
        windows = splits.cut_windows(
            self.recordings,
            splits.whole_blocks(self.recordings),
            lambda x: classes.index(x.label),
            self.window,
            self.windows_per_class,
        )
        parts = splits.split_at_random(windows, self.shares, self.window, self.seed)
        return [Fold("clean", "clean", classes, *parts)]

    def unseen_condition(self) -> list[Fold]:
        """Learns at the other conditions, and is tested at `held_out`, or the middle one."""
        known = list(dict.fromkeys(x.condition for x in self.recordings))
        if len(known) < 2:
            raise Unsupported(
                "The unseen_condition test needs recordings at two or more conditions. Choose more "
                "speeds or loads, or add a condition column to the manifest."
            )
        held = _middle_condition(known)
        if self.held_out is not None:
            held = _named_condition(self.held_out, known)
        train, validation, test = self._blocks()
        seen = [self._where(part, lambda x: x.condition != held) for part in (train, validation)]
        unseen = self._where(test, lambda x: x.condition == held)
        fold = self._fold("unseen_condition", [*seen, unseen])
        if self.held_out is None and held != known[len(known) // 2]:
            fold = replace(fold, decisions=(f"held out {held}",))
        return [self._checked(fold, f"Add one at {held}, or choose another test.held_out.")]

    def few_shot(self) -> list[Fold]:
        """Sees only the first `shots` windows of each training recording; has no validation set."""
        train, _, test = self._blocks(validates=False)
        first = [x._replace(stop=min(x.stop, x.start + self.shots * self.window)) for x in train]
        few = replace(self, windows_per_class=None)._fold("few_shot", [first, [], []])
        rest = recording_groups.without(train, first + test, self.places, self.window)
        # Nobody knows which samples a spliced recording shares with the test.
        rest = [x for x in rest if place_of(self.places, x.recording).start is not None]
        rest = [x for x in rest if x.size >= self.window]
        withheld = splits.unlabelled_windows(self.recordings, rest, self.window)
        tested = self._fold("few_shot", [[], [], test]).test
        return [replace(few, test=tested, withheld=withheld or None)]

    def unseen_size(self) -> list[Fold]:
        """The classes are the faults. Each fold is tested on one size that it has not seen."""
        sized = [x for x in self.recordings if x.size and x.fault]
        sizes = list(dict.fromkeys(x.size for x in sized))
        faults = {x.fault for x in sized}
        common = [size for size in sizes if {x.fault for x in sized if x.size == size} == faults]
        if len(sizes) < 2 or len(faults) < 2:
            raise Unsupported(
                "The unseen_size test needs two or more faults in two or more sizes. Use CWRU, "
                "or add fault and size columns to the manifest."
            )
        if not common:
            raise Unsound(
                "The unseen_size test needs a size that every fault has, and there is none. "
                "Give the faults' sizes the same names, such as small and large."
            )
        relabelled = [replace(x, label=x.fault if x.size else "") for x in self.recordings]
        # Each class merges several sizes, and keeps as many windows of each as before.
        count = self.windows_per_class and self.windows_per_class * (len(sizes) - 1)
        by_fault = replace(self, recordings=relabelled, windows_per_class=count)
        train, validation, _ = self._blocks()
        whole = splits.whole_blocks(self.recordings)
        decisions = () if common == sizes else (f"sizes {common}",)

        def fold(size: str) -> Fold:
            seen = [
                by_fault._where(part, lambda x: bool(x.label) and x.size != size)
                for part in (train, validation)
            ]
            unseen = by_fault._where(whole, lambda x: bool(x.label) and x.size == size)
            made = by_fault._fold("unseen_size", [*seen, unseen])
            return self._checked(replace(made, name=f"unseen_size {size}", decisions=decisions))

        return [fold(size) for size in common]

    def unseen_machine(self) -> list[Fold]:
        """A fold for each machine, which is tested whole by a model of all the others."""
        machines = list(dict.fromkeys(x.machine_name for x in self.recordings))
        if len(machines) < 2:
            raise Unsupported(
                "The unseen_machine test needs two or more machines. Name each recording's with "
                "Recording(machine=...), or in a manifest's column machine."
            )
        # Nothing of the other machines is tested here, so no part of them is kept for a test.
        untested = replace(self, recordings=[replace(x, split="train") for x in self.recordings])
        learnt, whole = untested._blocks()[:2], splits.whole_blocks(self.recordings)

        def fold(machine: str) -> Fold:
            seen = [self._where(part, lambda x: x.machine_name != machine) for part in learnt]
            unseen = self._where(whole, lambda x: x.machine_name == machine)
            made = self._fold(f"unseen_machine {machine}", [*seen, unseen])
            return replace(made, decisions=(f"tests {[x.recording for x in unseen]}",))

        return [self._checked(fold(machine)) for machine in machines]

    def transfer(self) -> list[Fold]:
        """A fold for each ordered pair of conditions."""
        return transfer.folds(self.recordings, self.places, self.window, self.windows_per_class)

    def transfer_healthy(self) -> list[Fold]:
        """The same, with a target that is 80 % healthy."""
        return [transfer.mostly_healthy(x, self.recordings, self.window) for x in self.transfer()]

    def unseen_fault(self) -> list[Fold]:
        """A fold for each class, which is left out and should be called unknown."""
        if len(self._classes()) < 3:
            raise Unsupported(
                "The unseen_fault test leaves one class out, and so needs three or more. Add a "
                "class, or leave the test out."
            )
        return [fold for x in self.clean() for fold in _each_class_unseen(self._checked(x))]

    def supported(self) -> list[Fold]:
        """The folds of every protocol that suits the data."""
        clean, *others = map(self._checked, self.clean())
        protocols = [self.unseen_condition, self.few_shot, self.unseen_size, self.unseen_machine]
        trained, tested = (
            {place_of(self.places, index).timeline for index in part.recording.tolist()}
            for part in (clean.train, clean.test)
        )
        if trained & tested:  # a few windows of the tested recording itself would show little
            protocols.remove(self.few_shot)
        folds = []
        for protocol in protocols:
            try:
                folds += protocol()
            except Unsound as error:
                _log.warning("Skipped a test. %s", error)
            except Unsupported:
                continue
        return [clean, *others, *folds]

    def _with_unlabelled(self, fold: Fold) -> Fold:
        """Offers the unlabelled recordings for adaptation, unless the fold has its own target."""
        whole = self._where(splits.whole_blocks(self.recordings), lambda x: not x.label)
        if fold.target or not whole:
            return fold
        taken = [block for part in fold.parts.values() for block in part.blocks()]
        blocks = recording_groups.without(whole, taken, self.places, self.window)
        return replace(fold, target=splits.unlabelled_windows(self.recordings, blocks, self.window))

    def _finished(self, fold: Fold) -> Fold:
        fold = self._thinned(self._checked(fold))
        if self.split == "disjoint" and self.places:
            # Stored runs are identified by this text, so it must never change.
            listed = ", ".join(
                f"{index}: Place(timeline={x.timeline}, start={x.start})"
                for index, x in self.places.items()
            )
            return replace(fold, decisions=(*fold.decisions, f"takes {{{listed}}}"))
        return fold

    def _classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(x.label for x in self.recordings if x.label))

    def _blocks(self, validates: bool = True) -> list[list[TimeBlock]]:
        return splits.split_blocks(
            self.recordings, self.places, self.shares, self.window, validates
        )

    def _where(self, blocks: list[TimeBlock], keep: Callable[[Recording], bool]) -> list[TimeBlock]:
        return [block for block in blocks if keep(self.recordings[block.recording])]

    def _fold(self, protocol: str, blocks: list[list[TimeBlock]]) -> Fold:
        classes, total = self._classes(), self.windows_per_class
        parts = [
            splits.cut_windows(
                self.recordings,
                part,
                lambda x: classes.index(x.label),
                self.window,
                total and max(1, round(total * share)),
            )
            for part, share in zip(blocks, self.shares, strict=True)
        ]
        return Fold(protocol, protocol, classes, *parts)

    def _checked(self, fold: Fold, fix: str = "Mark one as test, or add one.") -> Fold:
        if untrained := fold.missing_from(fold.train):
            raise Unsupported(
                f"In the {fold.name} test, class {untrained[0]} has no training windows. "
                "Add recordings of it, or change their split or condition."
            )
        untested = fold.missing_from(fold.test)
        # Another plant or machine need not have every fault.
        if untested and fold.protocol.startswith(("transfer", "unseen_machine")):
            _log.warning("The %s test has no windows of %s.", fold.name, ", ".join(untested))
        elif untested:
            raise Unsound(
                f"In the {fold.name} test, class {untested[0]} has no test windows, since none of "
                f"its recordings is for testing. {fix}"
            )
        if self.split == "disjoint" and self.places:
            self._refuse_leak(fold)
        return fold

    def _refuse_leak(self, fold: Fold) -> None:
        parts = fold.all_parts
        for one, other in itertools.combinations(parts, 2):
            if pair := recording_groups.shared_pair(
                parts[one].blocks(), parts[other].blocks(), self.places
            ):
                a, b = (self.recordings[block.recording].name for block in pair)
                raise Unsound(
                    f"In the {fold.name} test, {a} ({one}) and {b} ({other}) are cut from one "
                    "recording, and would share samples across splits. Remove the copies, or give "
                    "the uncut recording."
                )

    def _thinned(self, fold: Fold) -> Fold:
        """Keeps `train_windows` evenly spaced training windows a class, and withholds the rest."""
        if not self.train_windows:
            return fold
        if isinstance(self.train_windows, int):
            counts = dict.fromkeys(fold.classes, self.train_windows)
        else:
            counts = dict(self.train_windows)
            splits.check_classes("data.train_windows", counts, self.recordings)
        chosen = []
        for label, name in enumerate(fold.classes):
            own = np.flatnonzero(fold.train.label == label)
            if len(own) < (count := counts.get(name, len(own))):
                raise InputError(
                    f"data.train_windows is {count}, but class {name} has {len(own)} "
                    f"training windows in the {fold.name} test. Lower it."
                )
            chosen += [part[len(part) // 2] for part in np.array_split(own, count)]
        rest = fold.train[np.setdiff1d(np.arange(len(fold.train)), chosen)]
        withheld = replace(rest, label=np.full(len(rest), -1))
        withheld = withheld.joined(fold.withheld) if fold.withheld else withheld
        kept = fold.train[np.array(chosen)].confined(self.window)
        return replace(fold, train=kept, withheld=withheld or None)


def _each_class_unseen(clean: Fold) -> list[Fold]:
    """The clean fold without each class in turn. That class's test windows are the strangers."""

    def without(windows: Windows, label: int) -> Windows:
        kept = windows[windows.label != label]
        return replace(kept, label=kept.label - (kept.label > label))

    each = [
        replace(
            clean,
            name=f"unseen_fault{clean.name.removeprefix('clean')} {name}",
            protocol="unseen_fault",
            classes=tuple(x for x in clean.classes if x != name),
            train=without(clean.train, label),
            validation=without(clean.validation, label),
            test=without(clean.test, label),
            strangers=clean.test[clean.test.label == label],
        )
        for label, name in enumerate(clean.classes)
    ]
    # Folds of nearly the largest size are filled up to it, so that they share one compilation.
    count, room = max(len(x.train) for x in each), max(x.train.reach for x in each)
    return [
        replace(x, train=x.train.spread(count), room=room) if len(x.train) > 0.9 * count else x
        for x in each
    ]


def _middle_condition(conditions: Sequence[str]) -> str:
    """Conditions are ordered by their numbers or by words such as "low", or else as listed."""
    if all(map(_value, conditions)):
        conditions = sorted(conditions, key=_value)
    return conditions[len(conditions) // 2]


def _named_condition(held_out: str | float, conditions: Sequence[str]) -> str:
    """The condition that `test.held_out` means: its name in any case, or its bare number."""
    wanted = held_out.casefold() if isinstance(held_out, str) else f"{held_out:g}"
    matches = [x for x in conditions if wanted == x.casefold()]
    if not matches:
        matches = [x for x in conditions if wanted == x.casefold().partition(" ")[0]]
    if len(matches) != 1:
        raise InputError(
            f"test.held_out is {wanted}, which is not one condition. {suggest(wanted, conditions)}"
        )
    return matches[0]


def _value(condition: str) -> list[float]:
    text = condition.casefold()
    numbers = [
        float(digits.replace(",", ".")) * (1000 if kilo else 1)
        for digits, kilo in _NUMBER.findall(text)
    ]
    words = re.findall("[a-z]+", text)
    levels = [
        float(level)
        for word in words
        for level, pattern in enumerate(_LEVELS)
        if re.fullmatch(pattern, word)
    ]
    return numbers + levels
