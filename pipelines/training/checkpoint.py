"""Everything that a run needs to go on, in one file that is replaced atomically."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .. import storage

STATE_FILE = "state.npz"


@dataclass
class State:
    history: list[dict[str, float]] = field(default_factory=list)
    # The trainer's variables, random states included, then the optimiser's.
    current: list[np.ndarray] = field(default_factory=list)
    best: list[np.ndarray] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The epoch, from 1, with the least validation log loss after calibration."""
        return 1 + int(np.argmin([epoch["val_log_loss"] for epoch in self.history]))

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
