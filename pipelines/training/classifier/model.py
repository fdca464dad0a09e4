"""Builds the classifier that a configuration describes."""

import dataclasses
from typing import Any

import numpy as np

from ...backend import keras
from ...console import say
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...data.preprocess import ImageSpec
from ...errors import UserError
from ...inference.keras_engine import KerasEngine, positive_for
from ...inference.straightener import load_upright_model
from ...runs.folder import RunFolder
from ...settings import AblationSettings, ClassifierConfig, RotationSettings, backbone_catalogue

from keras_recnn import Classifier, PoolHead, RECNNHead, build_backbone
from keras_recnn.backbones.checkpoints import is_checkpoint
from keras_recnn.layers import (
    BandScaling,
    CanonicalPose,
    Decision,
    Familiarity,
    MultiLabelDecision,
    TurnPooling,
)
from keras_recnn.models import AblatedHead, EvidenceHead, Head, KeyInstances, Novelty
from keras_recnn.upright import UprightEstimator, UprightPose

_SCALING_IMAGES, _SCALING_PIXELS = 512, 1024
_MOST_CELL_CHANNELS = 256
_MOST_SKETCH = 2**22  # Values. Every graph of the model holds several copies of them.
FOLDS = 3  # Of the cross-validation of an `EvidenceHead`.


