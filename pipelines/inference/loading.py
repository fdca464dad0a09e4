"""Opens a trained model, in whatever form it was stored."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..runs.folder import RunFolder
from ..settings import ClassSettings, check_settings
from .engine import OnnxEngine
from .predictor import Predictor


def point_flags(sensitivity: Any, specificity: Any, positive: Any) -> dict[str, Any]:
    """Those that were given, checked, for a command in which `positive` has no other use."""
    given = check_settings(
        {"sensitivity": sensitivity, "specificity": specificity, "positive": positive}
    )
    if given.keys() == {"positive"}:
        raise UserError("Here --positive needs --sensitivity or --specificity.")
    return given


def load_run(
    path: str | os.PathLike[str],
    *,
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive: str | Sequence[str] | None = None,
) -> Predictor:
    """Opens a run folder, a `.keras` file, or an exported `.onnx` file without TensorFlow.

    Args:
        sensitivity: move the threshold so that this share of positive images is caught. It needs
            the run folder, which has the scores that a threshold is set on.
        specificity: or so that this share of the other images is passed.
        positive: the class or classes that those are about, if training named none or others.
    """
    given = Path(path)
    asked = ClassSettings(**point_flags(sensitivity, specificity, positive))
    point, suffix = asked.point(None), given.suffix.lower()
    if suffix in (".onnx", ".keras") and not given.is_file():
        raise UserError(f"There is no model at {given}.")
    if point and (suffix == ".onnx" or (suffix == ".keras" and given.name != "model.keras")):
        raise UserError(f"--{point[0]} needs the run folder; or give it to `recnn export`.")
    if suffix == ".onnx":
        return Predictor(OnnxEngine(given))
    from .keras_engine import KerasEngine  # These load TensorFlow.
    from .retuned import retuned

    if suffix == ".keras" and not point:
        return Predictor(KerasEngine.load(given))
    return Predictor(retuned(RunFolder.finished_at(given), asked))
