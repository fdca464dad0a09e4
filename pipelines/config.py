"""One typed, frozen description of a run. The command line is generated from its fields."""

import dataclasses
import functools
import importlib.util
import math
import os
import tomllib
import types
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from .errors import UserError, match_name

# Each named set, and the settings that it brings.
NAMED_SETS: dict[str, dict[str, Any]] = {
    "demo": {"field": "disc", "backbone": "small_cnn", "image_size": 24},
    "aid": {"field": "full"},
    "lag": {"field": "disc"},
    "ktd": {"field": "disc"},
    "mnist-rot": {"field": "disc", "backbone": "small_cnn", "image_size": 32},
    "mnist-rot-12k": {"field": "disc", "backbone": "small_cnn", "image_size": 32},
}


def named_set(dataset: str) -> str | None:
    return dataset.lower() if dataset.lower() in NAMED_SETS else None


@functools.cache
def backbone_catalogue() -> dict[str, dict[str, Any]]:
    """The library's catalogue, read without importing the library, which would import Keras."""
    package = importlib.util.find_spec("keras_recnn")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("keras_recnn is not installed.")
    catalogue = Path(package.origin).parent / "backbones" / "catalogue.toml"
    return tomllib.loads(catalogue.read_text("utf-8"))


def setting(default: Any, text: str, metavar: str | None = None, **rules: Any) -> Any:
    """A field with its help text. The rules are `choices`, `least`, `most` and `above`."""
    return dataclasses.field(default=default, metadata={"help": text, "metavar": metavar, **rules})


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Where the images and labels are, and how they are read."""

    dataset: str = setting(
        "demo", f"class folders, a label table, tfds:NAME or one of {', '.join(NAMED_SETS)}", "DATA"
    )
    data_dir: str = setting("data", "where named sets are looked for (default: data)", "DIR")
    images: str | None = setting(None, "a table's images (default: the table's folder)", "DIR")
    path_column: str | None = setting(None, "a table's column of paths or ids", "NAME")
    label_column: str | None = setting(None, "a table's column of labels", "NAME")
    group_column: str | None = setting(None, "its column of patients or scenes, or none", "NAME")
    split_column: str | None = setting(None, "its column of splits, or none", "NAME")
    bands: tuple[int, ...] | None = setting(None, "bands to use, from 1 (default: all)", "4,3,2")
    nodata: float | None = setting(None, "a pixel value that means missing", "VALUE")
    skip_unreadable: bool = setting(False, "skip and record unusable files and rows")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, checked(field, getattr(self, field.name)))


@dataclass(frozen=True, kw_only=True)
class RunOptions(DataOptions):
    """What every kind of run has: the weights it starts from, its split and how it is fitted."""

    TASK: ClassVar[str]

    weights: str = setting(
        "imagenet",
        "imagenet, keras, none, hf://OWNER/NAME, or a .safetensors, .pth or .h5 file",
        "SOURCE",
    )
    test_fraction: float = setting(0.2, "share of images held for testing", above=0, most=0.95)
    val_fraction: float = setting(0.15, "share of the rest held for validation", above=0, most=0.9)
    image_size: int = setting(192, "side of the model's input, in pixels", least=8, most=1024)
    epochs: int = setting(3, "passes over the training images", least=1, most=100_000)
    batch_size: int = setting(64, "images a step, over all replicas", least=1, most=65_536)
    learning_rate: float = setting(1e-3, "the schedule's peak", above=0)
    schedule: str = setting(
        "cosine", "warm up and decay, or divide by 10 every 20 epochs", choices=("cosine", "step")
    )
    optimizer: str = setting("adam", "sgdm has momentum 0.9", choices=("adam", "sgd", "sgdm"))
    weight_decay: float = setting(0.0, "decoupled weight decay (AdamW)", least=0)
    l2: float = setting(0.0, "L2 penalty on kernels", least=0)
    precision: str = setting(
        "auto",
        "of training; the saved model is always float32",
        choices=("auto", "float32", "mixed_bfloat16", "mixed_float16"),
    )
    cached_views: int = setting(6, "views of each image for a frozen trunk", least=1, most=64)
    cache_gb: float = setting(20.0, "most disk for a frozen trunk's features", "GB", least=0)
    seed: int = setting(0, "fixes the split and the training", least=0, most=2**31 - 1)


@dataclass(frozen=True, kw_only=True)
class Config(RunOptions):
    """Every setting of a classifier's run. `training.recipes.resolve` fills in those left out."""

    TASK = "classifier"

    backbone: str = setting("efficientnet_b0", "see `recnn backbones`", "NAME")
    recipe: str = setting(
        "fast",
        "default: fast with pretrained weights, else finetune",
        choices=("fast", "finetune", "paper", "digits"),
    )
    head: str = setting("recnn", "RE-CNN's head, or plain pooling", choices=("recnn", "pool"))
    field: str = setting(
        "full",
        "the whole frame, or the inscribed disc posed at any angle",
        choices=("full", "disc"),
    )
    pose: str = setting(
        "canonical",
        "upright straightens photos; none also stops turning the training images",
        choices=("canonical", "upright", "none"),
    )
    straightener: str | None = setting(
        None, "for --pose upright, instead of the shipped one", "RUN"
    )
    augment: str = setting(
        "turns",
        "turn training images by any angle, by quarters, by 0, 45, 90 or 135°, or not at all",
        choices=("turns", "quarters", "four", "none"),
    )
    distort: float = setting(0.0, "bend training images by this share of a side", least=0, most=0.2)
    ignore_orientation: bool = setting(False, "go on even if classes differ only by a turn")
    mirror: bool = setting(False, "treat a mirror image as the same image")
    views: int = setting(1, "turns to average for each answer", least=1, most=72)
    positive: str | None = setting(None, "the class that sensitivity is about", "CLASS")
    sensitivity: float | None = setting(
        None, "set the operating point for this sensitivity, such as 0.95", above=0, most=1
    )
    folds: int | None = setting(None, "cross-validate, with this many folds", least=2, most=100)
    fold: int | None = setting(None, "train only this one of the folds, from 1", least=1, most=100)
    ignore_groups: bool = setting(False, "let a group lie in several splits, as the paper does")
    class_weights: str = setting("balanced", "weight rare classes up", choices=("balanced", "none"))
    dropout: float = setting(0.0, "dropout on the backbone's feature map", least=0, most=0.95)
    label_smoothing: float = setting(0.0, "share of a label spread over all", least=0, most=0.9)
    alpha: float = setting(5e-4, "weight of the rotation loss (Eq. 17)", least=0)
    angle_step: float = setting(45.0, "degrees between RE-CNN's copies", least=1, most=360)
    modules: str = setting(
        "all",
        "the parts of RE-CNN's head that are used (Table 6)",
        choices=("all", "tl", "tl+kis", "tl+kis+kia", "tl+sf", "tl+kis+sf", "tl+gain"),
    )
    loss: str = setting(
        "classwise", "Eq. 15, or plain cross-entropy", choices=("classwise", "plain")
    )
    init_deviation: float | None = setting(None, "start the head at random, so wide", above=0)
    ti_pooling: int = setting(1, "max-pool the trunk over this many turns", least=1, most=36)
    grid: int | None = setting(
        None, "side of the map of `fast` (default: size/32)", least=1, most=32
    )
    lean: bool = setting(False, "write no SavedModel and no report")
    norm: str = setting(
        "fixed",
        "keep pretrained normalisation statistics, or learn them",
        choices=("fixed", "batch"),
    )


