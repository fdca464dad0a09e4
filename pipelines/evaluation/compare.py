"""`recnn evaluate RUN RUN...`: several runs on the same images, with a paired test."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..config import check_settings
from ..console import say
from ..errors import UserError
from ..run_folder import RunFolder
from .evaluate import data_options_for

if TYPE_CHECKING:
    import numpy as np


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
    options = data_options_for(dataset, data_options)
    views = check_settings({"views": views}).get("views")

    import numpy as np

    from ..inference.outputs import run_on
    from ..inference.predictor import load_run
    from . import images

    manifest = images.manifest_for(folders[0], options, own=dataset is None)
    right = []
    notes: dict[str, None] = {}
    for folder in folders:
        predictor = load_run(folder)
        data = images.usable(manifest, folder, predictor, options.skip_unreadable, own=False)
        guesses = run_on(predictor.engine.runner(views), data, folder.name)["index"]
        paths = [sample.path for sample in data.samples]
        right.append(dict(zip(paths, guesses == data.labels(predictor.classes), strict=True)))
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


def paired_test(differences: "np.ndarray", units: "np.ndarray") -> dict[str, Any]:
    """The mean of per-image differences in being right, its 95% interval, and a p-value.

    The test flips the sign of whole units. For units of one image that is McNemar's exact test.
    """
    import numpy as np
    from scipy.stats import binomtest

    from .metrics import resampled_weights

    draws = [weights @ differences / weights.sum() for weights in resampled_weights(units)]
    totals = np.bincount(units, differences)
    totals = totals[totals != 0]
    if np.all(np.abs(totals) == 1):
        p_value = binomtest(int((totals > 0).sum()), len(totals)).pvalue if len(totals) else 1.0
    else:
        random = np.random.default_rng(0)
        flipped = np.array([random.choice([-1, 1], len(totals)) @ totals for _ in range(9999)])
        p_value = (1 + np.sum(np.abs(flipped) >= abs(totals.sum()))) / 10_000
    return {
        "difference": float(differences.mean()),
        "interval": np.percentile(draws, [2.5, 97.5]).tolist(),
        "p_value": float(p_value),
    }
