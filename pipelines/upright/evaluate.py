"""`recnn upright evaluate`: upright photos are turned by known angles, and straightened."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..config import UprightConfig, check_settings
from ..console import progress, say
from ..data.decode import Decoded
from ..errors import ImageError, UserError, match_name
from ..evaluation import perturb
from ..run_folder import RunFolder
from ..runtime import overlapped
from ..training.claim import folder_name
from .angles import error_figures, wrapped
from .decision import Estimate, decide
from .photos import photo_manifest
from .straightener import SEARCHES, Straightener, load_straightener

_AT_ONCE, _MOST_CURVES = 256, 60


@dataclass(frozen=True)
class UprightEvaluation:
    folder: Path
    metrics: dict[str, Any]


def evaluate_upright(
    run: str | os.PathLike[str] | None = None,
    dataset: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    photos: int | None = None,
    search: str = "bayes",
    halve: bool = False,
    seed: int = 0,
    weights: str | os.PathLike[str] | None = None,
) -> UprightEvaluation:
    """Writes `metrics.json`, `angles.csv`, `plots.png` and `report.html`.

    Args:
        run: a run of `train_upright`; the shipped straightener if None.
        dataset: a folder of upright photos; the run's test split if None.
        photos: use a seeded sample of this many.
        halve: after turning, halves each photo and saves it as a JPEG, which wipes out the marks of
            resampling.
    """
    search = match_name(search, SEARCHES, "search")
    check_settings({"photos": photos, "seed": seed}, UprightConfig)
    folder = None if run is None else RunFolder.finished_at(run, UprightConfig.TASK)
    if dataset is not None:
        paths = [sample.path for sample in photo_manifest(Path(dataset)).samples]
    elif folder is not None:
        paths = [row["path"] for row in folder.test_rows()]
    else:
        raise UserError("Name a run, or a folder of upright photos with --dataset.")
    if folder is not None and dataset is not None:
        paths = _unseen(paths, folder)
    paths = [
        paths[i] for i in np.sort(np.random.default_rng(seed).permutation(len(paths))[:photos])
    ]
    parts = [
        folder_name(os.fspath(dataset or "test")),
        "exhaustive" * (search != "bayes"),
        "halved" * halve,
    ]
    name = "-".join(filter(None, parts))
    target = results_folder(out, folder, name)
    title = f"{folder.name if folder else 'The shipped straightener'} on {name}"
    test = measure(load_straightener(run, weights), paths, target, title, search, halve, seed)
    storage.write_json(target / "metrics.json", {"test": test})
    return UprightEvaluation(target, {"test": test})


def results_folder(out: str | os.PathLike[str] | None, run: RunFolder | None, name: str) -> Path:
    if out is None:
        return (run.path if run else Path()) / "evaluations" / name
    if Path(out).exists() and any(Path(out).iterdir()):
        raise UserError(f"{out} holds other files; choose a new or empty folder for --out.")
    return Path(out)


def _unseen(paths: list[str], run: RunFolder) -> list[str]:
    rows = storage.read_csv(run.split_file)
    seen = {os.path.realpath(row["path"]) for row in rows if row["split"] != "test"}
    if not (new := [path for path in paths if os.path.realpath(path) not in seen]):
        raise UserError(
            f"The run {run.name} was trained or validated on every one of these photos."
        )
    if len(new) < len(paths):
        say(f"Note: {len(paths) - len(new):,} photos are left out, as the run learnt from them.")
    return new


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
    from .report import write_report

    draws = np.random.default_rng([seed, 5]).uniform(-180, 180, len(paths))

    def prepare(number: int) -> list[np.ndarray]:
        try:
            photo: Decoded = straightener.reading.open(paths[number])
        except ImageError as error:
            say(f"Note: {paths[number]} is left out: {error}.")
            return []
        pair = (perturb.turned(photo, draws[number], "reflect"), photo)
        return [
            straightener.prepare(perturb.resaved(perturb.halved(p)) if halve else p) for p in pair
        ]

    def estimate(square: np.ndarray) -> Estimate:
        return straightener.estimate_prepared(square, "any", search)

    kept: list[int] = []
    turned: list[Estimate] = []
    upright: list[Estimate] = []
    shown: list[np.ndarray] = []
    seconds = 0.0
    estimate(np.zeros((straightener.reading.size,) * 2 + (3,), "uint8"))  # The first call is slow.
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
        **error_figures(errors),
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
    write_report(folder, title, figures, truth, errors, _curves(straightener, shown, upright))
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
    from .search import GRID

    return (
        "Score",
        GRID,
        np.array(list(overlapped(lambda s: straightener.scores(s, -GRID), squares))),
    )
