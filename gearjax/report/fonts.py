"""Finds installed fonts for names in any script. A name that none can draw is numbered instead."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import matplotlib
from matplotlib import font_manager

_FAMILY = "STIXGeneral"  # comes with Matplotlib, suits journals, and is quick to embed


class Lettering(NamedTuple):
    families: list[str]  # for Matplotlib's font.family; each glyph comes from the first that has it
    stand_ins: dict[str, str]  # what to show for each name that cannot be drawn, such as "class #2"

    def shown(self, name: str) -> str:
        return self.stand_ins.get(name, name)


def choose(names: Mapping[str, Iterable[str]]) -> Lettering:
    """Chooses fonts for the `names` in the figures, which are given by kind, such as "class"."""
    numbered = {
        name: f"{kind} #{number}"
        for kind, each in names.items()
        for number, name in enumerate(each, 1)
    }
    families = [_FAMILY, *matplotlib.rcParams["font.family"]]
    missing = set("".join(numbered)) - {"\n"}
    for family in families:
        missing -= _drawn_by(family, missing)
    for font in _installed() if missing else []:
        # Looking up a family by name is slow, so first check that this file has a missing glyph.
        if _held_by(font.fname, missing) and (found := _drawn_by(font.name, missing)):
            families.append(font.name)
            missing -= found
    return Lettering(families, {name: x for name, x in numbered.items() if missing & set(name)})


def _installed() -> list[font_manager.FontEntry]:
    """All fonts, even those newer than Matplotlib's cached list. Plain sans-serif comes first."""
    manager = font_manager.fontManager
    for file in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):  # such as a bitmap font
            manager.addfont(file)
    # The Last Resort font claims every character, but draws only a box for it.
    fonts = [x for x in manager.ttflist if not x.name.replace(" ", "").startswith("LastResort")]
    return sorted(fonts, key=lambda x: (x.weight != 400, "Sans" not in x.name, x.name))


def _drawn_by(family: str, characters: set[str]) -> set[str]:
    file = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return _held_by(file, characters)


def _held_by(file: str, characters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(file)
    except (OSError, RuntimeError):  # removed since Matplotlib made its list
        return set()
    return {x for x in characters if font.get_char_index(ord(x))}
