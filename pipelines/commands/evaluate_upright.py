"""`recnn upright evaluate`: a straightener on its own test split, or on any upright photos."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..console import say, show
from ..data.sources.folders import read_photos
from ..errors import UserError, match_name
from ..evaluation.report import Evaluation, summary
from ..evaluation.straightener import measure
from ..inference.straightener import SEARCHES, load_straightener
from ..runs.folder import RunFolder
from ..runs.lock import folder_name
from ..settings import StraightenerConfig, check_settings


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
) -> Evaluation:
    """Writes `metrics.json`, `angles.csv`, `plots.png` and `report.html`.

    Args:
        run: a run of `train_upright`; the shipped straightener if None.
        dataset: a folder of upright photos; the run's test split if None.
        photos: use a seeded sample of this many.
        halve: after turning, halves each photo and saves it as a JPEG, which wipes out the marks of
            resampling.
    """
    search = match_name(search, SEARCHES, "search")
    check_settings({"photos": photos, "seed": seed}, StraightenerConfig)
    folder = None if run is None else RunFolder.finished_at(run, StraightenerConfig)
    if dataset is not None:
        paths = [sample.path for sample in read_photos(Path(dataset)).samples]
    elif folder is not None:
        paths = [row["path"] for row in folder.rows("test")]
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
    return Evaluation(target, {"test": test})


def results_folder(out: str | os.PathLike[str] | None, run: RunFolder | None, name: str) -> Path:
    if out is None:
        return (run.path if run else Path()) / "evaluations" / name
    if Path(out).exists() and any(Path(out).iterdir()):
        raise UserError(f"{out} holds other files; choose a new or empty folder for --out.")
    return Path(out)


def _unseen(paths: list[str], run: RunFolder) -> list[str]:
    seen = {os.path.realpath(row["path"]) for row in run.rows("train", "validation", "duplicate")}
    if not (new := [path for path in paths if os.path.realpath(path) not in seen]):
        raise UserError(
            f"The run {run.name} was trained or validated on every one of these photos."
        )
    if len(new) < len(paths):
        say(f"Note: {len(paths) - len(new):,} photos are left out, as the run learnt from them.")
    return new


def main(**options: Any) -> None:
    done = evaluate_upright(**options)
    show(f"{summary(done.metrics['test'])}\n\nThe report is {done.folder / 'report.html'}.")