def build_trunk(config: ClassifierConfig, spec: ImageSpec) -> keras.Model:
    model, turns = config.model, config.ablation.ti_pooling
    cell = max(32, -(-spec.size // 16))  # So that a map has no more than 16×16 cells.
    trunk = build_backbone(
        model.backbone,
        spec.shape,
        None if model.weights == "none" else model.weights,
        bands=spec.channels,
        fixed_norm=model.frozen or model.norm == "fixed",
        grid=(model.grid or -(-spec.shape[0] // cell)) if model.frozen else None,
        instances=model.evidence,
    )
    if turns == 1:
        return trunk
    images = keras.Input(trunk.input_shape[1:])
    return keras.Model(
        images, TurnPooling(trunk, turns, name="ti_pooling")(images), name=trunk.name
    )


def build_head(
    settings: AblationSettings, classes: int, name: str = "head", sharp: bool = False
) -> Head:
    own: dict[str, Any] = {"stddev": settings.init_deviation or 1e-3, "name": name}
    if settings.head == "pool":
        return PoolHead(classes, **own)
    if settings.modules == "all":
        return RECNNHead(classes, settings.angle_step, sharp=sharp, **own)
    return AblatedHead(classes, settings.modules, angle_step_degrees=settings.angle_step, **own)


def build_instances(settings: AblationSettings, classes: int) -> KeyInstances:
    heads = [build_head(settings, classes, f"without_{fold}", sharp=True) for fold in range(FOLDS)]
    return KeyInstances(heads, name="instances")


def build_classifier(config: ClassifierConfig, train: Dataset) -> Classifier:
    spec, classes = train.records.spec, train.classes
    trunk = build_trunk(config, spec)
    head: Head | EvidenceHead
    if config.model.evidence:
        channels = min(trunk.output_shape[1][-1], _MOST_CELL_CHANNELS)
        head = EvidenceHead(build_instances(config.ablation, len(classes)), channels, name="head")
    else:
        head = build_head(config.ablation, len(classes))
    wide = trunk.outputs[0].shape[-1]
    side = np.median(np.minimum(train.info["height"], train.info["width"]))
    multi, positive = config.data.multi_label, positive_for(classes, train.positive)
    decision = MultiLabelDecision if multi else Decision
    sketch_size, joint = min(384, wide, _MOST_SKETCH // wide), len(classes) > 2 and not multi
    metadata = {"reading": dataclasses.asdict(spec), "usual_side": int(side)}
    return Classifier(
        _earlier_scaling(config, spec) or _scaling(train) if spec.deep else None,
        _pose(config.rotation),
        trunk,
        head,
        decision(classes, positive, weighted=True, normal=train.normal, name="decision"),
        Familiarity(len(classes), sketch_size, joint, name="familiarity"),
        views=config.rotation.views,
        metadata=metadata | {"grades": config.classes.grades},
        name="classifier",
    )


def with_parts(model: Classifier, **new: Any) -> Classifier:
    """A classifier that shares all its other parts with `model`."""
    parts = ("scaling", "pose", "trunk", "head", "decision", "familiarity", "views", "metadata")
    return Classifier(**{name: getattr(model, name) for name in parts} | new, name=model.name)


def _with_evidence(model: Classifier, trunk: keras.Model, **new: Any) -> Classifier:
    old = model.head
    parts: dict[str, Any] = {"novelty": old.novelty, "seeks_flaws": old.seeks_flaws} | new
    head = EvidenceHead(old.instances, old.channels, **parts, name=old.name)
    model = with_parts(model, trunk=trunk, head=head)
    for name in ("means", "kernels", "bias", "resting", "gains", "cell_mean", "whitening"):
        getattr(head, name).assign(getattr(old, name))
    return model


def with_novelty(model: Classifier, memory: np.ndarray) -> Classifier:
    """The same classifier, with a memory of flawless cells in its `EvidenceHead`."""
    novelty = Novelty(len(memory), model.views, name="novelty")
    model = _with_evidence(model, model.trunk, novelty=novelty)
    novelty.memory.assign(memory)
    return model


def with_tuned(
    model: Classifier, tuned: Classifier, share: float, temperature: float, zoomed: bool
) -> Classifier:
    """The same, with the later blocks and the head of `tuned`, which get this share."""
    trunk, outputs = model.trunk, [*model.trunk.outputs, *tuned.trunk.outputs]
    joined = keras.Model(trunk.input, outputs, name=trunk.name)
    model = _with_evidence(model, joined, tuned=tuned.head, zoomed=zoomed)
    head = model.head
    for weight in (head.kernels, head.bias, head.resting, head.gains):
        weight.assign(weight * (1 - share))
    head.gains.assign(head.gains + np.eye(3, 1, -2) * share / temperature)
    return model


def _pose(settings: RotationSettings) -> CanonicalPose:
    if settings.pose != "upright":
        return CanonicalPose(
            settings.field, settings.mirror, settings.pose == "canonical", name="pose"
        )
    estimator = load_upright_model(settings.straightener)
    if not isinstance(estimator, UprightEstimator):
        raise UserError("--straightener needs the direct estimator, not a detector.")
    return UprightPose(estimator, field=settings.field, mirror=settings.mirror, name="pose")


def _earlier_scaling(config: ClassifierConfig, spec: ImageSpec) -> BandScaling | None:
    """That of the run of `--from`, if it fits these images. Its features then still hold."""
    if not config.model.from_run:
        return None
    earlier = KerasEngine.load(RunFolder.finished_at(config.model.from_run).model_file)
    alike = dataclasses.replace(earlier.spec, size=spec.size, levels=spec.levels) == spec
    ranges = np.array([earlier.spec.levels or (0, 0), spec.levels or (1, 1)])
    return earlier.model.scaling if alike and np.allclose(ranges[0], ranges[1], 0.5) else None


def _scaling(train: Dataset) -> BandScaling:
    """Each band's range, from a sample of the training pixels."""
    random, images, values = np.random.default_rng(0), images_of(train), []
    for index in random.permutation(len(train.samples))[:_SCALING_IMAGES]:
        pixels = images(index[None]).numpy().reshape(-1, train.records.spec.channels)
        values.append(pixels[random.integers(len(pixels), size=_SCALING_PIXELS)])
    ranges = []
    for band in np.concatenate(values).T:
        present = band[np.isfinite(band)] if np.isfinite(band).any() else np.zeros(1)
        low, middle, high = np.percentile(present, [0.5, 50, 99.5])
        if low == high:  # A band that is nearly all one value, such as a sparse mask.
            low, high = present.min(), present.max()
        ranges.append((low, high if high > low else low + max(1, abs(low)), middle))
    return BandScaling(*zip(*ranges, strict=True), name="scaling")


def announce(config: ClassifierConfig, model: Classifier, train: Dataset, replicas: int) -> None:
    settings, rotation, cut = config.model, config.rotation, "the last stage"
    shape, (_, rows, columns, channels) = model.input_shape[1:3], model.trunk.outputs[0].shape
    if settings.frozen:
        in_timm_layout = settings.weights == "imagenet" or is_checkpoint(settings.weights)
        taps = backbone_catalogue()[settings.backbone].get("taps") if in_timm_layout else None
        cut = f"{taps[-1] if taps else cut}, frozen"
    longer = np.median(np.maximum(train.info["height"], train.info["width"]))
    side = model.metadata["usual_side"] if rotation.field == "disc" else longer
    shrink = side / shape[1]
    say(
        f"Recipe: {settings.recipe}, {settings.backbone} cut at {cut} "
        f"({rows}×{columns}×{channels}), resolution {train.records.spec.sides} px, "
        f"shrink factor {shrink:.1f}, field {rotation.field}, "
        f"pose {rotation.pose}{f', {replicas} replicas' if replicas > 1 else ''}."
    )
    if note := config.recipe(settings.recipe).get("note"):
        say(note)
    if shrink >= 4:
        say(f"Note: details under about {2 * shrink:.0f} px are lost; see --image-size.")
    if rotation.field == "disc":
        say("Note: only the inscribed disc is read; --field full keeps the corners.")
