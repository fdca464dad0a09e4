"""The one call to `model.fit`, for every recipe and strategy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_recnn.layers import Spotter
from keras_recnn.losses import classwise_crossentropy

from ..console import progress, say
from ..data.batches import training_batches
from ..errors import RunError, UserError
from .assembly import build_head
from .calibration import fit_mix, fit_temperature
from .checkpoint import State
from .inputs import ImageInputs
from .precision import training_precision
from .strategy import require_agreement, worker_index
from .trainer import Trainer, compile_trainer, schedule

EpochListener = Callable[[State, np.ndarray | None], None]


def fit(
    inputs: ImageInputs,
    strategy: Any,
    class_weights: np.ndarray,
    checkpoints: Path,
    listener: EpochListener,
) -> State:
    """Trains from the last checkpoint, and leaves the best epoch's weights in `inputs.model`.

    A copy of the trainable part trains, mirrored and in the training precision. The model itself
    stays plain float32, takes the copy's weights after each epoch, and is what gets validated.
    """
    config = inputs.config
    if config.batch_size % strategy.num_replicas_in_sync:
        raise UserError(
            f"--batch-size needs a multiple of the {strategy.num_replicas_in_sync} replicas, "
            f"but got {config.batch_size}."
        )
    trainer, pairs = _build_trainer(inputs, strategy)
    variables = [*trainer.variables, *trainer.optimizer.variables]
    state = State.load(checkpoints)
    require_agreement(
        strategy,
        len(state.history),
        "The workers found different checkpoints; --out must be on a disk that they all share.",
    )
    for variable, value in zip(variables, state.current, strict=bool(state.current)):
        variable.assign(value)
    listener(state, None)

    def load(step: int, indices: np.ndarray, part: slice) -> dict[str, np.ndarray]:
        indices = indices % len(inputs.labels)
        labels = inputs.labels[indices[part]]
        seeds = np.random.default_rng([config.seed, 2, step]).integers(
            2**31, size=(len(indices), 2)
        )
        extras = {"labels": labels, "weights": class_weights[labels], "seeds": seeds[part]}
        return inputs.load(step, indices, part) | extras

    @tf.autograph.experimental.do_not_convert
    def for_keras(batch: dict[str, Any]) -> tuple[Any, ...]:
        return batch, *(dict.fromkeys(trainer.terms, batch[name]) for name in ("labels", "weights"))

    def batches(context: Any) -> tf.data.Dataset:
        first_step = len(state.history) * inputs.steps
        stream = training_batches(
            load, inputs.epoch_size, config.batch_size, config.seed, first_step, context
        )
        return stream.map(for_keras)

    if len(state.history) < config.epochs:
        with progress(
            "Training", (config.epochs - len(state.history)) * inputs.steps, unit="step"
        ) as bar:
            trainer.fit(
                strategy.distribute_datasets_from_function(batches),
                initial_epoch=len(state.history),
                epochs=config.epochs,
                steps_per_epoch=inputs.steps,
                shuffle=False,
                verbose=0,
                callbacks=[
                    _Epochs(
                        inputs, pairs, variables, state, class_weights, checkpoints, listener, bar
                    )
                ],
            )
    for (weight, _), value in zip(pairs, state.best, strict=True):
        weight.assign(value)
    return state


def _build_trainer(inputs: ImageInputs, strategy: Any) -> tuple[Trainer, list[tuple[Any, Any]]]:
    """The compiled trainer, and each of the model's weights paired with its copy there."""
    config, model = inputs.config, inputs.model
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(
        "float32" if config.recipe == "fast" else training_precision(config)
    )
    try:
        with strategy.scope():
            trunk = inputs.training_trunk()
            head = build_head(config, len(model.class_names), model.trunk.output_shape)
            spotter = None
            if inputs.trains_spotter:
                spotter = Spotter(head.num_classes, name="spotter")
                spotter.build(model.trunk.output_shape)
            trainer = Trainer(config, inputs.prepare, trunk, head, spotter)
            compile_trainer(trainer, config, inputs.steps)
    finally:
        keras.config.set_dtype_policy(policy)
    pairs = list(zip(model.head.weights, head.weights, strict=True))
    if spotter is not None and model.spotter is not None:
        pairs += zip(model.spotter.weights, spotter.weights, strict=True)
    if trunk is not None:
        pairs += zip(model.trunk.weights, trunk.weights, strict=True)
        for layer in trunk._flatten_layers():
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = strategy.num_replicas_in_sync > 1
    for weight, copy in pairs:
        copy.assign(weight.numpy())
    return trainer, pairs


class _Epochs(keras.callbacks.Callback):
    """After each epoch: validate on every image once, keep the best weights, and checkpoint."""

    def __init__(
        self,
        inputs: ImageInputs,
        pairs: list[tuple[Any, Any]],
        variables: list[Any],
        state: State,
        class_weights: np.ndarray,
        checkpoints: Path,
        listener: EpochListener,
        bar: Any,
    ) -> None:
        super().__init__()
        self.inputs, self.pairs, self.variables, self.state = inputs, pairs, variables, state
        self.checkpoints, self.listener, self.bar = checkpoints, listener, bar
        self.labels = inputs.validation.labels(inputs.model.class_names)
        self.weights = class_weights[self.labels]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])
        self.bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        config, state = self.inputs.config, self.state
        for weight, copy in self.pairs:
            self._require_finite(value := copy.numpy())
            weight.assign(value)
        outputs = self.inputs.validate()
        self._require_finite(outputs["logits"])
        if self.inputs.trains_spotter and (spotter := self.inputs.model.spotter) is not None:
            spotter.mix.assign(mix := fit_mix(outputs["branch_logits"], self.labels, self.weights))
            outputs["logits"] = mix @ outputs["branch_logits"]
        guesses = outputs["logits"].argmax(1)
        terms = [
            float(
                np.average(classwise_crossentropy(self.labels, outputs[name]), weights=self.weights)
            )
            for name in ("logits", "rotation_logits")
        ]
        row = {
            **{
                name.replace("classification_acc", "acc"): float(np.mean(v))
                for name, v in logs.items()
            },
            "learning_rate": float(
                schedule(config, self.inputs.steps)((epoch + 0.5) * self.inputs.steps)
            ),
            "val_loss": terms[0] + config.alpha * terms[1],
            "val_classification_loss": terms[0],
            "val_rotation_loss": terms[1],
            "val_accuracy": float(np.mean(guesses == self.labels)),
            "val_log_loss": fit_temperature(outputs["logits"], self.labels, self.weights)[1],
        }
        state.history.append(row)
        if state.best_epoch == len(state.history):
            state.best = [weight.numpy() for weight, _ in self.pairs]
        state.current = [variable.numpy() for variable in self.variables]
        if not worker_index():
            state.save(self.checkpoints)
        self.listener(state, guesses)
        if (epoch + 1) % max(1, config.epochs // 10) == 0:
            say(
                f"Epoch {epoch + 1}/{config.epochs}: loss {row['loss']:.4f}, validation accuracy "
                f"{row['val_accuracy']:.1%}, log loss {row['val_log_loss']:.3f}"
            )

    def _require_finite(self, values: Any) -> None:
        if not np.isfinite(values).all():
            raise RunError(
                f"Training diverged in epoch {len(self.state.history) + 1}, so no model was saved; "
                f"try a --learning-rate below {self.inputs.config.learning_rate:g} in a new run."
            )
