"""What `fit` needs to know of the thing that it trains."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..config import RunOptions
from ..data.batches import steps_per_epoch
from .trainer import Trainer

# Each weight of the model, and its copy in the trainer.
Pairs = list[tuple[Any, Any]]


class Task(ABC):
    config: RunOptions
    epoch_size: int

    @property
    def steps(self) -> int:
        return steps_per_epoch(self.epoch_size, self.config.batch_size)

    @abstractmethod
    def build_trainer(self) -> tuple[Trainer, Pairs]:
        """A compiled copy of the trainable part. It is called within the strategy's scope."""

    @abstractmethod
    def batch(self, step: int, indices: np.ndarray, part: slice) -> dict[str, np.ndarray]:
        """The trainer's input for `part` of these examples, with their `labels` and `weights`."""

    @abstractmethod
    def validation_figures(self) -> dict[str, float]:
        """Of the model as it now is. The least `val_log_loss` picks the best epoch."""

    @abstractmethod
    def describe(self, figures: dict[str, float]) -> str:
        """An epoch's validation figures in a few words."""
