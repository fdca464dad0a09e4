"""What `fit` is fed when the whole model trains: images, and how to turn each."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..config import Config
from ..data.dataset import Dataset
from ..inference.engine import KerasEngine, as_arrays, batch_size
from ..inference.outputs import Outputs, run_on
from ..runtime import in_batches
from .assembly import build_trunk
from .augment import apply_views, draw_bends, draw_views
from .classification import FINAL_RIDGE, VALIDATION_OUTPUTS, Classification
from .moments import Moments, Whitening

_SCATTER_IMAGES = 4000


class ImageInputs(Classification):
    def __init__(
        self, config: Config, engine: KerasEngine, train: Dataset, validation: Dataset
    ) -> None:
        super().__init__(config, engine, train, validation)
        signature = [tf.TensorSpec(self.model.input_shape)]
        self._analyse = tf.function(self.model.analyse, input_signature=signature, autograph=False)

    def start_head(self) -> None:
        # The trunk is about to move, so the head should not lean on its faintest directions.
        self._start_linear(self.whitening(ridge=3.0), kernel_size=0.03)

    def training_trunk(self) -> keras.Model:
        return build_trunk(self.config, self.model.input_shape[-1])

    def load(self, step: int, indices: np.ndarray, part: slice) -> dict[str, np.ndarray]:
        warps, black = (each[part, 0] for each in draw_views(self.config, len(indices), 1, step))
        batch = {
            "images": self.train.images(indices[part], compact=True),
            "warps": warps if self.poses is None else self.poses[indices[part]] @ warps,
            "black": black.astype("float32"),
        }
        if self.config.distort:
            batch["bends"] = draw_bends(self.config, len(indices), step)[part]
        return batch

    def prepare(self, batch: dict[str, Any]) -> Any:
        exact = self.config.augment in ("quarters", "none") and self.poses is None
        view = (batch["warps"], batch["black"], batch.get("bends"))
        return apply_views(self.model, batch["images"], *view, exact=exact)

    def validate(self) -> Outputs:
        runner = (lambda images: as_arrays(self._analyse(images)), batch_size(self.model))
        return run_on(runner, self.validation, "Validating", VALIDATION_OUTPUTS)

    def whitening(self, ridge: float = FINAL_RIDGE) -> Whitening:
        """From a sample that covers every class."""
        order = np.random.default_rng(0).permutation(len(self.labels))
        quota = max(20, _SCATTER_IMAGES // len(self.model.class_names))
        sample = np.concatenate([order[self.labels[order] == c][:quota] for c in set(self.labels)])

        def embed(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            outputs = self._analyse(self.train.images(sample[rows]))
            return outputs["embedding"].numpy(), self.labels[sample[rows]]

        moments = Moments(len(self.model.class_names), self.model.trunk.output_shape[-1])
        for batch in in_batches(embed, len(sample), batch_size(self.model), "Embedding"):
            moments.add(*batch)
        return moments.solve(ridge)
