"""The unseen_fault protocol: each class in turn is one that the model has never met."""

from dataclasses import replace

from gearjax.data.splits import Fold, Windows
from gearjax.data.transfer import filled


def folds(clean: Fold) -> list[Fold]:
    """The clean fold without one class, whose test windows become the strangers."""
    each = [
        replace(
            clean,
            name=f"unseen_fault{clean.name.removeprefix('clean')} {name}",
            protocol="unseen_fault",
            classes=tuple(x for x in clean.classes if x != name),
            train=_without(clean.train, label),
            validation=_without(clean.validation, label),
            test=_without(clean.test, label),
            strangers=clean.test[clean.test.label == label],
        )
        for label, name in enumerate(clean.classes)
    ]
    # Those of nearly the largest size are filled up to it, and so share a compilation.
    count = max(len(x.train) for x in each)
    room = max(sum(block.size for block in x.train.blocks()) for x in each)
    return [
        replace(x, train=filled(x.train, count), room=room) if len(x.train) > 0.9 * count else x
        for x in each
    ]


def _without(windows: Windows, label: int) -> Windows:
    """The later classes move up."""
    kept = windows[windows.label != label]
    return replace(kept, label=kept.label - (kept.label > label))
