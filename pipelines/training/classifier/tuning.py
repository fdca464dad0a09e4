"""The last step of the `auto` recipe: a copy of the trunk's later blocks trains, with its own head.

The frozen blocks stay, with all that was fitted on them. Tuning is too dear to cross-validate, so
it leaves out the validation images, on which its share of the answer is set.
"""

import math
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from ...backend import frozen, keras, tf
from ...console import say
from ...inference.engine import Outputs
from ...runs.tensorboard import Board
from ...settings import ClassifierConfig, backbone_catalogue
from ..fit import fit
from ..precision import building_in
from ..workers import Workers
from .finetuning import FinetuningTask
from .model import build_head, with_parts
from .task import ClassifierTask, ClassifierTrainer

from keras_recnn import Classifier, build_backbone
from keras_recnn.layers import ConvNorm, Familiarity

_SETTINGS = {"epochs": 2, "learning_rate": 2e-3, "weight_decay": 0.01}
_FULL_BATCH_SIZE = 256


def can_tune(config: ClassifierConfig, model: Classifier) -> bool:
    """Not a backbone that has no such cut, nor one that reads many bands in triples."""
    cut = backbone_catalogue()[config.model.backbone].get("tune_from")
    return bool(config.model.tuning_passes) and cut in [layer.name for layer in model.trunk.layers]


def tune(
    parent: ClassifierTask, examples: int, has_flaws: bool, zoomed: bool, workers: Workers
) -> tuple["TuningTask", list[dict[str, float]], np.ndarray]:
    """The task, whose model has been trained, its history and its validation logits.

    If `zoomed`, the blocks see only the middle half of each side, at twice the size.
    """
    config, run = parent.config, parent.run
    # Half the head's batch, and less where the images are so large that it would take gigabytes.
    share = min(1, (_FULL_BATCH_SIZE / parent.engine.spec.size) ** 2) / 2
    batch_size = math.ceil(config.fit.batch_size * share / workers.replicas) * workers.replicas
    keeps_corners = has_flaws and (config.rotation.augment, config.rotation.field) == (
        "turns",
        "full",
    )
    config = replace(
        config,
        fit=replace(config.fit, batch_size=batch_size, **_SETTINGS),  # type: ignore[arg-type]
        model=replace(config.model, dropout=0, warm_start=False),
        rotation=replace(config.rotation, augment="quarters") if keeps_corners else config.rotation,
    )
    say(f"Tuning the later blocks on {examples:,} examples.")
    keras.utils.set_random_seed(config.fit.seed)
    task = TuningTask(config, parent, examples, zoomed)
    with closing(Board(run.logs / "tuning")) as board:
        state = fit(task, workers, run.checkpoint / "tuning", board)
    is_latest = task.latest and state.best_epoch == len(state.history)
    return task, state.history, (task.latest if is_latest else task.validate())["logits"]


class _LaterTrainer(ClassifierTrainer):
    def pairs(self, model: Classifier) -> list[tuple[Any, Any]]:
        own = [*model.head.weights, *model.trunk.get_layer("tuned").weights]
        return list(zip(own, [*self.head.weights, *self.trunk.weights], strict=True))


class TuningTask(FinetuningTask):
    def __init__(
        self, config: ClassifierConfig, parent: ClassifierTask, examples: int, zoomed: bool
    ) -> None:
        self.config, trunk, self.latest = config, parent.model.trunk, Outputs()
        self._entry = backbone_catalogue()[config.model.backbone]
        self._shape, cut = trunk.input_shape[1:], self._entry["tune_from"]
        self._start = self._zoomed_start(trunk.input) if zoomed else trunk.get_layer(cut).output
        early = keras.Model(trunk.input, self._start)
        self._early = frozen(early.variables, early, self._shape)
        whole = keras.Model(trunk.input, self._later_blocks()(self._start))
        classes = parent.model.head.num_classes
        model = with_parts(
            parent.model,
            trunk=whole,
            head=build_head(config.ablation, classes, "tuned", sharp=True),
            familiarity=Familiarity(classes, 1),
        )
        super().__init__(config, parent.dataset, parent.run, model)
        if self.multi_label:  # It has too few steps to learn how rare each label is.
            model.head.confidence.bias.assign(logit(self.labels.mean(0).clip(0.01, 0.99)))
        self.epoch_size = examples // config.fit.epochs
        random = np.random.default_rng(config.fit.seed)
        passes = range(2 + examples // len(self.labels))
        self._order = np.concatenate([random.permutation(len(self.labels)) for _ in passes])

    def _backbone(self, fixed_norm: bool) -> tuple[keras.Model, Any]:
        """A new one, and its map at which the later blocks start."""
        model, last = self.config.model, self._entry["taps"][-1]
        whole = build_backbone(
            model.backbone, self._shape[:2], model.weights, cut=last, fixed_norm=fixed_norm
        )
        return whole, whole.get_layer(self._entry["tune_from"]).output

    def _zoomed_start(self, images: Any) -> Any:
        whole, start = self._backbone(fixed_norm=True)
        margins = [side // 4 for side in self._shape[:2]]
        middle = keras.layers.Cropping2D(margins, name="middle")(images)
        enlarged = keras.layers.UpSampling2D(interpolation="bilinear", name="zoom")(middle)
        return keras.Model(whole.input, start, name="zoomed")(enlarged)

    def _later_blocks(self, fixed_norm: bool = False) -> keras.Model:
        """They learn their normalisation anew, without which so high a rate would wreck them."""
        whole, start = self._backbone(fixed_norm)
        return keras.Model(start, whole.output, name="tuned")

    def finished(self) -> Classifier:
        """The model with its normalisation folded into the kernels, which is much faster."""
        later, trunk = self._later_blocks(fixed_norm=True), self.model.trunk
        for layer in later.layers[1:]:
            trained = trunk.get_layer("tuned").get_layer(layer.name)
            weights = trained.get_weights()
            layer.set_weights(ConvNorm.folded(*weights) if isinstance(layer, ConvNorm) else weights)
        return with_parts(self.model, trunk=keras.Model(trunk.input, later(self._start)))

    def validate(self) -> Outputs:
        self.latest = super().validate()
        return self.latest

    def build_trainer(self) -> ClassifierTrainer:
        with building_in("float32"):
            return _LaterTrainer(self, self._later_blocks(), self._early)

    def load(self, rows: Any, places: Any) -> tf.data.Dataset:
        return super().load(tf.gather(self._order, places % len(self._order)), places)
