"""Joins a new request to what a directory holds, and refuses what would change a stored number."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

from gearjax.config import dotted, variants
from gearjax.config.sections import Settings
from gearjax.errors import InputError
from gearjax.runs import identity
from gearjax.runs.records import Entry, Manifest

_MOST_LISTED = 5
Item = TypeVar("Item", bound=Hashable)


class Conflict(InputError):
    """The message completes "DIRECTORY holds ..."."""


def study(stored: Settings, wanted: Settings) -> Settings:
    """A study with the variants, seeds and tests of both."""
    if stored.name != wanted.name:
        raise Conflict(_other_config(stored, wanted, ("reference", "variants")))
    old, new = variants.resolve(stored), variants.resolve(wanted)
    both = {name: new.get(name) or old[name] for name in _union([*old], [*new])}
    for name in old.keys() & new.keys():
        both[name] = _grown(old[name], new[name])
    if both == new:
        return wanted
    base = _with_counts_of(stored, wanted).model_copy(update=dict(variants={}))
    changes = {name: dotted.differences(base, own) for name, own in both.items()}
    if changes == {base.name: {}}:
        return base
    return base.model_copy(update=dict(variants=changes))


def manifest(stored: Manifest, wanted: Manifest) -> Manifest:
    """`wanted` has the entries of the variants that are asked for now; the others stay."""
    config = study(stored.config, wanted.config)
    entries = {entry.key: entry for entry in stored.entries}
    for new in wanted.entries:
        if old := entries.get(new.key):
            _refuse_other_inputs(stored, wanted, old, new)
            new = new.model_copy(update=dict(folder=old.folder))
        entries[new.key] = new
    names = _union(stored.variants, wanted.variants)
    order = _union([x.key for x in stored.entries], [x.key for x in wanted.entries])
    changes = dict(
        config=config,
        variants=names,
        entries=[entries[key] for key in sorted(order, key=lambda key: names.index(key[0]))],
        data=wanted.data if names[0] == wanted.variants[0] else stored.data,
        recordings=stored.recordings | wanted.recordings,
    )
    grown = stored.model_copy(update=changes)
    return grown if grown == stored else grown.model_copy(update=dict(command=wanted.command))


def _union(old: Sequence[Item], new: Sequence[Item]) -> list[Item]:
    """In the new order, as a fresh run would have it, if that leaves nothing out."""
    return list(new) if set(old) <= set(new) else list(dict.fromkeys([*old, *new]))


def _grown(old: Settings, new: Settings) -> Settings:
    if any(not key.startswith(identity.FREE_KEYS) for key in dotted.differences(old, new)):
        raise Conflict(_other_config(old, new, identity.FREE_KEYS))
    return _with_counts_of(old, new)


def _with_counts_of(old: Settings, new: Settings) -> Settings:
    """The new settings, with the seeds and tests of both."""
    test = new.test.model_copy(
        update=dict(
            protocols=tuple(_union(old.test.protocols, new.test.protocols)),
            snr_db=tuple(_union(old.test.snr_db, new.test.snr_db)),
        )
    )
    return new.model_copy(update=dict(seeds=max(old.seeds, new.seeds), test=test))


def _other_config(old: Settings, new: Settings, ignored: tuple[str, ...]) -> str:
    before = dotted.flatten(old)
    changes = [
        f"{key} is {before[key]!r} there and {value!r} here"
        for key, value in dotted.differences(old, new).items()
        if not key.startswith(ignored)
    ]
    return f"a run of another config: {'; '.join(changes[:_MOST_LISTED])}"


def _refuse_other_inputs(stored: Manifest, wanted: Manifest, old: Entry, new: Entry) -> None:
    if old.data != new.data:
        before, after = stored.recordings[old.data], wanted.recordings[new.data]
        changes = [f"{name} is gone" for name in before if name not in after]
        for name, checksum in after.items():
            if before.get(name) != checksum:
                changes.append(f"{name} {'has changed' if name in before else 'is new'}")
        listed = "; ".join(changes[:_MOST_LISTED]) or "the recordings are in another order"
        raise Conflict(f"a run on other data: {listed}")
    if old.trial != new.trial and (old.settings.test.held_out, old.settings.test.shots) == (
        new.settings.test.held_out,
        new.settings.test.shots,
    ):
        raise Conflict(
            f"a run with other windows, speeds, orders or first weights for {old.variant} in the "
            f"{old.fold} test"
        )
    if old.trial != new.trial:
        raise Conflict(
            f"a run with another split for the {old.fold} test: test.held_out is "
            f"{old.settings.test.held_out!r} and test.shots {old.settings.test.shots} there"
        )
    for name, digest in old.tests.items():
        if new.tests.get(name) != digest:
            raise Conflict(f"a run with another test named {name}")