@dataclass(frozen=True, kw_only=True)
class UprightConfig(RunOptions):
    """Every setting of a straightener's run. `upright.recipes.resolve` fills in those left out."""

    TASK = "upright"

    model: str = setting(
        "direct",
        "the direct estimator, or one of the paper's detectors",
        choices=("direct", "3-cnn", "3t-cnn", "6t-cnn", "hog-svm"),
    )
    photos: int | None = setting(None, "use at most this many photos", least=10)
    band: float = setting(
        0.0, "degrees either side that a detector calls upright", least=0, most=45
    )
    stretch: float = setting(1.0, "widen photos by up to this factor", least=1, most=2)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def kind_of(field: dataclasses.Field[Any]) -> Any:
    """A field's type, without the None that it may also be."""
    kind = typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
    return typing.get_origin(kind) or kind


def checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """The value in the field's own type. It may come as text, as on the command line."""
    if value is None and field.default is None:
        return None
    kind, rules = kind_of(field), field.metadata

    def refuse(needs: str) -> UserError:
        return UserError(f"{flag(field.name)} needs {needs}, but got {value!r}.")

    if kind is bool:
        if not isinstance(value, bool):
            raise refuse("True or False")
        return value
    if kind is str:
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if "choices" in rules and text.lower() not in rules["choices"]:
            raise refuse(f"one of {', '.join(rules['choices'])}")
        if not text:
            raise refuse("a value")
        if field.name == "backbone":
            return match_name(text, backbone_catalogue(), "backbone")
        return text.lower() if "choices" in rules else text
    if kind is tuple:
        parts = value.replace(",", " ").split() if isinstance(value, str) else value
        if not parts or not all(str(part).isdecimal() and int(part) > 0 for part in parts):
            raise refuse("band numbers counted from 1, such as 4,3,2")
        return tuple(map(int, parts))

    words = {"least": "at least", "above": "above", "most": "at most"}
    limits = " and ".join(
        f"{word} {rules[rule]:,}" for rule, word in words.items() if rule in rules
    )
    needs = f"a {'whole ' if kind is int else ''}number {limits}".strip()
    try:
        number = kind(str(value))
    except ValueError:
        raise refuse(needs) from None
    in_range = rules.get("least", -math.inf) <= number <= rules.get("most", math.inf)
    if not (in_range and number > rules.get("above", -math.inf) and math.isfinite(number)):
        raise refuse(needs)
    return number


def check_settings(settings: dict[str, Any], of: type[DataOptions] = Config) -> dict[str, Any]:
    """The settings that were given, checked, and with paths that hold from any folder."""
    fields = {field.name: field for field in dataclasses.fields(of)}
    given = {
        name: checked(fields[match_name(name, fields, "setting")], value)
        for name, value in settings.items()
        if value is not None
    }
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
                f"{dataset} is no folder, label table or named set ({', '.join(NAMED_SETS)})."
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
    for name in {"data_dir", "images", "straightener"} & given.keys():
        given[name] = str(Path(given[name]).expanduser().absolute())
    return given
