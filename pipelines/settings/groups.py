"""Every setting, in typed groups. The flags and `--help` are generated from these classes.

A field that is not a `setting` has no flag, and only a recipe sets it. A stored run that lacks a
field gets its recipe's value or else the default, so a new field's default must be what runs did
before it existed.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from .fields import RECIPES, checked, setting

_WEIGHTS = "imagenet, keras, none, hf://OWNER/NAME, or a .safetensors, .pth or .h5 file"
_IMAGE_SIZE = "side of the model's input, in pixels"


@dataclass(frozen=True, kw_only=True)
class Group:
    TITLE: ClassVar[str]  # Its heading in `--help`.

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, checked(field, getattr(self, field.name)))

    @classmethod
    def flags(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls) if field.metadata}

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """Takes the values that are its own."""
        return cls(**{f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values})


@dataclass(frozen=True, kw_only=True)
class DataSettings(Group):
    TITLE = "where the images and labels are, and how they are read"

    dataset: str = setting(
        "demo",
        f"class folders, a label table, tfds:NAME or one of {', '.join(RECIPES['sets'])}",
        "DATA",
    )
    data_dir: str = setting("data", "where named sets are looked for (default: data)", "DIR")
    layout: str | None = setting(
        None, "what the folders mean, such as '{split}/{label}/{group}/*'", "PATTERN"
    )
    class_names: tuple[str, ...] | None = setting(
        None, "the classes, or all to take each label as it is written", "A,B"
    )
    multi_label: bool = setting(False, "an image may have several labels, or none")
    worksheet: str | None = setting(None, "a workbook's sheet of labels", "NAME")
    images: str | None = setting(None, "a table's images (default: the table's folder)", "DIR")
    path_column: str | None = setting(None, "a table's column of paths or ids", "NAME")
    label_column: str | None = setting(None, "a table's column of labels", "NAME")
    group_column: str | None = setting(
        None, "its column of patients or scenes, or folder, or none", "NAME"
    )
    split_column: str | None = setting(None, "its column of splits, or none", "NAME")
    bands: tuple[int, ...] | None = setting(None, "bands to use, from 1 (default: all)", "4,3,2")
    nodata: float | None = setting(None, "a pixel value that means missing", "VALUE")
    skip_unreadable: bool = setting(False, "skip and record unusable files and rows")


@dataclass(frozen=True, kw_only=True)
class SplitSettings(Group):
    TITLE = "the images that are held back"

    test_fraction: float = setting(0.2, "share of images held for testing", least=0, most=0.95)
    val_fraction: float = setting(0.15, "share of the rest held for validation", above=0, most=0.9)


@dataclass(frozen=True, kw_only=True)
class FoldSettings(Group):
    TITLE = "cross-validation and repeats"

    folds: int | None = setting(None, "cross-validate, with this many folds", least=2, most=100)
    fold: int | None = setting(None, "train only this one of the folds, from 1", least=1, most=100)
    ignore_groups: bool = setting(False, "let a group lie in several splits, as the paper does")
    lean: bool = setting(False, "write no SavedModel and no report")

    @property
    def pooled(self) -> bool:
        """Whether this is the model of all images, which the runs of its folds are the test of."""
        return bool(self.folds and not self.fold)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Group):
    TITLE = "the model"

    recipe: str = setting(
        RECIPES["default_recipe"]["with_weights"],
        "default: {with_weights} with pretrained weights, else {without_weights}".format_map(
            RECIPES["default_recipe"]
        ),
        choices=tuple(RECIPES["classifier"]),
    )
    from_run: str | None = setting(
        None, "update this run: keep its settings and its test images", "RUN"
    )
    backbone: str = setting("efficientnet_b0", "see `recnn backbones`", "NAME")
    weights: str = setting("imagenet", _WEIGHTS, "SOURCE")
    image_size: int = setting(192, _IMAGE_SIZE, least=8, most=1024)
    frame: str = setting(
        "square",
        "squash each picture to a square, or cut off black bars and keep the shape of strips",
        choices=("square", "fit"),
    )
    time_limit: float | None = setting(
        None, "train the best model that fits in this time", "SECONDS", above=0
    )
    grid: int | None = setting(
        None, "side of a frozen backbone's map (default: size/32)", least=1, most=32
    )
    norm: str = setting(
        "fixed",
        "keep pretrained normalisation statistics, or learn them",
        choices=("fixed", "batch"),
    )
    dropout: float = setting(0.0, "dropout on the backbone's feature map", least=0, most=0.95)
    # Only the head trains, on features that are computed once.
    frozen: bool = False
    # On pretrained weights, the head starts as a linear classifier of their embeddings.
    warm_start: bool = True
    # The frozen trunk is read by an `EvidenceHead`, which is chosen by cross-validation.
    evidence: bool = False
    # How far that may raise `image_size`, `cached_views` and `views`, unless the user has set them.
    max_image_size: int = 0
    max_cached_views: int = 0
    max_views: int = 0
    # How many examples its later blocks may be tuned on, for each training image.
    tuning_passes: int = 0


@dataclass(frozen=True, kw_only=True)
class RotationSettings(Group):
    TITLE = "turned and mirrored images"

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


@dataclass(frozen=True, kw_only=True)
class ClassSettings(Group):
    TITLE = "the classes"

    positive: str | None = setting(None, "the class or classes that sensitivity is about", "A,B")
    grades: tuple[str, ...] | None = setting(
        None, "the classes from least to worst, if their names do not show it", "A,B,C"
    )
    sensitivity: float | None = setting(
        None, "set the operating point for this sensitivity, such as 0.95", above=0, most=1
    )
    specificity: float | None = setting(
        None, "or for this specificity (default with --normal: 0.98)", above=0, most=1
    )
    normal: str | None = setting(None, "a class with no flaws, which may be the only one", "CLASS")
    class_weights: str = setting("balanced", "weight rare classes up", choices=("balanced", "none"))
    label_smoothing: float = setting(0.0, "share of a label spread over all", least=0, most=0.9)

    def point(self, normal: str | None) -> tuple[str, float] | None:
        """The figure that a threshold is set for, and its value. A `normal` class implies one."""
        if self.sensitivity:
            return "sensitivity", self.sensitivity
        return ("specificity", self.specificity or 0.98) if self.specificity or normal else None


@dataclass(frozen=True, kw_only=True)
class FitSettings(Group):
    TITLE = "details of training, which the recipe sets"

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
    cached_views: int = setting(6, "views of each image for a frozen backbone", least=1, most=64)
    cache_gb: float = setting(20.0, "most disk for a frozen backbone's features", "GB", least=0)
    seed: int = setting(0, "fixes the split and the training", least=0, most=2**31 - 1)


@dataclass(frozen=True, kw_only=True)
class AblationSettings(Group):
    TITLE = "the paper's ablation switches, for studies"

    head: str = setting("recnn", "RE-CNN's head, or plain pooling", choices=("recnn", "pool"))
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
    ti_pooling: int = setting(1, "max-pool the backbone over this many turns", least=1, most=36)


@dataclass(frozen=True, kw_only=True)
class StraightenerSettings(Group):
    TITLE = "the model and its photos"

    model: str = setting(
        next(iter(RECIPES["upright"])),
        "the direct estimator, or one of the paper's detectors",
        choices=tuple(RECIPES["upright"]),
    )
    weights: str = setting("imagenet", _WEIGHTS, "SOURCE")
    image_size: int = setting(168, _IMAGE_SIZE, least=8, most=1024)
    photos: int | None = setting(None, "use at most this many photos", least=10)
    band: float = setting(
        0.0, "degrees either side that a detector calls upright", least=0, most=45
    )
    stretch: float = setting(1.0, "widen photos by up to this factor", least=1, most=2)
    # It scores one angle at a time, and a search finds the best.
    detector: bool = False
    # It is a linear SVM on HoG features, which need float32.
    svm: bool = False


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """All the settings of one run. Each field is a group, and no two share a setting's name."""

    TASK: ClassVar[str]  # As stored in config.json, and the table of its recipes.
    RECIPE: ClassVar[str]  # The setting that names its recipe.
    NOUN: ClassVar[str]
    COMMAND: ClassVar[str]

    data: DataSettings
    split: SplitSettings
    fit: FitSettings

    @classmethod
    def groups(cls) -> dict[str, Any]:
        return {field.name: field.type for field in dataclasses.fields(cls)}

    @classmethod
    def flags(cls) -> dict[str, dataclasses.Field[Any]]:
        return {name: f for group in cls.groups().values() for name, f in group.flags().items()}

    @classmethod
    def recipe(cls, name: str) -> dict[str, Any]:
        own = RECIPES[cls.TASK].get(name, {})
        return dict(cls.recipe(own["extends"]) | own if "extends" in own else own)

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """A setting that `values` lack gets its value in their recipe, or else its default."""
        values = {**cls.recipe(values.get(cls.RECIPE, cls.flags()[cls.RECIPE].default)), **values}
        return cls(**{name: group.from_flat(values) for name, group in cls.groups().items()})

    def flat(self) -> dict[str, Any]:
        groups = dataclasses.asdict(self).values()
        return {name: value for group in groups for name, value in group.items()}


@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(RunConfig):
    TASK, RECIPE, NOUN, COMMAND = "classifier", "recipe", "a classifier", "recnn train"

    model: ModelSettings
    rotation: RotationSettings
    classes: ClassSettings
    folds: FoldSettings
    ablation: AblationSettings


@dataclass(frozen=True, kw_only=True)
class StraightenerConfig(RunConfig):
    TASK, RECIPE, NOUN, COMMAND = "upright", "model", "a straightener", "recnn upright train"

    model: StraightenerSettings
