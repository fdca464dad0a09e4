"""A straightener's figures as text, and the plots of the paper."""

from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..evaluation.plots import save_figure
from ..pages import png_url, render

_FIGURES = (
    ("mean_error", "Mean error", "{:.2f}°"),
    ("median_error", "Median error", "{:.2f}°"),
    ("within_2", "Within 2°", "{:.1%}"),
    ("within_5", "Within 5°", "{:.1%}"),
    ("within_10", "Within 10°", "{:.1%}"),
    ("evaluations", "Evaluations a photo", "{:.1f}"),
    ("seconds_per_photo", "Time a photo", "{:.3f} s"),
    ("turned_brought_within_5", "Turned photos that straighten brings within 5°", "{:.1%}"),
    ("upright_changed", "Upright photos that it changes by over 2°", "{:.2%}"),
    ("calibration_error", "Calibration error", "{:.3f}"),
)
_TICKS = range(-180, 181, 90)


def headline(figures: dict[str, Any]) -> list[tuple[str, str]]:
    return [(name, style.format(figures[key])) for key, name, style in _FIGURES if key in figures]


def write_report(
    folder: Path,
    title: str,
    figures: dict[str, Any],
    truth: np.ndarray,
    errors: np.ndarray,
    curves: tuple[str, np.ndarray, np.ndarray],
) -> None:
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    figure = Figure((12, 3.7), 110, layout="constrained")
    scores, left, joint = figure.subplots(1, 3)
    label, angles, values = curves
    order = np.argsort(angles)
    low, middle, high = np.percentile(values[:, order], [25, 50, 75], 0)
    scores.fill_between(angles[order], low, high, alpha=0.25)
    scores.plot(angles[order], middle)
    scores.set(title="Median and quartiles", xlabel="Angle from upright (degrees)", ylabel=label)
    edges = np.arange(-182.5, 183, 5)
    left.hist(errors, edges, log=True)
    left.set(title="After straightening", xlabel="Remaining angle (degrees)", ylabel="Photos")
    *_, cells = joint.hist2d(
        truth,
        errors,
        [np.arange(-180, 181, 15), np.arange(-185, 186, 10)],
        norm=LogNorm(),
        cmap="magma_r",
    )
    for counts in (left.yaxis, figure.colorbar(cells, label="Photos").ax.yaxis):
        counts.set_major_formatter("{x:,.0f}")  # The usual labels are formulas, which are off.
        counts.set_minor_formatter("")
    joint.set(
        title="Input against output",
        xlabel="Input angle (degrees)",
        ylabel="Remaining angle (degrees)",
        yticks=_TICKS,
    )
    for axes in (scores, left, joint):
        axes.set(xticks=_TICKS)
    save_figure(figure, folder / "plots.png")
    page = render(
        "upright/report.html.jinja",
        name=title,
        photos=figures["photos"],
        figures=headline(figures),
        plots=png_url(folder / "plots.png"),
    )
    storage.write_text(folder / "report.html", page)
