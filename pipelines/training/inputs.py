"""What `fit` is fed when the whole model trains: images, and how to turn each."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_recnn import Classifier

from ..config import Config
from ..data.batches import steps_per_epoch
from ..data.dataset import Dataset
from ..inference.engine import KerasEngine, as_arrays, batch_size
from ..inference.outputs import Outputs, run_on
from ..runtime import in_batches
from .assembly import build_trunk
from .augment import apply_views, draw_views
from .calibration import fit_temperature
from .moments import Moments, Whitening

VALIDATION_OUTPUTS = ("logits", "branch_logits", "rotation_logits", "embedding")
FINAL_RIDGE = 0.2
_SCATTER_IMAGES = 4000


class ImageInputs:
    """`FeatureInputs` has the same methods, for a frozen trunk."""

    # The trunk is about to move, so the head should not lean on its faintest directions.
    RIDGE, KERNEL_SIZE = 3.0, 0.03

    def __init__(
        self, config: Config, engine: KerasEngine, train: Dataset, validation: Dataset
    ) -> None:
        self.config, self.engine, self.train, self.validation = config, engine, train, validation
        self.model: Classifier = engine.model
        self.labels = train.labels(self.model.class_names)
        self.epoch_size, self.trains_spotter = len(self.labels), False
        signature = [tf.TensorSpec(self.model.input_shape)]
        self._analyse = tf.function(self.model.analyse, input_signature=signature, autograph=False)

    @property
    def steps(self) -> int:
        return steps_per_epoch(self.epoch_size, self.config.batch_size)

    def start_head(self, class_weights: np.ndarray) -> np.ndarray:
        """Starts the head as a linear classifier of the pretrained embeddings.

        Returns its logits for the validation images.
        """
        whitening = self.whitening(self.RIDGE)
        kernel, bias = whitening.discriminant()
        embeddings = (self.validate()["embedding"] - whitening.mean) / whitening.deviation
        logits, labels = embeddings @ kernel + bias, self.validation.labels(self.model.class_names)
        temperature, _ = fit_temperature(logits, labels, class_weights[labels])
        prior = np.log(np.bincount(self.labels) * class_weights)
        bias = bias / temperature + prior - prior.mean()
        self.model.head.start_from(
            whitening.mean, whitening.deviation, kernel / temperature, bias, self.KERNEL_SIZE
        )
        return np.asarray(logits)

    def training_trunk(self) -> keras.Model | None:
        """A copy of the trunk, in the strategy and precision that are current."""
        return build_trunk(self.config, self.model.input_shape[-1])

    def load(self, step: int, indices: np.ndarray, part: slice) -> dict[str, np.ndarray]:
        warps, black = draw_views(self.config, len(indices), 1, step)
        return {
            "images": self.train.images(indices[part], compact=True),
            "warps": warps[part, 0],
            "black": black[part, 0].astype("float32"),
        }

    def prepare(self, batch: dict[str, Any]) -> Any:
        exact = self.config.augment != "turns"
        return apply_views(self.model, batch["images"], batch["warps"], batch["black"], exact)

    def validate(self) -> Outputs:
        """The outputs of the model, with the weights that it now has, on the validation images."""
        runner = (lambda images: as_arrays(self._analyse(images)), batch_size(self.model))
        return run_on(runner, self.validation, "Validating", VALIDATION_OUTPUTS)

    def whitening(self, ridge: float = FINAL_RIDGE) -> Whitening:
        """The scatter of the model's embeddings, from a sample that covers every class."""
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
