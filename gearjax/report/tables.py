"""The summary as a table for people, in Markdown and in LaTeX. Names stay text in both."""

import re

import pandas as pd

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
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
    "\n": " ",
}


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    """`statistics.summarise`'s numbers as text, without the columns that have nothing to say."""

    def text(value: float, layout: str, before: str = "") -> str:
        return "" if pd.isna(value) else before + format(value, layout)

    table = pd.DataFrame(
        {
            "Test": row.test,
            "Variant": row.variant,
            "Data": row.data if summary["data"].nunique() > 1 else "",
            "Split": row.split if summary["split"].nunique() > 1 else "",
            "Seeds": f"{row.seeds}" + (f" (+{row.failed} failed)" if row.failed else ""),
            "Accuracy (%)": text(100 * row.mean, ".2f") + text(100 * row.std, ".2f", " ± "),
            "95 % interval": text(100 * row.low, ".2f") + text(100 * row.high, ".2f", " to "),
            "Difference": text(100 * row.difference, "+.2f"),
            "p (Holm)": text(row.p_holm, ".2g"),
            "Loss": text(row.loss, ".3f"),
            "Macro F1": text(row.macro_f1, ".3f"),
            "Parameters": text(row.parameters, ",.0f"),
            "Training (s/seed)": text(row.train_seconds, ".1f"),
        }
        for row in summary.itertuples()
    )
    return table.loc[:, (table != "").any()]


def name_columns(table: pd.DataFrame) -> int:
    """How many of `readable`'s columns come before the numbers."""
    return list(table.columns).index("Seeds")


def markdown(table: pd.DataFrame, caption: str) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text).replace(
            "\n", " "
        )

    rows = [
        map(escape, table.columns),
        ["---"] * table.shape[1],
        *(map(escape, x) for x in table.to_numpy()),
    ]
    return escape(caption) + "\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def latex(table: pd.DataFrame, caption: str) -> str:
    """Needs the booktabs and graphicx packages."""
    escapes = str.maketrans(_LATEX)
    header, *rows = (
        " & ".join(cell.translate(escapes) for cell in row) + r" \\"
        for row in [table.columns, *table.to_numpy()]
    )
    names = name_columns(table)
    lines = [
        r"\begin{table}",
        rf"\caption{{{caption.translate(escapes)}}}",
        r"\resizebox{\linewidth}{!}{",
        rf"\begin{{tabular}}{{{'l' * names}{'r' * (table.shape[1] - names)}}}",
        *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
