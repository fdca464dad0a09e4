"""`recnn export` and `recnn upright export`: a model in another format, checked in its runtime."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import storage
from ..console import show
from ..data.manifest import image_files
from ..errors import UserError, match_name
from ..exports import FORMATS
from ..exports.converters import write_litert, write_onnx
from ..exports.saved_model import write_saved_model, write_straightener
from ..exports.servable import Servable
from ..inference.loading import point_flags
from ..inference.retuned import retuned
from ..inference.straightener import load_straightener
from ..runs.folder import RunFolder
from ..settings import ClassSettings, check_settings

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
    *,
    heatmap: bool = False,
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive: str | Sequence[str] | None = None,
) -> Export:
    """Writes the model to `out`: a new file, or the next numbered version of a SavedModel there.

    Args:
        check_on: a folder of images to compare the export and the Keras model on. By default they
            are some of the run's test images.
        heatmap: whether it also returns the evidence for each answer.
        sensitivity: as for `load_run`, and so are `specificity` and `positive`.
    """
    format, target = match_name(format, FORMATS, "format"), Path(out)
    views = check_settings({"views": views}).get("views")
    asked = ClassSettings(**point_flags(sensitivity, specificity, positive))
    folder, extra = RunFolder.finished_at(run), ["heatmap"] * heatmap
    if format != "savedmodel" and target.exists():
        raise UserError(f"{target} exists, and an export overwrites nothing; choose another --out.")
    if format == "savedmodel" and target.is_file():
        raise UserError(f"--out needs a folder for a SavedModel, but {target} is a file.")
    if format == "onnx" and target.suffix.lower() != ".onnx":
        raise UserError(f"--out needs a name that ends in .onnx, but got {target}.")

    engine = retuned(folder, asked)
    tests = (
        [row["path"] for row in folder.rows("test") or folder.rows()]
        if check_on is None
        else image_files(Path(check_on))
    )
    present = [path for path in tests if Path(path).is_file()]
    some = present[:: -(-len(present) // _CHECKED_IMAGES) or 1]
    if not (files := [path for path in some if engine.spec.takes(path)]):
        raise UserError(
            "There are no images to check the export on; name a folder of some with --check-on."
        )
    if format == "savedmodel":
        target, gap = write_saved_model(
            Servable.of_classifier(engine, views, *extra), target, files
        )
    else:
        write = write_onnx if format == "onnx" else write_litert
        with storage.atomic(target) as partial:
            gap = write(Servable.of_classifier(engine, views, "embedding", *extra), partial, files)
    return Export(target, len(files), gap)


def export_upright(
    run: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None = None,
) -> Path:
    """Writes the next numbered version under `out`, of a run or of the shipped straightener."""
    if Path(out).is_file():
        raise UserError(f"--out needs a folder for a SavedModel, but {out} is a file.")
    return write_straightener(load_straightener(run, weights), Path(out))


def main(**options: Any) -> None:
    done = export(**options)
    show(
        f"Wrote {done.path}. On {done.images_checked} images it gives the Keras model's labels, "
        f"and its probabilities within {done.largest_difference:.1e}."
    )


def main_upright(**options: Any) -> None:
    show(f"Wrote {export_upright(**options)}.")
