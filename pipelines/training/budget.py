"""The time that a run has left, and the choices that depended on it."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from .. import storage
from .workers import Workers


class Budget:
    """A choice that the clock has a say in is the chief's, and is noted in `file`.

    So all workers, and a resumed run, do the same.

    Args:
        seconds: the limit, if there is one, counted from `started` on the monotonic clock.
    """

    def __init__(self, seconds: float | None, started: float, file: Path, workers: Workers) -> None:
        self.seconds, self.started, self.file, self.workers = seconds, started, file, workers

    @property
    def left(self) -> float:
        return self.started + (self.seconds or math.inf) - time.monotonic()

    def settle(self, name: str, choose: Callable[[], int]) -> int:
        """`choose` gives a number from 0 up."""
        choice = -1
        if self.workers.is_chief:
            noted = storage.read_json(self.file) if self.file.is_file() else {}
            choice = noted[name] if name in noted else int(choose())
            storage.write_json(self.file, noted | {name: choice})
        return max(self.workers.gather(choice))

    def allows(self, name: str, seconds: Callable[[], float]) -> bool:
        return not self.seconds or bool(self.settle(name, lambda: seconds() <= self.left))
