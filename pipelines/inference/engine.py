"""What runs a classifier on prepared images, and the engine that does so without TensorFlow."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..data.manifest import JOINER
from ..data.preprocess import ImageSpec
from ..errors import UserError
from ..parallel import batches_in_flight, cores
from ..runs.folder import FORMAT_VERSION

Outputs: TypeAlias = dict[str, np.ndarray]
# A thread-safe function from prepared images to their outputs, and the batch size that suits it.
Runner: TypeAlias = tuple[Callable[[np.ndarray], Outputs], int]

# Only a model of several labels an image has the last.
ANSWER = ("probabilities", "index", "confidence", "unfamiliar_score", "unfamiliar", "present")
CARD_KEY = "keras_recnn"  # Of the JSON in an exported file's metadata.


def join(batches: Iterable[Outputs], names: Iterable[str]) -> Outputs:
    """Keeps those of the named outputs that the batches have, end to end."""
    kept, wanted = defaultdict(list), set(names)
    for batch in batches:
        for name in wanted & batch.keys():
            kept[name].append(batch[name])
    return {name: np.concatenate(parts) for name, parts in kept.items()}


def rows_of(outputs: Outputs, rows: Any) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def decided(outputs: Outputs) -> np.ndarray:
    """The answers, in the form of `Dataset.labels`."""
    return outputs["present"].astype("int32") if "present" in outputs else outputs["index"]


def as_codes(labels: np.ndarray) -> np.ndarray:
    """One number for each image, which is the same where its labels are."""
    if labels.ndim == 1:
        return labels
    return np.asarray(labels @ np.random.default_rng(0).integers(2**48, size=labels.shape[1]))


def are_right(outputs: Outputs, labels: np.ndarray) -> np.ndarray:
    return np.asarray(as_codes(decided(outputs)) == as_codes(labels))


def names_of(labels: np.ndarray, classes: list[str]) -> list[str]:
    if labels.ndim == 1:
        return [classes[index] for index in labels]
    return [JOINER.join(itertools.compress(classes, row)) for row in labels]


class Engine(Protocol):
    classes: list[str]
    positive: str | None
    normal: str | None
    grades: list[str] | None  # As they were given to training.
    multi_label: bool
    spec: ImageSpec
    usual_side: int

    @property
    def views(self) -> int: ...

    def runner(self, views: int | None = None, pose: bool = True) -> Runner: ...


class OnnxEngine:
    """An exported file on ONNX Runtime.

    Args:
        asked: the views that it was exported with.
        cut: whether to leave out the file's own resize, if it has one.
    """

    def __init__(self, path: Path, asked: int | None = None, cut: bool = True) -> None:
        import onnxruntime as runtime  # Training has no use for it.

        self._asked = asked
        options = runtime.SessionOptions()
        options.log_severity_level = 3
        # Whole batches side by side use the cores better than threads inside small operations.
        options.intra_op_num_threads = -(-cores() // batches_in_flight())
        try:
            content = _after_preparing(path.read_bytes()) if cut else path
            self.session = runtime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"]
            )
            card = json.loads(self.session.get_modelmeta().custom_metadata_map[CARD_KEY])
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise UserError(f"{path} is damaged, or was not written by `recnn export`.") from error
        if card["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was made by a newer keras-recnn; upgrade it.")
        self.classes, self.positive, self.views = card["classes"], card["positive"], card["views"]
        self.spec, self.usual_side = ImageSpec.from_dict(card["reading"]), card["usual_side"]
        self.normal, self.grades = card.get("normal"), card.get("grades")
        self.multi_label = bool(card.get("multi_label"))

    def runner(self, views: int | None = None, pose: bool = True) -> Runner:
        if views not in (None, self.views, self._asked) or not pose:
            raise UserError(
                f"This file was exported with --views {self.views}; export it again to change that."
            )
        names = [each.name for each in self.session.get_outputs() if each.name != "label"]
        (source,) = self.session.get_inputs()

        def run(images: np.ndarray) -> Outputs:
            return dict(zip(names, self.session.run(names, {source.name: images}), strict=True))

        return run, max(1, 2 * 192**2 // (self.spec.size**2 * self.views))


def _after_preparing(content: bytes) -> bytes:
    """The part of a model that takes prepared images. `ImageSpec` makes them faster."""
    import onnx

    model = onnx.load_from_string(content)
    cards = {entry.key: entry.value for entry in model.metadata_props}
    if not (start := json.loads(cards[CARD_KEY]).get("prepared")):
        return content
    ends = [each.name for each in model.graph.output if each.name != "heatmap"]
    part = onnx.utils.Extractor(model).extract_model([start], ends)
    onnx.helper.set_model_props(part, cards)
    return bytes(part.SerializeToString())
