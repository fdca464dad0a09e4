"""Notices classes that differ by orientation itself, which a posed model cannot tell apart."""

import itertools

import numpy as np
from scipy.stats import binomtest

from ...backend import keras
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...inference.keras_engine import KerasEngine, batch_size
from ...parallel import in_batches
from .views import apply_views

from keras_recnn import geometry

_CONFUSED = 0.85  # Balanced accuracy on a pair of classes below which the pair is looked into.
_PAIRS, _TRAIN_IMAGES, _VALIDATION_IMAGES, _TURNED_IMAGES = 3, 120, 60, 10


def check_orientation(
    engine: KerasEngine, train: Dataset, validation: Dataset, logits: np.ndarray
) -> str | None:
    """Names two classes that are turned copies of each other, if there are any.

    Three things must hold on validation images: the trained model confuses the two; a linear probe
    on the images as they came does not; and turning either class's images makes them pass for the
    other's. A model that is doing well is spared all but the first test.
    """
    labels = validation.labels(engine.classes)
    scores = {}
    for a, b in itertools.combinations(np.unique(labels).tolist(), 2):
        right = [logits[labels == x, x] > logits[labels == x, y] for x, y in ((a, b), (b, a))]
        if min(map(len, right)) >= 2 and (score := np.mean([r.mean() for r in right])) < _CONFUSED:
            scores[a, b] = score
    for pair in sorted(scores, key=scores.__getitem__)[:_PAIRS]:
        if _turns_swap(engine, train, validation, pair, scores[pair]):
            first, second = (engine.classes[index] for index in pair)
            how = "turning or mirroring" if engine.model.pose.mirror else "turning"
            return (
                f"The classes {first!r} and {second!r} differ by orientation itself: {how} one "
                "gives the other, so a model that ignores orientation cannot tell them apart"
            )
    return None


def _turns_swap(
    engine: KerasEngine,
    train: Dataset,
    validation: Dataset,
    pair: tuple[int, int],
    model_score: float,
) -> bool:
    def sample(dataset: Dataset, label: int, count: int) -> Dataset:
        rows = np.flatnonzero(dataset.labels(engine.classes) == label)
        return dataset.subset(np.random.default_rng(0).permutation(rows)[:count])

    upright = geometry.rotation([0])
    known = [_describe(engine, sample(train, label, _TRAIN_IMAGES), upright) for label in pair]
    mean, deviation = np.concatenate(known).mean(0), np.concatenate(known).std(0)
    deviation += 0.1 * deviation.mean() + 1e-6
    known = [(each - mean) / deviation for each in known]
    rows = np.concatenate(known)
    targets = np.concatenate(
        [np.full(len(k), sign / len(k)) for k, sign in zip(known, (1, -1), strict=True)]
    )
    probe = rows.T @ np.linalg.solve(rows @ rows.T + rows.shape[1] * np.eye(len(rows)), targets)
    middle = np.mean([each.mean(0) for each in known], 0)

    def look(label: int, count: int, warps: np.ndarray) -> np.ndarray:
        return np.asarray(
            (_describe(engine, sample(validation, label, count), warps) - mean) / deviation
        )

    held = [look(label, _VALIDATION_IMAGES, upright) for label in pair]
    margins = [sign * (each - middle) @ probe for each, sign in zip(held, (1, -1), strict=True)]
    right = np.concatenate(margins) > 0
    by_chance = binomtest(int(right.sum()), len(right), alternative="greater").pvalue > 0.02
    if by_chance or np.mean([np.mean(m > 0) for m in margins]) < max(0.75, model_score + 0.12):
        return False

    def distance(features: np.ndarray, others: np.ndarray) -> np.ndarray:
        squares = np.square(features).sum(1)[:, None] + np.square(others).sum(1)
        return np.asarray((squares - 2 * features @ others.T).min(1))

    warps = geometry.rotation(np.arange(15, 360, 15))
    if engine.model.pose.mirror:
        warps = np.concatenate([warps, geometry.symmetries(True)[4:]])
    swaps = []
    for own, sign in ((0, 1), (1, -1)):
        turned, other = look(pair[own], _TURNED_IMAGES, warps), 1 - own
        crosses = -sign * (turned - middle) @ probe > 0.5 * np.median(margins[other])
        # Any probe errs on what it has never seen, so the turned image must also look the part.
        alike = distance(turned, known[other]) <= 1.5 * distance(held[other], known[other]).max()
        swaps.append((crosses & alike).reshape(-1, len(warps)))
    # "Tilted any way" needs its own turn for each image to become upright, but in one direction a
    # single turn must do for most. Among this many turns, some always cross by chance.
    some_turn = all(each.any(1).mean() >= 0.6 for each in swaps)
    return some_turn and any(each.mean(0).max() >= 0.7 for each in swaps)


def _describe(engine: KerasEngine, dataset: Dataset, warps: np.ndarray) -> np.ndarray:
    """The trunk's output, averaged by quadrant, for each image under each warp and no pose step."""
    trunk, images = engine.trunk, images_of(dataset)

    def describe(numbers: np.ndarray) -> np.ndarray:
        rows, turns = np.divmod(numbers, len(warps))
        black = np.zeros(len(rows), "float32")
        views = apply_views(engine.model, images(rows), warps[turns], black)
        maps = keras.tree.flatten(trunk(views))[0].numpy()
        halves = (slice(None, -(-maps.shape[1] // 2)), slice(maps.shape[1] // 2, None))
        return np.concatenate([maps[:, y, x].mean((1, 2)) for y in halves for x in halves], 1)

    count, size = len(dataset.samples) * len(warps), batch_size(engine.model, 1)
    return np.concatenate(list(in_batches(describe, count, size, "Checking orientation")))
