"""What `fit` trains: a task, and the model that Keras sees of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ..backend import keras, tf
from ..data.batches import steps_per_epoch
from ..runs.tensorboard import Board
from ..settings import FitSettings, RunConfig
from .keras_private import PrebuiltModel


class Trainer(PrebuiltModel):
    """Copies of those `PARTS` of a model that train, under the same names, with their optimiser."""

    PARTS = ("head", "trunk")  # A checkpoint has the best weights in this order.

    def __init__(self) -> None:
        super().__init__(name="trainer", autocast=False)
        self.built = True

    def pairs(self, model: keras.Model) -> list[tuple[Any, Any]]:
        """Each weight of the model that trains, and its copy here."""
        parts = [(getattr(model, n), own) for n in self.PARTS if (own := getattr(self, n, None))]
        return [pair for a, b in parts for pair in zip(a.weights, b.weights, strict=True)]

    def objective(self, labels: Any, outputs: Any, weights: Any) -> tuple[Any, dict[str, Any]]:
        """The loss to minimise, and each example's value of the figures that are logged."""
        raise NotImplementedError

    def compile_for(self, settings: FitSettings, steps: int, figures: Sequence[str]) -> None:
        """Call it once the layers are built. An epoch has this many `steps`."""
        self.means, self.l2 = [keras.metrics.Mean(name) for name in figures], settings.l2
        rate, decay = schedule(settings, steps), settings.weight_decay or None
        if settings.optimizer == "adam":
            optimizer = keras.optimizers.Adam(rate, epsilon=1e-8, weight_decay=decay)
        else:
            momentum = 0.9 * (settings.optimizer == "sgdm")
            optimizer = keras.optimizers.SGD(rate, momentum, weight_decay=decay)
        optimizer.exclude_from_weight_decay([w for w in self.trainable_weights if len(w.shape) < 2])
        self.compile(optimizer, jit_compile=False)
        self.optimizer.build(self.trainable_weights)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        loss, figures = self.objective(y, y_pred, sample_weight)
        for mean in self.means:
            mean.update_state(figures[mean.name])
        if not self.l2:
            return loss
        # Not `add_loss`: replicas on one machine share its list, and would count each other's.
        kernels = [weight.value for weight in self.trainable_weights if "kernel" in weight.name]
        penalty = self.l2 * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
        return loss + tf.nn.scale_regularization_loss(penalty)

    def train_step(self, data: Any) -> dict[str, Any]:
        # Several workers cannot reduce scalar logs (keras#20585).
        return {name: tf.reshape(value, [1]) for name, value in super().train_step(data).items()}


class Task(ABC):
    """One kind of model, as the steps of a run see it.

    Attributes:
        model: plain float32, built and ready to train. It is what is validated and saved.
        epoch_size: the number of training examples. With none, `fit` has nothing to do.
    """

    config: RunConfig
    model: keras.Model
    epoch_size: int
    times_its_test = False  # If so, nothing may run beside the test.

    @property
    def steps(self) -> int:
        return steps_per_epoch(self.epoch_size, self.config.fit.batch_size)

    @abstractmethod
    def build_trainer(self) -> Trainer:
        """A compiled copy of the trainable part. It is called within the strategy's scope."""

    @abstractmethod
    def load(self, rows: Any, places: Any) -> tf.data.Dataset:
        """The trainer's input, labels and weights, as `batches.training_batches` asks for them."""

    @abstractmethod
    def validation_figures(self) -> dict[str, float]:
        """Of the model as it now is. The least `val_log_loss` picks the best epoch."""

    @abstractmethod
    def describe(self, figures: dict[str, float]) -> str:
        """An epoch's validation figures in a few words."""

    def draw_epoch(self, board: Board) -> None:  # noqa: B027 (most tasks have nothing to draw)
        """Adds pictures of the epoch that has just been validated."""

    def go_on(self) -> None:  # noqa: B027 (most tasks are done)
        """Whatever all the workers still have to do once `fit` has ended."""

    @abstractmethod
    def calibrate(self) -> dict[str, Any]:
        """Fits what validation images decide after training. Returns entries for `metrics.json`."""

    def exporter(self) -> Callable[[], object]:
        """What writes the run's SavedModel, if it has one. It is called in another thread."""
        return lambda: None

    @abstractmethod
    def test(self, results: dict[str, Any], board: Board) -> dict[str, Any]:
        """Tests the model and reports on it. Returns `results` with the test's."""

    def clean_up(self) -> None:  # noqa: B027 (most tasks have nothing to keep)
        """Takes what it wants to keep out of the finished run's checkpoint."""


def schedule(settings: FitSettings, steps_per_epoch: int) -> Any:
    if settings.schedule == "step":
        return keras.optimizers.schedules.ExponentialDecay(
            settings.learning_rate, 20 * steps_per_epoch, 0.1, staircase=True
        )
    steps = settings.epochs * steps_per_epoch
    warmup = math.ceil(0.15 * steps)
    return keras.optimizers.schedules.CosineDecay(
        settings.learning_rate / 25,
        max(1, steps - warmup),
        0.01,
        "schedule",
        settings.learning_rate,
        warmup,
    )
