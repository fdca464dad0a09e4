"""`recnn export`: a run's model in another format, checked in that format's own runtime."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from .. import storage
from ..config import check_settings
from ..errors import UserError, match_name
from ..run_folder import RunFolder

if TYPE_CHECKING:
    from .engine import KerasEngine

FORMATS = ("savedmodel", "onnx", "tflite")
_CHECKED_IMAGES = 32


@dataclass(frozen=True)
class Export:
    path: Path
    images_checked: int
    largest_difference: float


def export(
    run: str | os.PathLike[str],
    format: str,
    out: str | os.PathLike[str],
    views: int | None = None,
    check_on: str | os.PathLike[str] | None = None,
) -> Export:
    """Writes the model to `out`: a new file, or the next numbered version of a SavedModel there.

    Args:
        check_on: a folder of images to compare the export and the Keras model on. By default they
            are some of the run's test images.
    """
    format, target = match_name(format, FORMATS, "format"), Path(out)
    views = check_settings({"views": views}).get("views")
    folder = RunFolder.finished_at(run)
    if format != "savedmodel" and target.exists():
        raise UserError(f"{target} exists, and an export overwrites nothing; choose another --out.")
    if format == "savedmodel" and target.is_file():
        raise UserError(f"--out needs a folder for a SavedModel, but {target} is a file.")
    if format == "onnx" and target.suffix.lower() != ".onnx":
        raise UserError(f"--out needs a name that ends in .onnx, but got {target}.")

    import numpy as np

    from ..data.dataset import open_dataset
    from ..data.manifest import Manifest, Sample, image_files
    from .predictor import load_run

    if check_on is None:
        paths = [row["path"] for row in folder.test_rows()]
    else:
        paths = image_files(Path(check_on))
    paths = [path for path in paths if Path(path).is_file()]
    paths = paths[:: -(-len(paths) // _CHECKED_IMAGES) or 1]
    if not paths:
        raise UserError(
            "There are no images to check the export on; name a folder of some with --check-on."
        )
    engine = cast("KerasEngine", load_run(folder).engine)
    samples = open_dataset(
        Manifest("export check", [Sample(path, "") for path in paths]), engine.reading
    )
    samples.require_usable(skip=True)
    count = len(samples.samples)

    from . import portable, saved_model

    if format == "savedmodel":
        target, gap = saved_model.write_version(engine, target, samples, views, count)
    else:
        write = portable.write_onnx if format == "onnx" else portable.write_tflite
        with storage.atomic(target) as partial:
            gap = write(engine, partial, samples.images(np.arange(count)), views)
    return Export(target, count, gap)
