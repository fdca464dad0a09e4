"""A frozen trunk's output on disk, a small chunk a file.

Memory so does not grow with the number of images, and a resumed run keeps the finished chunks.
"""

import shutil
from pathlib import Path

import numpy as np

from .. import storage
from ..console import human_bytes, say


class FeatureStore:
    def __init__(self, folder: Path, most_gb: float, splits: dict[str, tuple[int, int]]) -> None:
        """`splits` gives each one's number of rows and bytes a row. The first has first claim."""
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        # Half of the free space is left for checkpoints, the model and everything else.
        free = shutil.disk_usage(folder).free / 2 + storage.size_on_disk(folder)
        room = min(most_gb * 1e9, free)
        self.kept, used, needed = {}, 0, 0
        for name, (count, each) in splits.items():
            self.kept[name] = min(count, int((room - used) // each))
            used, needed = used + self.kept[name] * each, needed + count * each
        rest = f"; the other {human_bytes(needed - used)} are recomputed" if needed > used else ""
        say(f"Features: {human_bytes(used)} on disk until the run ends{rest}.")

    def _file(self, split: str, first: int) -> Path:
        return self.folder / f"{split}-{first:08d}.bin"

    def write(self, split: str, rows: np.ndarray, arrays: list[np.ndarray]) -> None:
        """Keeps the chunk of these rows, if there is room for it."""
        if rows[-1] < self.kept[split]:
            target = storage.atomic(self._file(split, rows[0]), durable=False)
            with target as partial, partial.open("wb") as file:
                file.writelines(array.data for array in arrays)

    def read(self, split: str, first: int, offset: int, into: np.ndarray) -> bool:
        """Fills `into` from the chunk that starts at row `first`. False if it is not on disk."""
        try:
            with self._file(split, first).open("rb", buffering=0) as file:
                file.seek(offset)
                return bool(file.readinto(into.data) == into.nbytes)
        except FileNotFoundError:
            return False
