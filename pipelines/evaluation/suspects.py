"""The labels that are probably wrong: those that a model which has not seen them doubts most."""

from collections.abc import Sequence

import numpy as np

from .. import storage
from ..data.dataset import Dataset
from ..inference.engine import names_of
from ..runs.folder import RunFolder

LIKELY = 0.1  # The probability of a given label below which it counts as probably wrong.


def write_suspects(
    run: RunFolder, scored: Sequence[tuple[Dataset, np.ndarray]], classes: list[str]
) -> int:
    """Lists each image that another label fits better, from data sets and their probabilities.

    The most doubtful come first. Returns how many are probably wrong.
    """
    samples = [sample for dataset, _ in scored for sample in dataset.samples]
    labels = np.concatenate([dataset.labels(classes) for dataset, _ in scored])
    probabilities = np.concatenate([each for _, each in scored]).astype("float64")
    if labels.ndim == 2:
        better = probabilities > 0.5
        given = np.where(labels, probabilities, 1 - probabilities).min(1)
        rival = 1 - given
    else:
        better, rival = probabilities.argmax(1), probabilities.max(1)
        given = probabilities[np.arange(len(labels)), labels]
    order = np.argsort(given / rival.clip(1e-30), kind="stable")[: np.count_nonzero(given < rival)]
    rows = [
        (samples[n].path, samples[n].label, name, float(f"{given[n]:.3g}"), samples[n].split)
        for n, name in zip(order, names_of(better[order], classes), strict=True)
    ]
    header = ("path", "label", "suggestion", "probability_of_label", "split")
    storage.write_csv(run.suspects_file, [header, *rows])
    return int((given[order] < LIKELY).sum())
