"""The one call to `model.fit`, for every task, recipe and strategy, and its checkpoint."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..backend import keras
from ..console import progress, say
from ..data.batches import training_batches
from ..errors import RunError, UserError
from ..runs.tensorboard import Board
from .keras_private import nested_layers
from .trainer import Task, schedule
from .workers import Workers

STATE_FILE = "state.npz"


@dataclass
class State:
    """Everything that a run needs to go on, in one file that is replaced atomically."""

    history: list[dict[str, float]] = field(default_factory=list)
    # The trainer's variables, random states included, then the optimiser's.
    current: list[np.ndarray] = field(default_factory=list)
    best: list[np.ndarray] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The epoch, from 1, with the least validation log loss after calibration, or 0."""
        return int(np.argmin([np.inf, *(epoch["val_log_loss"] for epoch in self.history)]))

    def save(self, folder: Path) -> None:
        with storage.atomic(folder / STATE_FILE) as partial:
            header = json.dumps({"history": self.history, "current": len(self.current)})
            np.savez(partial, header, *self.current, *self.best)

    @classmethod
    def load(cls, folder: Path) -> "State":
        if not (folder / STATE_FILE).is_file():
            return cls()
        with np.load(folder / STATE_FILE) as file:
            text, *arrays = (file[f"arr_{index}"] for index in range(len(file.files)))
        header = json.loads(str(text))
        return cls(header["history"], arrays[: header["current"]], arrays[header["current"] :])


def fit(task: Task, workers: Workers, checkpoints: Path, board: Board) -> State:
    """Trains from the last checkpoint, and leaves the best epoch's weights in the task's model.

    A copy of the trainable part trains, mirrored and in the training precision. The model itself
    stays plain float32, takes the copy's weights after each epoch, and is what gets validated.
    """
    settings = task.config.fit
    if workers.is_chief:
        board.start(task.config.flat())
    if not task.epoch_size:
        return State()
    if settings.batch_size % workers.replicas:
        raise UserError(
            f"--batch-size needs a multiple of the {workers.replicas} replicas, "
            f"but got {settings.batch_size}."
        )
    with workers.strategy.scope():
        trainer = task.build_trainer()
    for layer in nested_layers(trainer):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.synchronized = workers.replicas > 1
    for weight, copy in (pairs := trainer.pairs(task.model)):
        copy.assign(weight.numpy())
    state = State.load(checkpoints)
    if state.history and len(state.current) != len(_variables(trainer)):
        say("Note: the checkpoint is of another release's layers, so training starts again.")
        state = State()
    workers.require_same(
        done := len(state.history),
        "The workers found different checkpoints; --out must be on a disk that they all share.",
    )
    for variable, value in zip(_variables(trainer), state.current, strict=bool(done)):
        variable.assign(value)
    if workers.is_chief:
        board.epochs(state.history)

    def checkpoint() -> None:
        if workers.is_chief:
            state.save(checkpoints)
            board.epochs(state.history)
            task.draw_epoch(board)

    def batches(context: Any) -> Any:
        sizes = task.epoch_size, settings.batch_size
        return training_batches(task.load, *sizes, settings.seed, done, context)

    if remaining := settings.epochs - done:
        with progress("Training", remaining * task.steps, unit="step") as bar:
            trainer.fit(
                workers.strategy.distribute_datasets_from_function(batches),
                initial_epoch=done,
                epochs=settings.epochs,
                steps_per_epoch=task.steps,
                shuffle=False,
                verbose=0,
                callbacks=[_Epochs(task, pairs, state, checkpoint, bar)],
            )
    for (weight, _), value in zip(pairs, state.best, strict=True):
        weight.assign(value)
    return state


def _variables(trainer: keras.Model) -> list[Any]:
    return [*trainer.variables, *trainer.optimizer.variables]


class _Epochs(keras.callbacks.Callback):
    """After each epoch: validate on every image once, keep the best weights, and checkpoint."""

    def __init__(
        self, task: Task, pairs: list[Any], state: State, checkpoint: Callable[[], None], bar: Any
    ) -> None:
        super().__init__()
        self.task, self.pairs, self.state = task, pairs, state
        self.checkpoint, self.bar = checkpoint, bar

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])
        self.bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        task, settings, state = self.task, self.task.config.fit, self.state
        for weight, copy in self.pairs:
            self._require_finite(value := copy.numpy())
            weight.assign(value)
        self._require_finite(list((figures := task.validation_figures()).values()))
        row = {name: float(np.mean(v)) for name, v in logs.items()}
        row["learning_rate"] = float(schedule(settings, task.steps)((epoch + 0.5) * task.steps))
        state.history.append(row | figures)
        if state.best_epoch == len(state.history):
            state.best = [weight.numpy() for weight, _ in self.pairs]
        state.current = [variable.numpy() for variable in _variables(self.model)]
        self.checkpoint()
        if (epoch + 1) % max(1, settings.epochs // 10) == 0:
            say(
                f"Epoch {epoch + 1}/{settings.epochs}: loss {row['loss']:.4f}, validation "
                f"{task.describe(figures)}, log loss {figures['val_log_loss']:.3f}"
            )

    def _require_finite(self, values: Any) -> None:
        if not np.isfinite(values).all():
            raise RunError(
                f"Training diverged in epoch {len(self.state.history) + 1}, so no model was saved; "
                f"try a --learning-rate below {self.task.config.fit.learning_rate:g} in a new run."
            )
