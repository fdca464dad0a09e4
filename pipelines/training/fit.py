"""The one call to `model.fit`, for every task, recipe and strategy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..console import progress, say
from ..data.batches import training_batches
from ..errors import RunError, UserError
from .checkpoint import State
from .strategy import require_agreement, worker_index
from .task import Pairs, Task
from .trainer import schedule


def fit(task: Task, strategy: Any, checkpoints: Path, listener: Callable[[State], None]) -> State:
    """Trains from the last checkpoint, and leaves the best epoch's weights in the task's model.

    A copy of the trainable part trains, mirrored and in the training precision. The model itself
    stays plain float32, takes the copy's weights after each epoch, and is what gets validated.
    """
    config, replicas = task.config, strategy.num_replicas_in_sync
    if config.batch_size % replicas:
        raise UserError(
            f"--batch-size needs a multiple of the {replicas} replicas, "
            f"but got {config.batch_size}."
        )
    with strategy.scope():
        trainer, pairs = task.build_trainer()
    for layer in trainer._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.synchronized = replicas > 1
    for weight, copy in pairs:
        copy.assign(weight.numpy())
    variables = [*trainer.variables, *trainer.optimizer.variables]
    state = State.load(checkpoints)
    require_agreement(
        strategy,
        len(state.history),
        "The workers found different checkpoints; --out must be on a disk that they all share.",
    )
    for variable, value in zip(variables, state.current, strict=bool(state.current)):
        variable.assign(value)
    listener(state)

    @tf.autograph.experimental.do_not_convert
    def for_keras(batch: dict[str, Any]) -> tuple[Any, ...]:
        return batch, *(dict.fromkeys(trainer.terms, batch[name]) for name in ("labels", "weights"))

    def batches(context: Any) -> tf.data.Dataset:
        first_step = len(state.history) * task.steps
        stream = training_batches(
            task.batch, task.epoch_size, config.batch_size, config.seed, first_step, context
        )
        return stream.map(for_keras)

    if remaining := config.epochs - len(state.history):
        with progress("Training", remaining * task.steps, unit="step") as bar:
            trainer.fit(
                strategy.distribute_datasets_from_function(batches),
                initial_epoch=len(state.history),
                epochs=config.epochs,
                steps_per_epoch=task.steps,
                shuffle=False,
                verbose=0,
                callbacks=[_Epochs(task, pairs, variables, state, checkpoints, listener, bar)],
            )
    for (weight, _), value in zip(pairs, state.best, strict=True):
        weight.assign(value)
    return state


class _Epochs(keras.callbacks.Callback):
    """After each epoch: validate on every image once, keep the best weights, and checkpoint."""

    def __init__(
        self,
        task: Task,
        pairs: Pairs,
        variables: list[Any],
        state: State,
        checkpoints: Path,
        listener: Callable[[State], None],
        bar: Any,
    ) -> None:
        super().__init__()
        self.task, self.pairs, self.variables, self.state = task, pairs, variables, state
        self.checkpoints, self.listener, self.bar = checkpoints, listener, bar

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])
        self.bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        task, config, state = self.task, self.task.config, self.state
        for weight, copy in self.pairs:
            self._require_finite(value := copy.numpy())
            weight.assign(value)
        self._require_finite(list((figures := task.validation_figures()).values()))
        row = {
            name.replace("classification_acc", "acc"): float(np.mean(v)) for name, v in logs.items()
        }
        row["learning_rate"] = float(schedule(config, task.steps)((epoch + 0.5) * task.steps))
        state.history.append(row | figures)
        if state.best_epoch == len(state.history):
            state.best = [weight.numpy() for weight, _ in self.pairs]
        state.current = [variable.numpy() for variable in self.variables]
        if not worker_index():
            state.save(self.checkpoints)
        self.listener(state)
        if (epoch + 1) % max(1, config.epochs // 10) == 0:
            say(
                f"Epoch {epoch + 1}/{config.epochs}: loss {row['loss']:.4f}, validation "
                f"{task.describe(figures)}, log loss {figures['val_log_loss']:.3f}"
            )

    def _require_finite(self, values: Any) -> None:
        if not np.isfinite(values).all():
            raise RunError(
                f"Training diverged in epoch {len(self.state.history) + 1}, so no model was saved; "
                f"try a --learning-rate below {self.task.config.learning_rate:g} in a new run."
            )
