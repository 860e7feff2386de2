"""Writes tables in Markdown and in LaTeX, with every special character in a name escaped."""

import re
import textwrap
from typing import NamedTuple

import numpy as np

_NO_BREAK = "\N{NO-BREAK SPACE}"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "\N{MINUS SIGN}": "$-$",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
        "\n": " ",
    }
)
# Widths in characters of \footnotesize: of a column of text, of a page, and between two cells.
_COLUMN, _PAGE, _GAP = 63, 152, 2
_MOST_ROWS = 44


class Table(NamedTuple):
    caption: str
    header: list[str]
    cells: np.ndarray  # (rows, columns) of text
    bold: np.ndarray  # (rows, columns), True for a cell in bold
    names: int  # how many columns come before the numbers


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        special = r"([\\`*\[\]<>|&$~#!]|(?<![^\W_])_|_(?![^\W_]))"
        return re.sub(special, r"\\\1", text).replace("\n", " ")

    rows = [list(map(escape, table.header)), ["---"] * len(table.header)]
    for row in zip(table.cells, table.bold, strict=True):
        rows.append(
            [f"**{escape(x)}**" if bold else escape(x) for x, bold in zip(*row, strict=True)]
        )
    return escape(table.caption) + "\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def latex(table: Table, label: str = "") -> str:
    """LaTeX for a two-column page, which needs booktabs and graphicx.

    A table that is too large is split into several. The first gets `label`, which is not escaped.
    """
    widths = [
        _GAP + max(map(len, [*column, *_wrapped(title, column)]))
        for title, column in zip(table.header, table.cells.T, strict=True)
    ]
    kind = "table" if sum(widths) <= _COLUMN else "table*"
    floats, caption = [], table.caption.translate(_LATEX)
    for columns in _column_groups(widths, table.names):
        for start in range(0, len(table.cells), _MOST_ROWS):
            part = np.ix_(range(start, min(start + _MOST_ROWS, len(table.cells))), columns)
            header = [table.header[x] for x in columns]
            own = Table(caption, header, table.cells[part], table.bold[part], table.names)
            floats.append(_float(kind, own, label))
            caption, label = "Continued.", ""
    return "\n".join(floats)


def _wrapped(title: str, column: np.ndarray) -> list[str]:
    """Wraps a column's title: after each comma, but never between a number and its unit."""
    width = max(8, *map(len, column))
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    phrases = re.split("(?<=,) ", re.sub(r"(?<=\d) (?=dB|Hz)", _NO_BREAK, title))
    return [line.replace(_NO_BREAK, " ") for phrase in phrases for line in wrapper.wrap(phrase)]


def _column_groups(widths: list[int], names: int) -> list[list[int]]:
    """Splits the columns into as few groups as fit the page. Each repeats the columns of names."""
    room = max(_PAGE - sum(widths[:names]), _PAGE // 2)
    numbers = np.arange(names, len(widths))
    count = min(len(numbers), int(np.ceil(sum(widths[names:]) / room)))
    return [[*range(names), *part] for part in np.array_split(numbers, max(1, count))]


def _float(kind: str, table: Table, label: str) -> str:
    """One LaTeX environment of that `kind`, "table" or "table*". The caption is already escaped."""

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    def bold(text: str) -> str:
        return rf"\textbf{{\boldmath {text}}}"

    sides = "l" * table.names + "r" * (len(table.header) - table.names)
    header = []
    for title, column, side in zip(table.header, table.cells.T, sides, strict=True):
        stacked = r"\\".join(x.translate(_LATEX) for x in _wrapped(title, column))
        header.append(rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}")
    rows = []
    for cells, marks in zip(table.cells, table.bold, strict=True):
        texts = [x.translate(_LATEX) for x in cells]
        rows.append(line([bold(x) if mark else x for x, mark in zip(texts, marks, strict=True)]))
    lines = [
        rf"\begin{{{kind}}}",
        rf"\caption{{{table.caption}}}" + rf"\label{{{label}}}" * bool(label),
        r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{sides}}}",
        *[r"\toprule", line(header), r"\midrule", *rows, r"\bottomrule"],
        r"\end{tabular}}",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"
