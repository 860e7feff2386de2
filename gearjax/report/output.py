"""Writes a report's files: figures, tables, and the page that holds them all."""

import base64
import io
import itertools
import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from gearjax.report import spreadsheets, style, typesetting, wording
from gearjax.report.findings import Findings
from gearjax.report.fonts import Lettering
from gearjax.report.tables import Sheet
from gearjax.runs import files

# Figures and tables that only some reports have. If one is not written this time, a copy from an
# earlier report is deleted.
_OPTIONAL = {
    "denoising",
    "stft_denoised",
    "critical_difference",
    "choice",
    "metrics",
    "cost",
    "settings",
}


class Picture(NamedTuple):
    """A figure that has been written."""

    name: str
    caption: str
    png: str  # in base 64
    share: float  # of the page's width


def write_figures(
    drawings: Iterable[style.Drawing | Picture], lettering: Lettering, folder: Path
) -> list[Picture]:
    """Writes each drawing as PDF and PNG. A `Picture` is already written, and is passed on.

    `drawings` must be a generator, so that each figure is made under the style that is set here.
    """
    pictures = {}
    with (
        matplotlib.rc_context(style.RC | {"font.family": lettering.families}),
        ThreadPoolExecutor(2) as pool,
    ):
        for drawing in drawings:
            if isinstance(drawing, Picture):
                pictures[drawing.name] = pool.submit(Picture, *drawing)
                continue
            # Pillow releases the GIL, so it compresses while the next figure is drawn.
            pictures[drawing.name] = pool.submit(
                _write_png, drawing, _pixels(drawing.figure), folder
            )
            with files.atomically(folder / f"{drawing.name}.pdf") as partial:
                drawing.figure.savefig(partial, format="pdf")
    _remove_outdated(folder, pictures, ("png", "pdf"))
    return [picture.result() for picture in pictures.values()]


def write_tables(sheets: Sequence[Sheet], folder: Path) -> None:
    for name, _, tables, numbers in sheets:
        files.write_text(folder / f"{name}.md", "\n".join(map(typesetting.markdown, tables)))
        marks = [f"tab:{name}" + f"-{at + 1}" * (at > 0) for at in range(len(tables))]
        files.write_text(folder / f"{name}.tex", "\n".join(map(typesetting.latex, tables, marks)))
        files.write_text(folder / f"{name}.csv", spreadsheets.to_csv(numbers))
    _remove_outdated(folder, [sheet.name for sheet in sheets], ("md", "tex", "csv"))


def write_page(
    template: str, findings: Findings, lettering: Lettering, folder: Path, **values: Any
) -> None:
    """`template` extends base.html, which takes `title`, `sheets` and `figures`."""
    results = findings.results
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True)
    page = environment.get_template(template).render(
        simulated=_subject(results, results["dataset"].str.fullmatch(r"simulated\w*")),
        random=_subject(results, results["split"] == "random"),
        finding=wording.finding(findings),
        same_recordings=wording.same_recordings(findings.headline),
        font_notice=_font_notice(lettering),
        **values,
    )
    files.write_text(folder / "report.html", page)


def _remove_outdated(folder: Path, written: Iterable[str], kinds: Sequence[str]) -> None:
    for name, kind in itertools.product(_OPTIONAL.difference(written), kinds):
        (folder / f"{name}.{kind}").unlink(missing_ok=True)


def _pixels(figure: Figure) -> np.ndarray:
    """Lays the figure out once for both formats, since that takes longer than drawing it."""
    canvas, engine = FigureCanvasAgg(figure), figure.get_layout_engine()
    assert engine
    engine.execute(figure)
    figure.set_layout_engine(None)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


def _write_png(drawing: style.Drawing, pixels: np.ndarray, folder: Path) -> Picture:
    png, image = io.BytesIO(), Image.fromarray(pixels).convert("RGB")
    image.save(png, "png", dpi=(style.DPI, style.DPI), compress_level=3)
    with files.atomically(folder / f"{drawing.name}.png") as partial:
        partial.write_bytes(png.getvalue())
    share = image.width / style.DPI / style.PAGE
    return Picture(drawing.name, drawing.caption, base64.b64encode(png.getvalue()).decode(), share)


def _subject(results: pd.DataFrame, chosen: pd.Series) -> str:
    """The subject of a notice about the chosen rows, as in "The results of cnn"; empty for none."""
    if chosen.all():
        return "These results"
    variants = ", ".join(results.loc[chosen, "variant"].unique())
    return f"The results of {variants}" if variants else ""


def _font_notice(lettering: Lettering) -> str:
    key = "; ".join(f"{shown} is {name}" for name, shown in lettering.stand_ins.items())
    if not key:
        return ""
    notice = (
        f"No installed font can draw some names, so the figures number them: {key}. Install "
        "a font for their script, such as Noto Sans, and run python -m gearjax.report again."
    )
    logging.getLogger(__name__).warning(notice)
    return notice
