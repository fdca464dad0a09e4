"""A model as every export sees it, and the check of an export against it."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..backend import tf
from ..data.manifest import JOINER
from ..data.preprocess import ImageSpec
from ..errors import ImageError, RunError, UserError
from ..images.pixels import Decoded
from ..images.transforms import wrapped
from ..inference.engine import ANSWER, Outputs
from ..inference.keras_engine import KerasEngine, as_arrays
from ..inference.straightener import Straightener
from ..runs.folder import FORMAT_VERSION
from .graph_heat import heat_on_picture
from .graph_resize import Prepared

# How far an export's outputs may be from the Keras model's. The angle is in degrees.
TOLERANCES = {"probabilities": 1e-4, "confidence": 1e-3, "angle": 0.1}


@dataclass(frozen=True)
class Servable:
    spec: ImageSpec
    # From prepared images, and any placements as in `Prepared`, to the export's outputs.
    answer: Callable[..., dict[str, Any]]
    card: dict[str, Any]  # What a client needs to prepare images and to read answers.

    @classmethod
    def of_classifier(cls, engine: KerasEngine, views: int | None = None, *extra: str) -> Self:
        """`extra` names further outputs: `embedding` or `heatmap`."""
        graph, names, disc = engine.graph(views), engine.classes, engine.spec.field == "disc"

        def answer(images: Any, placements: Any = None) -> dict[str, Any]:
            outputs = dict(graph(images))
            if placements is None:
                placements = tf.eye(2, 3, tf.shape(images)[:1])
            if "heatmap" in extra:
                heat, warps = outputs["heat"], outputs["warps"]
                outputs["heatmap"] = heat_on_picture(heat, warps, placements, disc)
            if engine.multi_label:
                listed = tf.where(outputs["present"], [JOINER + name for name in names], "")
                label = tf.strings.regex_replace(tf.strings.reduce_join(listed, 1), "^;", "")
            else:
                label = tf.gather(tf.constant(names), outputs["index"])
            return {"label": label} | {n: outputs[n] for n in (*ANSWER, *extra) if n in outputs}

        card = {
            "classes": engine.classes,
            "positive": engine.positive,
            "normal": engine.model.decision.normal,
            "threshold": engine.model.decision.threshold,
            "multi_label": engine.multi_label,
            "views": engine.model.count_views(views),
            "shape": engine.spec.shape,
        }
        if engine.multi_label:
            card["thresholds"] = engine.model.decision.thresholds.numpy().tolist()
        return cls(engine.spec, answer, card | engine.model.metadata)

    @classmethod
    def of_straightener(cls, straightener: Straightener) -> Self:
        if not straightener.is_direct:
            raise UserError("A detector needs its search, which a SavedModel cannot hold.")

        def answer(images: Any, _: Any = None) -> dict[str, Any]:
            outputs = straightener.graph(images)
            return {name: outputs[name] for name in ("angle", "confidence", "distribution")}

        card = {"task": "upright", "reading": dataclasses.asdict(straightener.spec)}
        return cls(straightener.spec, answer, card)

    def on_any_size(
        self, prepare: Callable[..., Prepared], batch: Any
    ) -> tuple[dict[str, Any], Any]:
        """The outputs for items that `prepare` takes one at a time, and the prepared images."""
        spec = self.spec
        each = Prepared(tf.TensorSpec((*spec.shape, spec.channels)), tf.TensorSpec((2, 3)))
        # Few at a time, which bounds the memory of a request.
        prepared = tf.map_fn(
            lambda item: prepare(item, spec), batch, parallel_iterations=2, fn_output_signature=each
        )
        return self.answer(*prepared), prepared.image

    def as_array(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A prepared image as an input of any size, and what that is prepared to."""
        trimmed = np.rint(self.spec.resized(Decoded(image, "array"))) if self.spec.trim else image
        return self._with_all_bands(image), trimmed

    def _with_all_bands(self, image: np.ndarray) -> np.ndarray:
        """With the chosen bands back at their own numbers."""
        if (bands := self.spec.bands) is None:
            return image
        whole = np.zeros((*image.shape[:2], max(bands)), "float32")
        whole[..., np.array(bands) - 1] = image[..., : len(bands)]
        return whole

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
                yield self._with_all_bands(array), spec.prepare(spec.open(array))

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
            if "present" in got:
                clear = np.abs(expected["probabilities"] - self.card["thresholds"]) > 1e-4
                wrong += ["a label"] * bool((clear & (got["present"] != expected["present"])).any())
            elif "label" in got:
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
