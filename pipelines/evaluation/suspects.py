"""The labels that are probably wrong: those that a model which has not seen them doubts most."""

from collections.abc import Sequence

import numpy as np

from .. import storage
from ..data.dataset import Dataset
from ..inference.engine import names_of
from ..runs.folder import RunFolder

# A label is probably wrong if it has less than the first probability, and another the second.
_DOUBTED, _BELIEVED = 0.1, 0.5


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
    wrong = (given < _DOUBTED) & (rival > _BELIEVED)
    order = np.lexsort((given / rival.clip(1e-30), ~wrong))[: np.count_nonzero(given < rival)]
    rows = [
        (
            samples[n].path,
            samples[n].label,
            name,
            f"{given[n]:.3g}",
            f"{rival[n]:.3g}",
            samples[n].split,
        )
        for n, name in zip(order, names_of(better[order], classes), strict=True)
    ]
    header = ("path", "label", "suggestion", "label_probability", "suggestion_probability", "split")
    storage.write_csv(run.suspects_file, [header, *rows])
    return int(wrong.sum())
