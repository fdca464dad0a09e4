"""What runs a classifier on prepared images, and the engine that does so without TensorFlow."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from ..data.preprocess import ImageSpec
from ..errors import UserError
from ..parallel import batches_in_flight, cores
from ..runs.folder import FORMAT_VERSION

Outputs: TypeAlias = dict[str, np.ndarray]
# A thread-safe function from prepared images to their outputs, and the batch size that suits it.
Runner: TypeAlias = tuple[Callable[[np.ndarray], Outputs], int]

ANSWER = ("probabilities", "index", "confidence", "unfamiliar_score", "unfamiliar")
CARD_KEY = "keras_recnn"  # Of the JSON in an exported file's metadata.


def join(batches: Iterable[Outputs], names: Iterable[str]) -> Outputs:
    """Keeps the named outputs of each batch, end to end."""
    kept: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for batch in batches:
        for name, parts in kept.items():
            parts.append(batch[name])
    return {name: np.concatenate(parts) for name, parts in kept.items()}


class Engine(Protocol):
    classes: list[str]
    positive: str | None
    spec: ImageSpec
    usual_side: int

    @property
    def views(self) -> int: ...

    def runner(self, views: int | None = None, pose: bool = True) -> Runner: ...


class OnnxEngine:
    """An exported file on ONNX Runtime. `asked` are the views that it was exported with."""

    def __init__(self, path: Path, asked: int | None = None) -> None:
        import onnxruntime as runtime  # Training has no use for it.

        self._asked = asked
        options = runtime.SessionOptions()
        options.log_severity_level = 3
        # Whole batches side by side use the cores better than threads inside small operations.
        options.intra_op_num_threads = -(-cores() // batches_in_flight())
        try:
            self.session = runtime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"]
            )
            card = json.loads(self.session.get_modelmeta().custom_metadata_map[CARD_KEY])
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise UserError(f"{path} is damaged, or was not written by `recnn export`.") from error
        if card["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was made by a newer keras-recnn; upgrade it.")
        self.classes, self.positive, self.views = card["classes"], card["positive"], card["views"]
        self.spec, self.usual_side = ImageSpec.from_dict(card["reading"]), card["usual_side"]

    def runner(self, views: int | None = None, pose: bool = True) -> Runner:
        if views not in (None, self.views, self._asked) or not pose:
            raise UserError(
                f"This file was exported with --views {self.views}; export it again to change that."
            )
        names = [*ANSWER, "embedding"]

        def run(images: np.ndarray) -> Outputs:
            return dict(zip(names, self.session.run(names, {"images": images}), strict=True))

        return run, max(1, 2 * 192**2 // (self.spec.size**2 * self.views))
