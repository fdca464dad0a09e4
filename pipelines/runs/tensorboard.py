"""What a run shows in TensorBoard."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.plugins.hparams import summary_v2 as hparams

from .. import storage
from ..backend import tf


class Board:
    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self._writers: dict[str, Any] = {}
        self._epochs = 0

    def _at(self, name: str, step: int = 0) -> Any:
        if name not in self._writers:
            self._writers[name] = tf.summary.create_file_writer(str(self.logs / name))
        return self._writers[name].as_default(step)

    def start(self, settings: dict[str, Any]) -> None:
        """Starts afresh. A resumed run replays its history, so that no epoch shows twice."""
        storage.remove(self.logs)
        plain = {k: v if isinstance(v, int | float) else str(v) for k, v in settings.items()}
        with self._at("."):
            hparams.hparams(plain)

    def epochs(self, history: list[dict[str, float]]) -> None:
        for epoch, row in enumerate(history[self._epochs :], self._epochs + 1):
            for name, value in row.items():
                with self._at("validation" if name.startswith("val_") else "train", epoch):
                    tf.summary.scalar(name.removeprefix("val_"), value)
        self._epochs = len(history)
        for writer in self._writers.values():
            writer.flush()

    def pictures(self, split: str, name: str, pictures: list[Image.Image]) -> None:
        stack = np.stack([np.asarray(picture.resize(pictures[0].size)) for picture in pictures])
        with self._at(split, self._epochs):
            tf.summary.image(name, stack, max_outputs=len(stack))

    def scalars(self, folder: str, values: dict[str, Any], step: int | None = None) -> None:
        with self._at(folder, self._epochs if step is None else step):
            for name, value in values.items():
                if isinstance(value, float):
                    tf.summary.scalar(name, value)

    def graph(self, function: Any) -> None:
        definition = function.get_concrete_function().graph.as_graph_def()
        inner = (node for each in definition.library.function for node in each.node_def)
        for node in (*definition.node, *inner):
            if node.op == "Const":  # The weights, which the picture does not need.
                node.attr["value"].tensor.tensor_content = b""
        with self._at("train"):
            tf.summary.graph(definition)

    def angles(self, sweep: dict[str, Any], folder: str) -> None:
        """Curves whose step is the angle."""
        storage.remove(self.logs / folder)
        for fill in ("reflect", "black"):
            for row in sweep["angles"]:
                values = {f"angles/{name}": row[fill][name] for name in ("accuracy", "changed")}
                self.scalars(f"{folder}/{fill}", values, row["angle"])

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
