"""A run's model for ONNX Runtime, converted once and cached. It starts without TensorFlow."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..console import say
from ..data import cache
from ..data.shards import content_hash
from ..errors import UserError
from ..inference.engine import OnnxEngine
from ..inference.loading import load_run
from ..inference.predictor import Predictor
from ..runs.folder import RunFolder

_CHECKED_IMAGES = 4
_VERSION = 2  # Raise it whenever a stored model would convert to other answers.


def quickest_predictor(
    run: Path, files: Sequence[str], views: int | None, **point: Any
) -> Predictor:
    """It gives no heatmaps. The conversion is checked against Keras on some of the `files`.

    Keras itself answers if the model does not convert, if nothing can be cached, or beside a GPU.
    """
    if run.is_file() or shutil.which("nvidia-smi"):
        return load_run(run, **point)
    model_file, opened = RunFolder.finished_at(run).model_file, list[Predictor]()

    def convert(folder: Path) -> None:
        from ..exports.converters import write_onnx  # These load TensorFlow.
        from ..exports.servable import Servable

        say("Converting the model once, so that later calls start at once.")
        opened.append(load_run(run, **point))
        engine: Any = opened[0].engine
        if not (some := [file for file in files[:_CHECKED_IMAGES] if engine.spec.takes(file)]):
            raise UserError("There is no image to check the conversion on.")
        file = folder / "unchecked"
        with suppress(Exception):  # The converter and the runtime fail in many ways.
            write_onnx(
                Servable.of_classifier(engine, views, "embedding"), file, some, resizes=False
            )
            file.rename(folder / f"{content_hash(file.read_bytes())}.onnx")
        file.unlink(missing_ok=True)

    def is_whole(folder: Path) -> bool:
        hashes = (file.stem == str(content_hash(file.read_bytes())) for file in folder.glob("*"))
        return folder.is_dir() and all(hashes)

    with suppress(OSError, UserError):
        key = cache.digest(content_hash(model_file.read_bytes()), views, _VERSION, point)
        entry = cache.ensure(
            "models", key, f"{run.resolve().name} for ONNX Runtime", convert, is_whole
        )
        for file in entry.content.glob("*.onnx"):
            predictor = Predictor(OnnxEngine(file, views, cut=False))
            if opened:
                cache.trim(cache.size_limit())
            return predictor
    return opened[0] if opened else load_run(run, **point)
