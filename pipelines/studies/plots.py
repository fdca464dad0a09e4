"""The picture of a study."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .. import plots
from .tables import Result


def write_plot(
    file: Path, title: str, results: list[Result], paper_set: str, maps: dict[str, Any]
) -> None:
    trained = [arm for arm in results if "accuracy" in arm]
    detail = next((key for key in ("fixed", "classes") if trained and key in trained[0]), None)
    rows = [1.4 + 0.3 * len(results), *[4] * bool(detail or maps)]
    figure = Figure((10, sum(rows)), 110, layout="constrained")
    figure.suptitle("\n".join(map(plots.plain, title.splitlines())))
    parts = figure.subfigures(len(rows), 1, False, height_ratios=rows)[:, 0]
    ours, paper = parts[0].subplots(1, 2, sharey=True)
    _dots(ours, [arm.get("accuracy") for arm in results], 100, "C0", "Measured here")
    _dots(paper, [arm.get("paper") for arm in results], 1, "C1", f"The paper, on {paper_set}")
    ours.set_yticks(range(len(results)), [arm["name"] for arm in results])
    ours.set_ylim(len(results) - 0.5, -0.5)
    if detail == "fixed":
        _angles(parts[1].subplots(), trained)
    elif detail == "classes":
        _classes(parts[1].subplots(), trained)
    elif maps:
        _maps(parts[1], maps)
    plots.save(figure, file)


def _dots(axes: Any, spreads: list[Any], scale: float, colour: str, title: str) -> None:
    for row, spread in enumerate(spreads):
        if spread:
            runs = scale * np.array(spread.get("values", []))
            axes.plot(runs, [row] * len(runs), "|", color="grey")
            bar = scale * (spread["deviation"] or 0)
            axes.errorbar(scale * spread["mean"], row, xerr=bar, fmt="o", color=colour)
    axes.set(title=title, xlabel="Accuracy (%), mean and deviation")
    axes.grid(alpha=0.3)


def _angles(axes: Any, arms: list[Result]) -> None:
    lines = {
        arm["name"]: (
            list(map(int, arm["fixed"])),
            [100 * e["mean"] for e in arm["fixed"].values()],
        )
        for arm in arms
    }
    plots.draw_lines(axes, lines, loc="center left", bbox_to_anchor=(1, 0.5))
    axes.set(
        xlabel="Turn of the test images (degrees)", ylabel="Accuracy (%)", xticks=range(0, 181, 15)
    )


def _classes(axes: Any, arms: list[Result]) -> None:
    names, width = list(arms[0]["classes"]), 0.8 / len(arms)
    for place, arm in enumerate(arms):
        heights = [100 * each["mean"] for each in arm["classes"].values()]
        axes.bar(np.arange(len(names)) + place * width, heights, width, label=arm["name"])
    middles = np.arange(len(names)) + 0.4 - width / 2
    axes.set_xticks(middles, [plots.plain(name, 30) for name in names], rotation=60, ha="right")
    axes.set(ylabel="Accuracy (%)")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _maps(part: Any, maps: dict[str, Any]) -> None:
    pictures = next(iter(maps.values()))["pictures"]
    rows = {"image": pictures if pictures.shape[-1] == 3 else pictures[..., 0]}
    rows |= {name: each["maps"] for name, each in maps.items()}
    grid = part.subplots(len(rows), len(pictures), squeeze=False)
    for line, (name, images) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for axes, image in zip(line, images, strict=True):
            axes.imshow(image, "magma")
            axes.set(xticks=[], yticks=[])
