"""Files in, files out: training, evaluation, prediction and export for keras-recnn.

Installed as `recnn_pipelines`. The names below load on first use, so that importing the package,
as the command line does, costs neither NumPy nor TensorFlow.
"""

import importlib
from typing import Any

from .errors import UserError

_HOMES = {
    "classify_scene": ".inference.scene",
    "compare": ".evaluation.compare",
    "evaluate": ".evaluation.evaluate",
    "evaluate_retrieval": ".upright.retrieval",
    "evaluate_upright": ".upright.evaluate",
    "export": ".inference.export",
    "export_upright": ".upright.export",
    "inspect": ".data.inspection",
    "load_run": ".inference.predictor",
    "load_straightener": ".upright.straightener",
    "predict": ".inference.predict",
    "run_protocol": ".evaluation.protocols",
    "straighten": ".upright.straighten",
    "study": ".studies.study",
    "train": ".training.train",
    "train_upright": ".upright.train",
}
__all__ = ["UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
