"""Picks an operating condition, such as "40 Hz", from those that the recordings name."""

import re
from collections.abc import Sequence

from gearjax.errors import InputError, suggest

# A hyphen is a minus only where no word runs into it: "-5 C", but "load-5".
_NUMBER = re.compile(r"((?:(?<!\w)-)?\d+(?:[.,]\d+)?) ?(k(?=hz|n|w|rpm))?")
_LEVELS = (
    "no|none|zero|idle|unloaded",
    "low|slow|light|small|min",
    "mid|middle|med|medium|half|normal|nominal",
    "high|fast|heavy|large|full|max",
)


def middle(conditions: Sequence[str]) -> str:
    """By the numbers or words such as "low" in them; if one has neither, as they are listed."""
    if all(map(_value, conditions)):
        conditions = sorted(conditions, key=_value)
    return conditions[len(conditions) // 2]


def named(held_out: str | float, conditions: Sequence[str]) -> str:
    """The one that `test.held_out` means: by its name in any letter case, or without its unit."""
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
