"""How the user's settings, a named set's and a recipe's become one checked configuration."""

import os
from pathlib import Path
from typing import Any, TypeVar, overload

from ..errors import UserError, match_name
from .fields import RECIPES, backbone_catalogue, checked, named_set
from .groups import ClassifierConfig, DataSettings, ModelSettings, RunConfig, StraightenerConfig

Config = TypeVar("Config", bound=RunConfig)
_RAISED = {"image_size", "cached_views", "views"}  # By a recipe, but not once they have been given.


def check_settings(
    settings: dict[str, Any], of: type[RunConfig | DataSettings] = ClassifierConfig
) -> dict[str, Any]:
    """The settings that were given, checked, and with paths that hold from any folder."""
    fields = of.flags()
    given = {
        name: checked(fields[match_name(name, fields, "setting")], value)
        for name, value in settings.items()
        if value is not None
    }
    if given.keys() >= {"sensitivity", "specificity"}:
        raise UserError(
            "One threshold cannot serve both --sensitivity and --specificity; give one of them."
        )
    if (dataset := given.get("dataset")) and not dataset.startswith("tfds:"):
        name, path = named_set(dataset), Path(dataset).expanduser()
        if name and not (name == "demo" and path.is_dir()):
            given["dataset"] = name
            if path.is_dir():
                given.setdefault("data_dir", dataset)
        elif path.exists():
            given["dataset"] = os.path.abspath(path)  # noqa: PTH100 (also removes `..`)
        else:
            raise UserError(
                f"{dataset} is no folder, label table or named set ({', '.join(RECIPES['sets'])})."
            )
    if weights := given.get("weights"):
        if weights.lower() in ("imagenet", "keras", "none"):
            given["weights"] = weights.lower()
        elif Path(weights).expanduser().is_file():
            given["weights"] = str(Path(weights).expanduser().absolute())
        elif not weights.startswith("hf://"):
            raise UserError(
                f"--weights needs imagenet, keras, none, hf://OWNER/NAME or a file, but {weights} "
                "is none of them."
            )
    for name in {"data_dir", "images", "straightener", "from_run"} & given.keys():
        given[name] = str(Path(given[name]).expanduser().absolute())
    return given


@overload
def resolve(given: dict[str, Any]) -> ClassifierConfig: ...
@overload
def resolve(given: dict[str, Any], kind: type[Config]) -> Config: ...
def resolve(given: dict[str, Any], kind: Any = ClassifierConfig) -> RunConfig:
    """The whole configuration, from settings that `check_settings` has passed."""
    if kind is not ClassifierConfig:
        return _straightener(given)
    _check_classifier(config := _resolved(given))
    return config


def _resolved(given: dict[str, Any]) -> ClassifierConfig:
    asked = ClassifierConfig.recipe(given.get("recipe", ""))
    of_set = RECIPES["sets"].get(named_set(given.get("dataset", DataSettings.dataset)), {})
    implied = {name: of_set[name] for name in of_set.keys() - asked.get("overrules", [])}
    if given.get("backbone", implied.get("backbone")) != implied.get("backbone"):
        implied.pop("image_size", None)  # It was chosen for the set's own backbone.
    usual = ClassifierConfig.recipe(RECIPES["default_recipe"]["with_weights"])
    usual = {} if asked or given.get("weights") == "none" else usual
    backbone = (usual | asked | implied | given).get("backbone", ModelSettings.backbone)
    weights = _weights(backbone, given.get("weights"))
    case = "without_weights" if weights == "none" else "with_weights"
    name = given.get("recipe", RECIPES["default_recipe"][case])
    if size := backbone_catalogue()[backbone].get("size"):
        implied["image_size"] = size
    if given.get("pose") == "upright":
        implied["field"] = "disc"  # A whole frame is squashed, which changes its angles.
    if (asked | given).get("pose", "canonical") != "canonical":
        implied["augment"] = "none"
    implied |= {f"max_{name}": 0 for name in _RAISED & (given.keys() | implied.keys())}
    settled = {"recipe": name, "backbone": backbone, "weights": weights}
    settled["data_dir"] = str(Path(given.get("data_dir", DataSettings.data_dir)).absolute())
    return ClassifierConfig.from_flat(
        ClassifierConfig.recipe(name).get(case, {}) | implied | given | settled
    )


