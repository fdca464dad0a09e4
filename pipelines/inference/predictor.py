"""A trained model in Python: `load_run(folder).predict(images)`."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from PIL import Image

from ..data.frame import Frame
from ..data.manifest import JOINER
from ..data.preprocess import ImageLike
from ..errors import ImageError
from ..images.pixels import Decoded, displayable
from ..parallel import in_batches
from ..settings import check_settings
from .engine import Engine
from .prediction import Heat, Prediction


class Predictor:
    """Takes paths, encoded bytes, PIL images, and [height, width, bands] arrays of any size.

    `reading` is the model's `ImageSpec`, which opens and prepares an image.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.classes, self.reading = engine, engine.classes, engine.spec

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

    def heatmap(
        self, image: ImageLike, views: int | None = None, label: str | None = None
    ) -> Image.Image:
        """The image, with the evidence for its label, or for one of several, painted over it."""
        return next(self._strict([image], views, keep_image=True)).heatmap(label=label)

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
                    picture = displayable(decoded) if keep_image else None
                    prepared = self.reading.prepare(decoded, frame := self.reading.frame(decoded))
                    ready[row] = (prepared, decoded.pixels.shape[:2], frame, picture)
                except ImageError as error:
                    answers[row] = Prediction(error=str(error))
            if ready:
                outputs = run(np.stack([each[0] for each in ready.values()], dtype="float32"))
                for position, (row, (_, shape, frame, picture)) in enumerate(ready.items()):
                    own = {name: values[position] for name, values in outputs.items()}
                    answers[row] = self._prediction(own, shape, frame, picture)
            return [answers[row] for row in rows.tolist()]

        for batch in in_batches(answer, len(images), size, "Predicting"):
            yield from batch

    def _prediction(
        self,
        outputs: dict[str, Any],
        shape: tuple[int, ...],
        frame: Frame,
        picture: Image.Image | None,
    ) -> Prediction:
        def placed(shares: np.ndarray) -> Heat:
            return Heat(shares, outputs["warps"], shape, frame, self.reading.field == "disc")

        labels, heats = [clearest := self.classes[outputs["index"]]], {}
        if "present" in outputs:
            labels = list(itertools.compress(self.classes, outputs["present"]))
        if "present" in outputs and "heat" in outputs:
            heats = {name: placed(outputs["heat"][..., c]) for c, name in enumerate(self.classes)}
        return Prediction(
            JOINER.join(labels),
            float(outputs["confidence"]),
            dict(zip(self.classes, outputs["probabilities"].tolist(), strict=True)),
            bool(outputs["unfamiliar"]),
            float(outputs["unfamiliar_score"]),
            labels=labels,
            embedding=outputs["embedding"],
            heat=heats.get(clearest, placed(outputs["heat"])) if "heat" in outputs else None,
            heats=heats,
            picture=picture,
        )


def _is_one(images: Any) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim < 4 and images.dtype.kind not in "OU"
    return isinstance(images, str | os.PathLike | bytes | Image.Image)
