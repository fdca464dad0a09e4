"""A model as every export sees it, and the check of an export against it."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..backend import tf
from ..data.preprocess import ImageSpec
from ..errors import ImageError, RunError, UserError
from ..images.transforms import wrapped
from ..inference.engine import ANSWER, Outputs
from ..inference.keras_engine import KerasEngine, as_arrays
from ..inference.straightener import Straightener
from ..runs.folder import FORMAT_VERSION

# How far an export's outputs may be from the Keras model's. The angle is in degrees.
TOLERANCES = {"probabilities": 1e-4, "confidence": 1e-3, "angle": 0.1}


@dataclass(frozen=True)
class Servable:
    spec: ImageSpec
    answer: Callable[[Any], dict[str, Any]]  # From prepared images to the export's outputs.
    card: dict[str, Any]  # What a client needs to prepare images and to read answers.

    @classmethod
    def of_classifier(cls, engine: KerasEngine, views: int | None = None, *extra: str) -> Self:
        """`extra` names further outputs of `Classifier.analyse`."""
        graph = engine.graph(views)

        def answer(images: Any) -> dict[str, Any]:
            outputs = graph(images)
            label = tf.gather(tf.constant(engine.classes), outputs["index"])
            return {"label": label, **{name: outputs[name] for name in (*ANSWER, *extra)}}

        card = {
            "classes": engine.classes,
            "positive": engine.positive,
            "normal": engine.model.decision.normal,
            "threshold": engine.model.decision.threshold,
            "views": engine.model.count_views(views),
            "shape": engine.spec.shape,
        }
        return cls(engine.spec, answer, card | engine.model.metadata)

    @classmethod
    def of_straightener(cls, straightener: Straightener) -> Self:
        if not straightener.is_direct:
            raise UserError("A detector needs its search, which a SavedModel cannot hold.")

        def answer(images: Any) -> dict[str, Any]:
            outputs = straightener.graph(images)
            return {name: outputs[name] for name in ("angle", "confidence", "distribution")}

        card = {"task": "upright", "reading": dataclasses.asdict(straightener.spec)}
        return cls(straightener.spec, answer, card)

    @property
    def card_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **self.card})

    def hard_inputs(self, image: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Arrays that are made from a prepared image, each with what it is prepared to.

        They are blank, of an odd size, and turned with missing values.
        """
        spec, whole = dataclasses.replace(self.spec, bands=None), np.nan_to_num(image.astype("f"))
        holed, middle = np.rot90(whole).copy(), min(whole.shape[:2]) // 2
        holed[:middle, : middle // 2], holed[middle, middle] = np.nan, np.inf
        blank = np.full((5, 5, spec.channels), np.rint(np.abs(whole).max()), "float32")
        for array in (blank, whole[1:, :-2], holed):
            with suppress(ImageError):  # Such as a blank one, where that value means missing.
                yield array, spec.prepare(spec.open(array))

    def check(self, what: str, answers: Iterable[tuple[np.ndarray, Outputs]]) -> float:
        """Stops unless an export answers as the model does. Returns the largest difference.

        `answers` are prepared images, each with the outputs that the export's own runtime gave.
        """
        largest = 0.0
        for image, got in answers:
            expected = as_arrays(self.answer(image[None].astype("float32")))
            gaps = {
                name: np.abs(wrapped(got[name].astype(float) - expected[name])).max()
                for name in TOLERANCES.keys() & expected.keys()
            }
            wrong = [f"{n} by {gap:.1e}" for n, gap in gaps.items() if not gap <= TOLERANCES[n]]
            if "label" in got:
                index, label = got["index"][0], tf.compat.as_text(got["label"][0])
                # Between two classes that are level to within rounding, either is the same answer.
                level = gaps["confidence"] <= TOLERANCES["probabilities"]
                if label != self.card["classes"][index] or not (
                    level or index == expected["index"]
                ):
                    wrong.append("a label")
            if wrong:
                raise RunError(
                    f"The {what} export differs from the Keras model ({', '.join(sorted(wrong))}), "
                    "so it was not kept."
                )
            largest = max(largest, float(gaps.get("probabilities", gaps["confidence"])))
        return largest
