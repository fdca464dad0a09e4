"""Tests a straightener: upright photos are turned by known angles, which it has to find."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from .. import plots, storage
from ..console import progress, say
from ..errors import ImageError, UserError
from ..images import transforms
from ..images.transforms import wrapped
from ..inference.estimate import Estimate, decide
from ..inference.search import GRID
from ..inference.straightener import Straightener
from ..parallel import overlapped
from .report import write_report

_AT_ONCE, _MOST_CURVES = 256, 60
_TICKS = range(-180, 181, 90)


def measure(
    straightener: Straightener,
    paths: Sequence[str],
    folder: Path,
    title: str,
    search: str = "bayes",
    halve: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Returns the figures, and writes the table, the plots and the report to `folder`."""
    draws = np.random.default_rng([seed, 5]).uniform(-180, 180, len(paths))

    def prepare(number: int) -> list[np.ndarray]:
        try:
            photo = straightener.spec.open(paths[number])
        except ImageError as error:
            say(f"Note: {paths[number]} is left out: {error}.")
            return []
        pair = (transforms.turned(photo, draws[number], "reflect"), photo)
        return [
            straightener.prepare(transforms.resaved(transforms.halved(p)) if halve else p)
            for p in pair
        ]

    def estimate(square: np.ndarray) -> Estimate:
        return straightener.estimate_prepared(square, "any", search)

    kept: list[int] = []
    turned: list[Estimate] = []
    upright: list[Estimate] = []
    shown: list[np.ndarray] = []
    seconds = 0.0
    estimate(np.zeros((straightener.spec.size,) * 2 + (3,), "uint8"))  # The first call is slow.
    with progress("Evaluating", len(paths)) as bar:
        for start in range(0, len(paths), _AT_ONCE):
            numbers = range(start, min(start + _AT_ONCE, len(paths)))
            ready = {
                n: pair
                for n, pair in zip(numbers, overlapped(prepare, numbers), strict=True)
                if pair
            }
            began = time.perf_counter()
            turned += overlapped(estimate, (pair[0] for pair in ready.values()))
            seconds += time.perf_counter() - began
            if straightener.is_direct:
                upright += overlapped(estimate, (pair[1] for pair in ready.values()))
            kept += ready
            shown += [
                pair[1] for n, pair in ready.items() if n % -(-len(paths) // _MOST_CURVES) == 0
            ]
            bar.update(len(numbers))
    if not kept:
        raise UserError("None of the photos can be read.")

    truth = draws[kept]
    errors = wrapped(truth - [each.angle for each in turned])
    figures = {
        "photos": len(kept),
        "mean_error": float(np.abs(errors).mean()),
        "median_error": float(np.median(np.abs(errors))),
        **{f"within_{limit}": float(np.mean(np.abs(errors) <= limit)) for limit in (2, 5, 10)},
        "evaluations": float(np.mean([each.evaluations for each in turned])),
        "seconds_per_photo": seconds / len(kept),
    }
    if straightener.is_direct:
        figures |= _as_straighten_acts(truth, errors, turned, upright)
    rows = [
        (
            paths[n],
            round(true, 2),
            round(each.angle, 2),
            round(each.confidence, 4),
            each.evaluations,
        )
        for n, true, each in zip(kept, truth.tolist(), turned, strict=True)
    ]
    storage.write_csv(
        folder / "angles.csv", [("path", "truth", "angle", "confidence", "evaluations"), *rows]
    )
    figure = _figure(truth, errors, *_curves(straightener, shown, upright))
    plots.save(figure, folder / "plots.png")
    write_report(folder, "straightener", title, figures, plots=plots.as_svg(figure))
    return figures


def _as_straighten_acts(
    truth: np.ndarray, errors: np.ndarray, turned: list[Estimate], upright: list[Estimate]
) -> dict[str, float]:
    """With the defaults of `recnn straighten`, and how well the confidence is calibrated."""
    left = wrapped(truth - [decide(each)[1] for each in turned])
    confidence, right = np.array([each.confidence for each in turned]), np.abs(errors) <= 10
    gaps = np.bincount(np.minimum(confidence * 10, 9).astype(int), confidence - right)
    return {
        "turned_brought_within_5": float(np.mean(np.abs(left) <= 5)),
        "upright_changed": float(np.mean([abs(decide(each)[1]) > 2 for each in upright])),
        "calibration_error": float(np.abs(gaps).sum() / len(truth)),
    }


def _curves(
    straightener: Straightener, squares: list[np.ndarray], upright: list[Estimate]
) -> tuple[str, np.ndarray, np.ndarray]:
    """What is plotted, the angles, and a value at each for some upright photos."""
    if straightener.is_direct:
        values = np.array([each.distribution for each in upright])
        angles = wrapped(np.arange(values.shape[1]) * 360 / values.shape[1])
        return "Log probability of the angle", angles, np.log10(values + 1e-9)
    return (
        "Score",
        GRID,
        np.array(list(overlapped(lambda s: straightener.scores(s, -GRID), squares))),
    )


def _figure(
    truth: np.ndarray, errors: np.ndarray, label: str, angles: np.ndarray, values: np.ndarray
) -> Figure:
    """The paper's three plots."""
    figure = Figure((12, 3.7), 110, layout="constrained")
    scores, left, joint = figure.subplots(1, 3)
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
    figure.colorbar(cells, label="Photos")
    joint.set(
        title="Input against output",
        xlabel="Input angle (degrees)",
        ylabel="Remaining angle (degrees)",
        yticks=_TICKS,
    )
    for axes in (scores, left, joint):
        axes.set(xticks=_TICKS)
    return figure
