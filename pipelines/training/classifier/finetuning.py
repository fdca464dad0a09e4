"""A classifier that trains as a whole, on images that tf.data reads and turns."""

from typing import Any

import numpy as np

from ...backend import tf, traced
from ...data.batches import image_reader, images_of
from ...data.dataset import Dataset
from ...evaluation.classifier import run_on
from ...inference.engine import Outputs
from ...inference.keras_engine import KerasEngine, as_arrays, batch_size
from ...parallel import in_batches
from ...runs.folder import RunFolder
from ...settings import ClassifierConfig, backbone_catalogue
from ..fit import STATE_FILE
from ..precision import building_in, training_precision
from .calibration import fit_familiarity
from .discriminant import Discriminant, Rows, discriminants
from .model import build_trunk
from .task import FINAL_RIDGE, VALIDATION_OUTPUTS, ClassifierTask, ClassifierTrainer
from .views import apply_views, draw_bends, draw_views, upright_poses

from keras_recnn import Classifier, geometry

_SCATTER_IMAGES = 4000
# Examples take these views in turn. The images come in a new order every epoch, so each gets a
# random one.
_DRAWN_VIEWS = 2**14


class FinetuningTask(ClassifierTask):
    def __init__(
        self, config: ClassifierConfig, dataset: Dataset, run: RunFolder, classifier: Classifier
    ) -> None:
        splits = dataset.split("train"), dataset.split("validation")
        super().__init__(config, KerasEngine(classifier), dataset, run, *splits)
        rotation, model, seed = config.rotation, config.model, config.fit.seed
        self._analyse = traced(self.model.analyse, tf.TensorSpec(self.model.input_shape))
        self.poses = upright_poses(self.model, self.train) if rotation.pose == "upright" else None
        self._read = image_reader(self.train, compact=True)
        views = [
            each[:, 0]
            for each in draw_views(rotation, seed, _DRAWN_VIEWS, 1, classifier.pose.square)
        ]
        if rotation.distort:
            views.append(draw_bends(rotation.distort * model.image_size, seed, _DRAWN_VIEWS))
        self._views = list(map(tf.constant, views))
        warm = model.warm_start and model.weights != "none" and not config.ablation.init_deviation
        if warm and not (run.checkpoint / STATE_FILE).exists():
            # The trunk is about to move, so the head should not lean on its faintest directions.
            self.start_head(self._discriminant(ridge=3.0), kernel_size=0.03)

    def build_trainer(self) -> ClassifierTrainer:
        suits = bool(backbone_catalogue()[self.config.model.backbone].get("bfloat16"))
        with building_in(training_precision(self.config.fit, suits)):
            return ClassifierTrainer(self, build_trunk(self.config, self.engine.spec))

    def load(self, rows: Any, places: Any) -> tf.data.Dataset:
        def augment(images: Any) -> tuple[Any, ...]:
            warps, black, *bends = (tf.gather(each, places % _DRAWN_VIEWS) for each in self._views)
            if self.poses is not None:
                warps = geometry.compose(tf.gather(self.poses, rows), warps)
            exact = self.config.rotation.augment in ("quarters", "none") and self.poses is None
            views = apply_views(self.model, images, warps, black, exact, *bends)
            return self.example(views, rows, places)

        return self._read(rows).map(augment)

    def validate(self) -> Outputs:
        runner = (lambda images: as_arrays(self._analyse(images)), batch_size(self.model))
        return run_on(runner, self.validation, "Validating", VALIDATION_OUTPUTS)

    def fit_familiarity(self, embeddings: np.ndarray) -> None:
        fit_familiarity(self.model, self._discriminant(FINAL_RIDGE), embeddings)

    def _discriminant(self, ridge: float) -> Discriminant:
        """From a sample that covers every class."""
        sample, images = self.some_of_each(_SCATTER_IMAGES, 20), images_of(self.train)

        def embed(rows: np.ndarray) -> Rows:
            outputs = self._analyse(images(sample[rows]))
            return Rows(outputs["embedding"].numpy(), self.labels[sample[rows]])

        batches = list(in_batches(embed, len(sample), batch_size(self.model), "Embedding"))
        shape = len(self.class_weights), batches[0].embeddings.shape[1]
        sketch_size = self.model.familiarity.sketch_size
        return discriminants(lambda: batches, *shape, ridge, sketch_size=sketch_size)[0]
