"""The settings of each straightener, as data."""

from pathlib import Path
from typing import Any

from ..config import UprightConfig
from ..errors import UserError

# 5,000 photos, each upright and at five random angles, are the paper's. It gives no other figures.
# At 160 pixels the deeper detector does as much arithmetic as AlexNet's convolutions at 227.
_DETECTOR = {
    "photos": 6000,
    "cached_views": 6,
    "image_size": 160,
    "epochs": 6,
    "learning_rate": 0.03,
    "weight_decay": 0.02,
    "test_fraction": 0.05,
    "val_fraction": 0.12,
}
RECIPES: dict[str, dict[str, Any]] = {
    "direct": {
        "image_size": 168,
        "epochs": 4,
        "learning_rate": 2e-3,
        "weight_decay": 0.1,
        "test_fraction": 0.1,
        "val_fraction": 0.1,
    },
    "3-cnn": _DETECTOR,
    "3t-cnn": _DETECTOR | {"band": 10},
    "6t-cnn": _DETECTOR | {"band": 10},
    "hog-svm": _DETECTOR | {"band": 10, "weight_decay": 0, "l2": 1e-5},
}
_PATCH = 14


def resolve(given: dict[str, Any]) -> UprightConfig:
    """The whole configuration, from settings that `check_settings` has passed."""
    if not Path(given.get("dataset", "")).is_dir() or "dataset" not in given:
        raise UserError(
            "A straightener learns from a folder of upright photos; pass it as --dataset."
        )
    config = UprightConfig(**{**RECIPES[given.get("model", UprightConfig.model)], **given})
    if config.model == "direct" and config.band:
        raise UserError("--band is for the detectors; choose one with --model.")
    step = _PATCH if config.model == "direct" else 8
    if config.image_size % step or config.image_size < 32:
        raise UserError(
            f"--image-size needs a multiple of {step}, from 32, for the model {config.model}, but "
            f"got {config.image_size}."
        )
    if config.weights == "keras":
        raise UserError("A straightener needs PyTorch's checkpoints, not --weights keras.")
    return config
