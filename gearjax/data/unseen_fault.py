"""The unseen_fault protocol: each class in turn is one that the model has never met."""

from dataclasses import replace
from typing import TYPE_CHECKING

from gearjax.data.splits import Windows

if TYPE_CHECKING:
    from gearjax.data.protocols import Fold


def folds(clean: "Fold") -> list["Fold"]:
    """The clean fold without one class, whose test windows become the strangers."""
    return [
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


def _without(windows: Windows, label: int) -> Windows:
    """The later classes move up."""
    kept = windows[windows.label != label]
    return replace(kept, label=kept.label - (kept.label > label))
