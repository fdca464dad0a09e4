"""Pictures for TensorBoard and for files. The report draws its own, as SVG."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .. import storage

_MARGIN, _MOST_NAMED = 130, 100


def confusion_picture(labels: np.ndarray, guesses: np.ndarray, classes: list[str]) -> Image.Image:
    """Rows are true classes and columns answers, shaded by their share of the row."""
    counts = np.zeros((len(classes),) * 2, int)
    np.add.at(counts, (labels, guesses), 1)
    shade = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1))[..., None]
    named = len(classes) <= _MOST_NAMED
    cell = max(20, 320 // len(classes)) if named else 2
    side = cell * len(classes)
    cells = Image.fromarray((255 - shade * (235, 170, 90)).astype("uint8"))
    picture = Image.new("RGB", (_MARGIN + side,) * 2, "white")
    picture.paste(cells.resize((side, side), Image.Resampling.NEAREST), (_MARGIN, _MARGIN))
    font, pen = ImageFont.load_default(12), ImageDraw.Draw(picture)
    pen.text((6, 6), "rows: true class\ncolumns: answer", "grey", font)
    if named:
        left, top = (Image.new("RGB", (_MARGIN, side), "white") for _ in range(2))
        for index, name in enumerate(classes):
            text, y = " ".join(name.split())[:20], (index + 0.5) * cell
            ImageDraw.Draw(left).text((_MARGIN - 4, y), text, "black", font, "rm")
            ImageDraw.Draw(top).text((4, y), text, "black", font, "lm")
        picture.paste(left, (0, _MARGIN))
        picture.paste(top.transpose(Image.Transpose.ROTATE_90), (_MARGIN, 0))
        for row, column in zip(*np.nonzero(counts), strict=True):
            place = (_MARGIN + (column + 0.5) * cell, _MARGIN + (row + 0.5) * cell)
            ink = "white" if shade[row, column, 0] > 0.6 else "black"
            pen.text(place, str(counts[row, column]), ink, font, "mm")
    return picture


def write_angle_plot(file: Path, sweep: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.4), 120, layout="constrained")
    angles = [row["angle"] for row in sweep["angles"]]
    titles = {"accuracy": "Accuracy (%)", "changed": "Answers changed (%)"}
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for fill, label in (("reflect", "reflected corners"), ("black", "black corners")):
            axes.plot(angles, [100 * row[fill][name] for row in sweep["angles"]], ".-", label=label)
        axes.set(
            title=title, xlabel="Turn of the original image (degrees)", xticks=range(0, 361, 45)
        )
        axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, file)


def save_figure(figure: Any, file: Path) -> None:
    """Titles may hold users' names for things, so none is read as a formula."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_parse_math(False)
    with storage.atomic(file) as partial:
        figure.savefig(partial)
