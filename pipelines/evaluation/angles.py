"""Accuracy, and the share of answers that change, when the original image is turned (Fig. 7)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.preprocess import ImageSpec, depth_of
from ..images.pixels import Decoded
from ..images.transforms import reduced, resaved, shifted, turned
from ..inference.engine import as_codes, decided
from ..inference.predictor import Predictor
from ..parallel import in_batches

RANDOM_REPEATS = 5
FILLS = {"reflect": "reflected corners", "black": "black corners"}
CHANGES = {
    "upright": "None",
    "quarter_turn": "Quarter turn",
    "random_reflect": "Random angle, reflected corners",
    "random_black": "Random angle, black corners",
    "resave": "JPEG re-save",
    "shift": "Shift of two pixels",
}
# From an image and its number in the set to the image that the model is shown.
Change = Callable[[Decoded, int], Decoded]


def sample_of(dataset: Dataset, count: int | None) -> Dataset:
    """Evenly spaced images, which covers the classes in proportion."""
    if count is None or count >= len(dataset.samples):
        return dataset
    by_class = np.argsort([sample.label for sample in dataset.samples], kind="stable")
    return dataset.subset(by_class[((np.arange(count) + 0.5) * len(by_class) / count).astype(int)])


def quick_count(images: int) -> int:
    return min(images, max(16, images // 40), 100)


def quick_sweep(predictor: Predictor, dataset: Dataset, views: int | None = None) -> dict[str, Any]:
    """A look that adds little to a run: some images, every 45°, reflected corners."""
    sample = sample_of(dataset, quick_count(len(dataset.samples)))
    return fixed_angles(predictor, sample, views, range(0, 360, 45), ["reflect"], quick=True)


def full_sweep(predictor: Predictor, dataset: Dataset, views: int | None = None) -> dict[str, Any]:
    """Every 15° with both fills; then small and random changes, with and without the pose."""
    sweep = fixed_angles(predictor, dataset, views, range(0, 360, 15), list(FILLS))
    return sweep | stability(predictor, dataset, views)


def _random_turns(images: int, fill: str) -> list[Change]:
    def at_random(angles: np.ndarray, image: Decoded, number: int) -> Decoded:
        return turned(image, angles[number], fill)

    draws = np.random.default_rng(0).uniform(0, 360, (RANDOM_REPEATS, images))
    return [functools.partial(at_random, angles) for angles in draws]


def at_random_angles(predictor: Predictor, dataset: Dataset) -> dict[str, float]:
    """Accuracy, as `random`, and the share of answers `changed`, with reflected corners."""
    changes = [lambda image, _: image, *_random_turns(len(dataset.samples), "reflect")]
    answers = _answers(predictor, dataset, changes, None, True)
    figures = _figures(answers[1:], answers[0], as_codes(dataset.labels(predictor.classes)))
    return {"random": figures["accuracy"], "changed": figures["changed"]}


def stability(predictor: Predictor, dataset: Dataset, views: int | None = None) -> dict[str, Any]:
    sweep, labels = {}, as_codes(dataset.labels(predictor.classes))
    groups = {f"random_{fill}": _random_turns(len(labels), fill) for fill in FILLS}
    groups["quarter_turn"] = [lambda image, _: turned(image, 90, "black")]
    groups["shift"] = [lambda image, _: shifted(image)]
    if not predictor.engine.spec.deep and predictor.engine.spec.channels == 3:
        groups["resave"] = [lambda image, _: resaved(image)]
    changes = [change for group in groups.values() for change in group]
    edges = np.cumsum([len(group) for group in groups.values()])[:-1]
    for name, pose in (("with_pose", True), ("without_pose", False)):
        upright, *answers = _answers(
            predictor, dataset, [lambda image, _: image, *changes], views, pose
        )
        sweep[name] = {"upright": _figures(upright[None], upright, labels)} | {
            kind: _figures(each, upright, labels)
            for kind, each in zip(groups, np.split(np.array(answers), edges), strict=True)
        }
    return sweep


def fixed_angles(
    predictor: Predictor,
    dataset: Dataset,
    views: int | None,
    angles: Sequence[int],
    fills: list[str],
    quick: bool = False,
) -> dict[str, Any]:
    def key(angle: int, fill: str) -> tuple[int, str]:
        return angle, fill if angle % 90 else fills[0]  # A quarter turn has no corners to fill.

    def at(angle: int, fill: str, image: Decoded, _: int) -> Decoded:
        return turned(image, angle, fill)

    cases = list(dict.fromkeys(key(angle, fill) for angle in angles for fill in fills))
    changes = [functools.partial(at, *case) for case in cases]
    answers = dict(
        zip(cases, _answers(predictor, dataset, changes, views, True, quick), strict=True)
    )
    upright, labels = answers[cases[0]], as_codes(dataset.labels(predictor.classes))
    rows = [
        {"angle": angle}
        | {f: _figures(answers[key(angle, f)][None], upright, labels) for f in fills}
        for angle in angles
    ]
    return {"images": len(labels), "angles": rows}


def _figures(answers: np.ndarray, upright: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    accuracies = (answers == labels).mean(1)
    figures = {"accuracy": float(accuracies.mean()), "changed": float((answers != upright).mean())}
    return figures | (
        {"accuracy_deviation": float(accuracies.std(ddof=1))} if len(answers) > 1 else {}
    )


def to_be_turned(spec: ImageSpec, path: str, quick: bool) -> Decoded:
    """The original or, if `quick`, a copy that is still twice as fine as the model's input."""
    image = spec.open(path)
    return reduced(image, 2 * spec.size) if quick else image


def _answers(
    predictor: Predictor,
    dataset: Dataset,
    changes: Sequence[Change],
    views: int | None,
    pose: bool,
    quick: bool = False,
) -> np.ndarray:
    """Their `as_codes`, [changes, images]. Each file is decoded once."""
    (run, size), spec = predictor.engine.runner(views, pose), predictor.engine.spec

    def answer(rows: np.ndarray) -> np.ndarray:
        image = to_be_turned(spec, dataset.samples[rows[0]].path, quick)
        depth = depth_of(image.pixels)
        shown = [spec.conform(spec.resized(change(image, rows[0])), depth) for change in changes]
        batches = np.array_split(np.stack(shown, dtype="float32"), -(-len(shown) // size))
        return np.concatenate([as_codes(decided(run(batch))) for batch in batches])

    return np.stack(list(in_batches(answer, len(dataset.samples), 1, "Turning")), 1)


def sweep_rows(sweep: dict[str, Any]) -> list[list[Any]]:
    columns = [(fill, figure) for fill in FILLS for figure in ("accuracy", "changed")]
    rows = [
        [row["angle"], *(row[fill][figure] for fill, figure in columns)] for row in sweep["angles"]
    ]
    return [["angle", *(f"{figure}_{fill}" for fill, figure in columns)], *rows]
