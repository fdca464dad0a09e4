"""An updated run beside the run that it came from, on the test images that both have."""

from typing import Any

import numpy as np

from ..data.fingerprints import places_in
from ..inference.engine import are_right
from ..inference.tables import stored_answers
from ..runs.folder import RunFolder
from .classifier import Scored
from .intervals import paired_test


def beside_earlier(scored: Scored, earlier: RunFolder) -> dict[str, Any]:
    """The entry for `metrics.json`. Its stored answers count, judged by today's labels."""
    if not earlier.predictions_file.is_file():
        return {}
    rows, answers = earlier.rows(), stored_answers(earlier.predictions_file)
    places = places_in(earlier, scored.dataset, "test").tolist()
    paths = {n: rows[place]["path"] for n, place in enumerate(places) if place >= 0}
    # An answer is of one file, so a new copy of it does not count again.
    samples, today = scored.dataset.samples, {sample.path for sample in scored.dataset.samples}
    shared = [
        n
        for n, path in paths.items()
        if path in answers and (path == samples[n].path or path not in today)
    ]
    if not shared:
        return {}
    before = np.array([answers[paths[n]]["label"] == samples[n].label for n in shared], int)
    now = are_right(scored.outputs, scored.labels)[shared].astype(int)
    test = paired_test(now - before, scored.dataset.units()[shared])
    test |= {"run": earlier.name, "images": len(shared), "accuracy": float(before.mean())}
    return {"earlier": test}
