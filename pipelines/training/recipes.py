"""Recipes as data, and how they combine with a named set's settings and the user's."""

import dataclasses
from pathlib import Path
from typing import Any

from ..config import NAMED_SETS, Config, backbone_catalogue, named_set
from ..errors import UserError

RECIPES: dict[str, dict[str, Any]] = {
    # A frozen trunk, cached for a few views. Its values are Config's defaults.
    "fast": {},
    "finetune": {
        "backbone": "resnet50",
        "image_size": 224,
        "epochs": 6,
        "batch_size": 16,
        "learning_rate": 1e-4,
        "weight_decay": 0.01,
        "label_smoothing": 0.1,
    },
    # Section 5.2.3 of the paper, with nothing added.
    "paper": {
        "backbone": "resnet50",
        "image_size": 256,
        "epochs": 60,
        "batch_size": 64,
        "learning_rate": 5e-5,
        "schedule": "step",
        "l2": 5e-4,
        "dropout": 0.2,
        "norm": "batch",
        "pose": "none",
        "class_weights": "none",
    },
    # Small grey symbols at any angle.
    "digits": {
        "backbone": "steerable_cnn",
        "image_size": 28,
        "epochs": 60,
        "batch_size": 64,
        "learning_rate": 1e-2,
        "weight_decay": 0.05,
        "label_smoothing": 0.1,
        "norm": "batch",
        "distort": 0.035,
        "views": 3,
    },
}
# What `finetune` changes when there are no pretrained weights to start from.
FROM_SCRATCH: dict[str, Any] = {
    "image_size": 96,
    "epochs": 40,
    "batch_size": 32,
    "learning_rate": 4e-3,
    "weight_decay": 0.05,
    "norm": "batch",
}


def resolve(given: dict[str, Any]) -> Config:
    """The whole configuration, from settings that `check_settings` has passed."""
    named = dict(NAMED_SETS.get(named_set(given.get("dataset", Config.dataset)) or "", {}))
    recipe = given.get("recipe")
    if recipe == "paper":
        named.pop("field", None)
    if recipe == "digits":
        named = {}
    if given.get("backbone", named.get("backbone")) != named.get("backbone"):
        named.pop("image_size", None)  # It was chosen for the set's own backbone.
    chosen = {**RECIPES.get(recipe or "fast", {}), **named, **given}
    backbone = chosen.get("backbone", Config.backbone)
    entry = backbone_catalogue()[backbone]
    weights = _weights(backbone, chosen.get("weights"))
    if "size" in entry:
        named["image_size"] = entry["size"]
    if given.get("pose") == "upright":
        named["field"] = "disc"  # A whole frame is squashed, which changes its angles.
    recipe = recipe or ("finetune" if weights == "none" else "fast")
    if recipe == "fast" and weights == "none":
        raise UserError(
            "The recipe fast freezes the backbone, so it needs pretrained weights; "
            "use --recipe finetune to train from scratch."
        )
    given = {"data_dir": str(Path(Config.data_dir).absolute()), **given, "backbone": backbone}
    scratch = FROM_SCRATCH if (recipe, weights) == ("finetune", "none") else {}
    config = Config(
        **{**RECIPES[recipe], **scratch, **named, **given, "recipe": recipe, "weights": weights}
    )
    if config.pose != "canonical" and "augment" not in given:
        config = dataclasses.replace(config, augment="none")
    _check(config)
    return config


def _weights(backbone: str, given: str | None) -> str:
    entry = backbone_catalogue()[backbone]
    downloads = bool(entry.keys() & {"application", "hub"})
    if "file" in entry and given in (None, "imagenet", "keras"):
        raise UserError(
            f"The weights of {backbone} cannot be downloaded; pass its {entry['file']} as "
            "--weights (docs/backbones.md says where it is), or --weights none."
        )
    if not downloads and "file" not in entry and given not in (None, "none"):
        raise UserError(f"The backbone {backbone} has no pretrained weights; leave out --weights.")
    return given or ("imagenet" if downloads else "none")


def _check(config: Config) -> None:
    backbone, entry = config.backbone, backbone_catalogue()[config.backbone]
    if (config.fold is None) != (config.folds is None) or (config.fold or 0) > (config.folds or 0):
        raise UserError(
            "One run takes --fold with --folds, from 1 to their number; `run_protocol` trains all."
        )
    for wrong, message in (
        (config.head == "pool" and config.modules != "all", "--modules needs --head recnn."),
        (config.straightener and config.pose != "upright", "--straightener needs --pose upright."),
        (config.grid and config.recipe != "fast", "--grid needs the recipe fast."),
        (
            config.recipe == "fast" and (config.distort or config.init_deviation),
            "--distort and --init-deviation need a recipe other than fast.",
        ),
    ):
        if wrong:
            raise UserError(message)
    if config.image_size % (step := entry.get("size_step", 1)):
        raise UserError(
            f"--image-size needs a multiple of {step} for {backbone}, but got {config.image_size}."
        )
    if config.image_size < (least := entry.get("min_size", 32)):
        raise UserError(
            f"--image-size needs at least {least} for {backbone}, but got {config.image_size}."
        )
    if config.image_size > (most := entry.get("max_size", config.image_size)):
        raise UserError(
            f"--image-size needs at most {most} for {backbone}, but got {config.image_size}."
        )