def own_settings(config: ClassifierConfig) -> dict[str, Any]:
    """What a user would give for this configuration: the settings that its recipe does not."""
    stored = config.flat()
    given = {name: stored[name] for name in ("dataset", "recipe")}
    if stored["weights"] != "imagenet":
        given |= {name: stored[name] for name in ("backbone", "weights")}
    for names in (("backbone", "pose"), config.flags()):  # The first imply some of the others.
        usual = _resolved(given).flat()
        given |= {name: stored[name] for name in names if stored[name] != usual[name]}
    fixed = [name for name in _RAISED if usual[f"max_{name}"] != stored[f"max_{name}"]]
    return given | {name: stored[name] for name in fixed}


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


def _check_classifier(config: ClassifierConfig) -> None:
    model, rotation, ablation = config.model, config.rotation, config.ablation
    fold, folds, entry = config.folds.fold, config.folds.folds, backbone_catalogue()[model.backbone]
    classes = config.classes
    step, least = entry.get("size_step", 1), entry.get("min_size", 32)
    size = f"--image-size needs {{}} for {model.backbone}, but got {model.image_size}."
    _refuse(
        (
            model.frozen and model.weights == "none",
            f"The recipe {model.recipe} freezes the backbone, so it needs pretrained weights; use "
            f"--recipe {RECIPES['default_recipe']['without_weights']} to train from scratch.",
        ),
        (
            (fold or 0) > (folds or 0),
            "--fold needs --folds, and a number from 1 to theirs.",
        ),
        (
            folds and model.from_run,
            "--from keeps a run's test images, and --folds tests on all images; give one of them.",
        ),
        (
            config.data.multi_label and (classes.normal or classes.positive or classes.grades),
            "With --multi-label each label is a positive of its own; leave out --normal, "
            "--positive and --grades.",
        ),
        (ablation.head == "pool" and ablation.modules != "all", "--modules needs --head recnn."),
        (
            rotation.straightener and rotation.pose != "upright",
            "--straightener needs --pose upright.",
        ),
        (
            model.evidence and ablation.ti_pooling > 1,
            f"--ti-pooling needs a recipe other than {model.recipe}.",
        ),
        (
            not model.evidence and (classes.normal or model.time_limit),
            f"--normal and --time-limit need the recipe {RECIPES['default_recipe']['with_weights']}"
            f" and pretrained weights, but the recipe is {model.recipe}.",
        ),
        (model.grid and not model.frozen, "--grid needs a recipe that freezes the backbone."),
        (
            model.frozen and (rotation.distort or ablation.init_deviation),
            "--distort and --init-deviation need a recipe that trains the backbone.",
        ),
        (model.image_size % step, size.format(f"a multiple of {step}")),
        (model.image_size < least, size.format(f"at least {least}")),
        (model.image_size > (most := entry.get("max_size", 1024)), size.format(f"at most {most}")),
    )


def _straightener(given: dict[str, Any]) -> StraightenerConfig:
    config = StraightenerConfig.from_flat(given)
    model, step = config.model, 8 if config.model.detector else 14  # HoG's cell, DINOv2's patch.
    _refuse(
        (
            "dataset" not in given or not Path(given["dataset"]).is_dir(),
            "A straightener learns from a folder of upright photos; pass it as --dataset.",
        ),
        (
            not config.split.test_fraction,
            "A straightener needs a --test-fraction above 0.",
        ),
        (
            model.band and not model.detector,
            "--band is for the detectors; choose one with --model.",
        ),
        (
            model.image_size % step or model.image_size < 32,
            f"--image-size needs a multiple of {step}, from 32, for the model {model.model}, but "
            f"got {model.image_size}.",
        ),
        (
            model.weights == "keras",
            "A straightener needs PyTorch's checkpoints, not --weights keras.",
        ),
    )
    return config


def _refuse(*mistakes: tuple[object, str]) -> None:
    for is_made, message in mistakes:
        if is_made:
            raise UserError(message)
