"""What an engine gives for a batch, whichever runtime is behind it."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..runtime import in_batches

if TYPE_CHECKING:  # Prediction starts faster without the cache and its workers.
    from ..data.dataset import Dataset

Outputs: TypeAlias = dict[str, np.ndarray]
# A thread-safe function from prepared images to their outputs, and the batch size that suits it.
Runner: TypeAlias = tuple[Callable[[np.ndarray], Outputs], int]

ANSWER = ("probabilities", "index", "confidence", "unfamiliar_score", "unfamiliar")


def join(batches: Iterable[Outputs], names: Iterable[str]) -> Outputs:
    """Keeps the named outputs of each batch, end to end."""
    kept: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for batch in batches:
        for name, parts in kept.items():
            parts.append(batch[name])
    return {name: np.concatenate(parts) for name, parts in kept.items()}


def run_on(
    runner: Runner, dataset: "Dataset", label: str, names: Iterable[str] = ANSWER
) -> Outputs:
    """The outputs for each of a data set's images, once, in order."""
    run, size = runner
    batches = in_batches(lambda rows: run(dataset.images(rows)), len(dataset.samples), size, label)
    return join(batches, names)
