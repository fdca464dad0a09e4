"""A trained model in Python: `load_run(folder).predict(images)`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, overload

import numpy as np
from PIL import Image

from ..config import check_settings
from ..data.decode import Decoded
from ..data.reading import ImageLike, Reading
from ..errors import ImageError, UserError, import_extra
from ..run_folder import RunFolder
from ..runtime import in_batches, start_tensorflow
from .heatmaps import Heat, displayable, overlay
from .outputs import Runner


class Engine(Protocol):
    classes: list[str]
    positive: str | None
    reading: Reading
    usual_side: int

    def runner(self, views: int | None = None, pose: bool = True) -> Runner: ...


@dataclass(frozen=True)
class Prediction:
    """One image's answer. If it could not be read, `error` says why and the rest is empty."""

    label: str = ""
    confidence: float = float("nan")
    probabilities: dict[str, float] = field(default_factory=dict)
    unfamiliar: bool = False
    unfamiliar_score: float = float("nan")
    error: str = ""
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)
    heat: Heat | None = field(default=None, repr=False, compare=False)
    picture: Image.Image | None = field(default=None, repr=False, compare=False)


class Predictor:
    """Takes paths, encoded bytes, PIL images, and [height, width, bands] arrays of any size."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.classes, self.reading = engine, engine.classes, engine.reading

    @overload
    def predict(
        self, images: list[Any] | tuple[Any, ...], views: int | None = None
    ) -> list[Prediction]: ...
    @overload
    def predict(self, images: ImageLike, views: int | None = None) -> Any: ...
    def predict(self, images: Any, views: int | None = None) -> Any:
        """One `Prediction` for one image, or a list of them for a list or a 4-D array."""
        answers = list(self._strict(images, views))
        return answers[0] if _is_one(images) else answers

    def embed(self, images: Any, views: int | None = None) -> np.ndarray:
        """The pooled features that the head classifies: [channels], or [count, channels]."""
        embeddings = np.array([answer.embedding for answer in self._strict(images, views)])
        return embeddings[0] if _is_one(images) else embeddings

    def heatmap(self, image: ImageLike, views: int | None = None) -> Image.Image:
        """The image, with the evidence for its label painted over it."""
        return overlay(next(self._strict([image], views, keep_image=True)))

    def _strict(
        self, images: Any, views: int | None, keep_image: bool = False
    ) -> Iterator[Prediction]:
        items = [images] if _is_one(images) else list(images)
        for number, answer in enumerate(self.stream(items, views, keep_image)):
            if answer.error:
                named = isinstance(items[number], str | os.PathLike)
                raise ImageError(
                    f"{items[number] if named else f'Image {number}'}: {answer.error}."
                )
            yield answer

    def stream(
        self,
        images: Sequence[ImageLike | Decoded],
        views: int | None = None,
        keep_image: bool = False,
    ) -> Iterator[Prediction]:
        """Answers in order, in bounded memory. A bad image gives an `error` and stops nothing."""
        run, size = self.engine.runner(check_settings({"views": views}).get("views"))

        def answer(rows: np.ndarray) -> list[Prediction]:
            answers, ready = {}, {}
            for row in rows.tolist():
                try:
                    image = images[row]
                    decoded = image if isinstance(image, Decoded) else self.reading.open(image)
                    picture = displayable(decoded, self.reading) if keep_image else None
                    ready[row] = (self.reading.prepare(decoded), decoded.pixels.shape[:2], picture)
                except ImageError as error:
                    answers[row] = Prediction(error=str(error))
            if ready:
                outputs = run(np.stack([each[0] for each in ready.values()], dtype="float32"))
                for position, (row, (_, shape, picture)) in enumerate(ready.items()):
                    own = {name: values[position] for name, values in outputs.items()}
                    answers[row] = self._prediction(own, shape, picture)
            return [answers[row] for row in rows.tolist()]

        for batch in in_batches(answer, len(images), size, "Predicting"):
            yield from batch

    def _prediction(
        self, outputs: dict[str, Any], shape: tuple[int, ...], picture: Image.Image | None
    ) -> Prediction:
        disc = self.reading.field == "disc"
        return Prediction(
            self.classes[outputs["index"]],
            float(outputs["confidence"]),
            dict(zip(self.classes, outputs["probabilities"].tolist(), strict=True)),
            bool(outputs["unfamiliar"]),
            float(outputs["unfamiliar_score"]),
            embedding=outputs["embedding"],
            heat=Heat(outputs["heat"], outputs["warps"], shape, disc)
            if "heat" in outputs
            else None,
            picture=picture,
        )


def _is_one(images: Any) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim < 4 and images.dtype.kind not in "OU"
    return isinstance(images, str | os.PathLike | bytes | Image.Image)


def load_run(path: str | os.PathLike[str]) -> Predictor:
    """Opens a run folder, a `.keras` file, or an exported `.onnx` file without TensorFlow."""
    given = Path(path)
    if given.suffix.lower() in (".onnx", ".keras") and not given.is_file():
        raise UserError(f"There is no model at {given}.")
    if given.suffix.lower() == ".onnx":
        from .onnx_engine import OnnxEngine

        return Predictor(OnnxEngine(given))
    file = given if given.suffix.lower() == ".keras" else RunFolder.finished_at(given).model_file
    model = load_model(file)
    from keras_recnn import Classifier

    from .engine import KerasEngine

    if not isinstance(model, Classifier):
        raise UserError(f"{file} is not a classifier that keras-recnn trained.")
    return Predictor(KerasEngine(model))


def load_model(file: Path) -> Any:
    start_tensorflow()
    import keras

    import keras_recnn  # noqa: F401 (registers the layers)

    try:
        return keras.saving.load_model(file, compile=False)
    except Exception as error:  # Archives, JSON and HDF5 each fail in their own way.
        if "keras_hub" in str(error):
            import_extra("keras_hub", "hub")
        raise UserError(f"{file} is missing or damaged ({type(error).__name__}).") from error
