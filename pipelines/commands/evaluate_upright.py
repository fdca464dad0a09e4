"""`recnn upright evaluate`: a straightener on its own test split, or on any upright photos."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..console import say, show
from ..data.dataset import open_dataset
from ..data.fingerprints import seen_by
from ..data.manifest import Manifest, Sample
from ..data.preprocess import ImageSpec
from ..data.sketches import SKETCH_SIZE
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
        samples = read_photos(Path(dataset)).samples
    elif folder is not None:
        samples = [Sample(row["path"], row["label"]) for row in folder.rows("test")]
    else:
        raise UserError("Name a run, or a folder of upright photos with --dataset.")
    paths = [sample.path for sample in samples]
    if folder is not None and dataset is not None:
        paths = _unseen(samples, folder)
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


def _unseen(samples: list[Sample], run: RunFolder) -> list[str]:
    photos = open_dataset(Manifest("photos", samples), ImageSpec(2 * SKETCH_SIZE, "disc"))
    seen = {photos.samples[index].path for index in np.flatnonzero(seen_by(run, photos))}
    paths = [sample.path for sample in samples]
    if not (new := [path for path in paths if path not in seen]):
        raise UserError(
            f"The run {run.name} was trained or validated on every one of these photos."
        )
    if len(new) < len(paths):
        say(f"Note: {len(paths) - len(new):,} photos are left out, as the run learnt from them.")
    return new


def main(**options: Any) -> None:
    done = evaluate_upright(**options)
    show(f"{summary(done.metrics['test'])}\n\nThe report is {done.folder / 'report.html'}.")
