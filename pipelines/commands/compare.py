"""`recnn evaluate RUN RUN...`: several runs on the same images, with a paired test."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..console import say, show, table
from ..errors import UserError
from ..evaluation import selection
from ..evaluation.classifier import run_on
from ..evaluation.intervals import paired_test
from ..inference.engine import are_right
from ..inference.loading import load_run
from ..runs.folder import RunFolder
from ..settings import check_settings, flag


def compare(
    runs: Sequence[str | os.PathLike[str]],
    dataset: str | os.PathLike[str] | None = None,
    *,
    views: int | None = None,
    **data_options: Any,
) -> list[dict[str, Any]]:
    """Each run's accuracy, and its difference from the first's with an interval and a p-value.

    The images are the first run's test split, or `dataset`, less those that any of the runs was
    trained on. The p-values have Holm's correction for the number of comparisons.
    """
    folders = [RunFolder.finished_at(run) for run in runs]
    if len(folders) < 2:
        raise UserError("A comparison needs at least two runs.")
    options = selection.outside_set(dataset, data_options)
    views = check_settings({"views": views}).get("views")

    manifest = selection.manifest_for(folders[0], options, own=dataset is None)
    right = []
    notes: dict[str, None] = {}
    for folder in folders:
        predictor = load_run(folder)
        data = selection.usable(
            manifest, folder, predictor.engine, options.skip_unreadable, own=False
        )
        outputs = run_on(predictor.engine.runner(views), data, folder.name)
        paths = [sample.path for sample in data.samples]
        right.append(
            dict(zip(paths, are_right(outputs, data.labels(predictor.classes)), strict=True))
        )
        unit_of = dict(zip(paths, data.units(), strict=True))
        notes |= dict.fromkeys(data.notes)
    for note in notes:
        say(f"Note: {note}")
    if not (shared := sorted(set.intersection(*map(set, right)))):
        raise UserError("No image is new to all of these runs; compare them on another --dataset.")

    first, *others = (np.array([each[path] for path in shared], int) for each in right)
    units = np.array([unit_of[path] for path in shared])
    tests = [paired_test(other - first, units) for other in others]
    floor = 0.0
    for rank, test in enumerate(sorted(tests, key=lambda test: test["p_value"])):
        test["p_value"] = floor = max(floor, min(1.0, (len(tests) - rank) * test["p_value"]))
    return [
        {"run": str(folder.path), "images": len(shared), "accuracy": float(each.mean()), **test}
        for folder, each, test in zip(folders, [first, *others], [{}, *tests], strict=True)
    ]


def main(runs: list[str], **options: Any) -> None:
    for name in ("angles", "angle_images", "positive", "sensitivity", "specificity", "by"):
        if options.pop(name):
            raise UserError(f"{flag(name)} takes one run at a time.")
    first, *others = compare(runs, **options)
    rows = [(first["run"], f"{first['accuracy']:.2%}", "", "", "")]
    for other in others:
        interval = " to ".join(f"{100 * end:+.2f}" for end in other["interval"])
        difference = f"{100 * other['difference']:+.2f}"
        rows.append(
            (
                other["run"],
                f"{other['accuracy']:.2%}",
                difference,
                interval,
                f"{other['p_value']:.3g}",
            )
        )
    show(
        table(
            [(f"On {first['images']:,} images", "accuracy", "points", "95% interval", "p"), *rows]
        )
    )
