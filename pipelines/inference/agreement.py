"""What all exports share: their outputs, their card, and the check against the Keras model."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import RunError
from ..run_folder import FORMAT_VERSION
from .engine import KerasEngine
from .outputs import ANSWER, Outputs

TOLERANCE = 1e-4


def served(engine: KerasEngine, views: int | None, images: Any, *extra: str) -> dict[str, Any]:
    """The outputs of an export, for prepared images."""
    outputs = engine.graph(views)(images)
    chosen = {name: outputs[name] for name in (*ANSWER, *extra)}
    return {"label": tf.gather(tf.constant(engine.classes), outputs["index"]), **chosen}


def card(engine: KerasEngine, views: int | None) -> str:
    """JSON with what a client needs to prepare images and read answers."""
    return json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "classes": engine.classes,
            "positive": engine.positive,
            "threshold": engine.model.decision.threshold,
            "views": views or engine.model.views,
            **engine.model.metadata,
        }
    )


def require_same(what: str, expected: Outputs, got: Outputs, classes: list[str]) -> float:
    """Returns the largest difference in probability, if the answers are the same."""
    gap = float(np.abs(expected["probabilities"] - got["probabilities"]).max())
    names = [name.decode() if isinstance(name, bytes) else name for name in got["label"].tolist()]
    # Between two classes that are level to within rounding, either is the same answer.
    level = np.abs(expected["confidence"] - got["confidence"]) <= TOLERANCE
    wrong = (got["index"] != expected["index"]) & ~level
    if not gap <= TOLERANCE or wrong.any() or names != [classes[index] for index in got["index"]]:
        raise RunError(
            f"The {what} export differs from the Keras model ({wrong.sum()} labels, probabilities "
            f"by up to {gap:.1e}), so it was not kept."
        )
    return gap


def check(
    what: str,
    engine: KerasEngine,
    views: int | None,
    run: Callable[[np.ndarray], Outputs],
    images: np.ndarray,
) -> float:
    """Compares an export in its own runtime with Keras, on `images` and a quarter turn of them."""
    reference, size = engine.runner(views)
    gaps = []
    for start in range(0, len(images), size):
        batch = images[start : start + size]
        expected = reference(batch)
        gaps.append(require_same(what, expected, run(batch), engine.classes))
        if engine.model.pose.enabled:
            turned = np.ascontiguousarray(np.rot90(batch, 1, (1, 2)))
            gaps.append(require_same(what, expected, run(turned), engine.classes))
    return max(gaps)
