"""The model that `fit` sees: the trainable part, with its losses and optimiser."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_recnn import ClasswiseCrossentropy
from keras_recnn.layers import Spotter
from keras_recnn.models import Head

from ..config import Config, RunOptions


class Trainer(keras.Model):
    """What any trainer needs under a strategy. A subclass's `call` gives logits for each term."""

    def __init__(self, config: RunOptions, terms: Sequence[str], label: Any, logits: Any) -> None:
        """`label` and `logits` are one example's, and tell their shapes."""
        super().__init__(name="trainer", autocast=False)
        self.terms, self.l2 = tuple(terms), config.l2
        self._example = lambda: (tf.constant([label]), tf.constant([logits]))
        self.built = True

    def compile_for(self, config: RunOptions, steps_per_epoch: int, **losses: Any) -> None:
        rate, decay = schedule(config, steps_per_epoch), config.weight_decay or None
        if config.optimizer == "adam":
            optimizer = keras.optimizers.Adam(rate, epsilon=1e-8, weight_decay=decay)
        else:
            momentum = 0.9 * (config.optimizer == "sgdm")
            optimizer = keras.optimizers.SGD(rate, momentum, weight_decay=decay)
        optimizer.exclude_from_weight_decay([w for w in self.trainable_weights if len(w.shape) < 2])
        self.compile(optimizer, jit_compile=False, **losses)
        self.optimizer.build(self.trainable_weights)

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
            labels, logits = (dict.fromkeys(self.terms, each) for each in self._example())
            self._compile_loss.build(labels, logits)
            if self._compile_metrics is not None:
                self._compile_metrics.build(labels, logits)


class ClassifierTrainer(Trainer):
    """Runs `prepare` on a batch, then the trunk unless its output was cached, then the head."""

    def __init__(
        self,
        config: Config,
        steps_per_epoch: int,
        prepare: Callable[[dict[str, Any]], Any],
        trunk: keras.Model | None,
        head: Head,
        spotter: Spotter | None,
    ) -> None:
        terms = ("classification", "rotation", "spotter")[: 2 if spotter is None else 3]
        super().__init__(config, terms, 0, [0.0] * head.num_classes)
        self.prepare, self.trunk, self.head, self.spotter = prepare, trunk, head, spotter
        self.dropout = config.dropout

        def loss(smoothing: float) -> Any:
            if config.loss == "classwise":
                return ClasswiseCrossentropy(smoothing)
            return lambda labels, logits: keras.losses.categorical_crossentropy(
                tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), head.num_classes),
                logits,
                True,
                smoothing,
            )

        self.compile_for(
            config,
            steps_per_epoch,
            loss={term: loss(config.label_smoothing * (term != "rotation")) for term in terms},
            loss_weights={term: config.alpha if term == "rotation" else 1.0 for term in terms},
            metrics={"classification": [keras.metrics.SparseCategoricalAccuracy("accuracy")]},
        )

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


def _dropout(features: Any, seeds: Any, rate: float) -> Any:
    """Each example brings its seed, so masks depend neither on the replicas nor on a restart."""
    noise = tf.map_fn(
        lambda seed: tf.random.stateless_uniform(features.shape[1:], seed),
        seeds,
        fn_output_signature=tf.float32,
    )
    return features * tf.cast(noise >= rate, features.dtype) / (1 - rate)


def schedule(config: RunOptions, steps_per_epoch: int) -> Any:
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
