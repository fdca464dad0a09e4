"""Files in, files out: training, evaluation, prediction and export for keras-recnn.

Installed as `recnn_pipelines`. The names below load on first use, so that importing the package,
as the command line does, costs neither NumPy nor TensorFlow.
"""

import importlib
from typing import Any

from .errors import UserError

_HOMES = {
    "classify_scene": ".commands.map",
    "compare": ".commands.compare",
    "evaluate": ".commands.evaluate",
    "evaluate_retrieval": ".commands.retrieve",
    "evaluate_upright": ".commands.evaluate_upright",
    "export": ".commands.export",
    "export_upright": ".commands.export",
    "inspect": ".commands.inspect",
    "load_run": ".inference.predictor",
    "load_straightener": ".inference.straightener",
    "predict": ".commands.predict",
    "run_protocol": ".commands.protocol",
    "straighten": ".commands.straighten",
    "study": ".commands.study",
    "train": ".commands.train",
    "train_upright": ".commands.train",
}
__all__ = ["UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
