"""The model that `fit` sees: the trainable part, with its losses and optimiser."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_recnn import ClasswiseCrossentropy
from keras_recnn.layers import Spotter
from keras_recnn.models import Head

from ..config import Config


class Trainer(keras.Model):
    """Runs `prepare` on a batch, then the trunk unless its output was cached, then the head."""

    def __init__(
        self,
        config: Config,
        prepare: Callable[[dict[str, Any]], Any],
        trunk: keras.Model | None,
        head: Head,
        spotter: Spotter | None,
    ) -> None:
        super().__init__(name="trainer", autocast=False)
        self.prepare, self.trunk, self.head, self.spotter = prepare, trunk, head, spotter
        self.terms = ("classification", "rotation", "spotter")[: 2 if spotter is None else 3]
        self.dropout, self.l2 = config.dropout, config.l2
        self.built = True

    def call(self, batch: dict[str, Any], training: bool = False) -> dict[str, Any]:
        features = self.prepare(batch)
        if self.trunk is not None:
            features = self.trunk(features, training=training)
        if training and self.dropout:
            features = _dropout(features, batch["seeds"], self.dropout)
        logits = self.head(features)
        outputs = {"classification": logits[:, 0], "rotation": logits[:, 1]}
        if self.spotter is not None:
            # A loss of its own: beside a head that already fits the training images it would get
            # no gradient.
            outputs["spotter"] = tf.reduce_sum(self.spotter(features), (1, 2))
        return outputs

    def compute_loss(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().compute_loss(*args, **kwargs)
        if not self.l2:
            return loss
        # Not `add_loss`: replicas on one machine share its list, and would count each other's.
        kernels = [weight.value for weight in self.trainable_weights if "kernel" in weight.name]
        penalty = self.l2 * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
        return loss + tf.nn.scale_regularization_loss(penalty)

    def train_step(self, data: Any) -> dict[str, Any]:
        # Several workers cannot reduce scalar logs (keras#20585).
        return {name: tf.reshape(value, [1]) for name, value in super().train_step(data).items()}

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Keras's own averages a batch over the workers, which fails (keras#20585)."""
        with self.distribute_strategy.scope():
            labels = dict.fromkeys(self.terms, tf.zeros([1], tf.int32))
            logits = dict.fromkeys(labels, tf.zeros([1, self.head.num_classes]))
            self._compile_loss.build(labels, logits)
            self._compile_metrics.build(labels, logits)


def _dropout(features: Any, seeds: Any, rate: float) -> Any:
    """Each example brings its seed, so masks depend neither on the replicas nor on a restart."""
    noise = tf.map_fn(
        lambda seed: tf.random.stateless_uniform(features.shape[1:], seed),
        seeds,
        fn_output_signature=tf.float32,
    )
    return features * tf.cast(noise >= rate, features.dtype) / (1 - rate)


def schedule(config: Config, steps_per_epoch: int) -> Any:
    if config.schedule == "step":
        return keras.optimizers.schedules.ExponentialDecay(
            config.learning_rate, 20 * steps_per_epoch, 0.1, staircase=True
        )
    steps = config.epochs * steps_per_epoch
    warmup = math.ceil(0.15 * steps)
    return keras.optimizers.schedules.CosineDecay(
        config.learning_rate / 25,
        max(1, steps - warmup),
        0.01,
        "schedule",
        config.learning_rate,
        warmup,
    )


def compile_trainer(trainer: Trainer, config: Config, steps_per_epoch: int) -> None:
    optimizer = keras.optimizers.Adam(
        schedule(config, steps_per_epoch), epsilon=1e-8, weight_decay=config.weight_decay or None
    )
    optimizer.exclude_from_weight_decay([w for w in trainer.trainable_weights if len(w.shape) < 2])
    trainer.compile(
        optimizer,
        loss={
            term: ClasswiseCrossentropy(0.0 if term == "rotation" else config.label_smoothing)
            for term in trainer.terms
        },
        loss_weights={term: config.alpha if term == "rotation" else 1.0 for term in trainer.terms},
        metrics={"classification": [keras.metrics.SparseCategoricalAccuracy("accuracy")]},
        jit_compile=False,
    )
    trainer.optimizer.build(trainer.trainable_weights)
