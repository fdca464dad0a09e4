"""Builds the classifier that a configuration describes."""

import dataclasses
from typing import Any

import numpy as np

from ...backend import keras
from ...console import say
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...errors import UserError
from ...inference.straightener import load_upright_model
from ...settings import AblationSettings, ClassifierConfig, RotationSettings, backbone_catalogue

from keras_recnn import Classifier, PoolHead, RECNNHead, build_backbone
from keras_recnn.backbones.checkpoints import is_checkpoint
from keras_recnn.layers import (
    BandScaling,
    CanonicalPose,
    Decision,
    Familiarity,
    Spotter,
    TurnPooling,
)
from keras_recnn.models import AblatedHead, Head
from keras_recnn.upright import UprightEstimator, UprightPose

_SCALING_IMAGES, _SCALING_PIXELS = 512, 1024


def build_trunk(config: ClassifierConfig, bands: int) -> keras.Model:
    model, turns = config.model, config.ablation.ti_pooling
    trunk = build_backbone(
        model.backbone,
        model.image_size,
        None if model.weights == "none" else model.weights,
        bands=bands,
        fixed_norm=model.frozen or model.norm == "fixed",
        grid=(model.grid or min(-(-model.image_size // 32), 16)) if model.frozen else None,
    )
    if turns == 1:
        return trunk
    images = keras.Input(trunk.input_shape[1:])
    return keras.Model(
        images, TurnPooling(trunk, turns, name="ti_pooling")(images), name=trunk.name
    )


def build_head(settings: AblationSettings, classes: int, features_shape: tuple[Any, ...]) -> Head:
    head: Head
    own: dict[str, Any] = {"stddev": settings.init_deviation or 1e-3, "name": "head"}
    if settings.head == "pool":
        head = PoolHead(classes, **own)
    elif settings.modules == "all":
        head = RECNNHead(classes, settings.angle_step, **own)
    else:
        head = AblatedHead(classes, settings.modules, angle_step_degrees=settings.angle_step, **own)
    head.build(features_shape)
    return head


def build_classifier(config: ClassifierConfig, train: Dataset) -> Classifier:
    spec, classes = train.records.spec, train.classes
    trunk = build_trunk(config, spec.channels)
    side = np.median(np.minimum(train.info["height"], train.info["width"]))
    return Classifier(
        _scaling(train) if spec.deep else None,
        _pose(config.rotation),
        trunk,
        build_head(config.ablation, len(classes), trunk.output_shape),
        Decision(classes, train.positive, name="decision"),
        Familiarity(len(classes), min(384, trunk.output_shape[-1]), name="familiarity"),
        Spotter(len(classes), name="spotter") if config.model.frozen else None,
        config.rotation.views,
        metadata={"reading": dataclasses.asdict(spec), "usual_side": int(side)},
        name="classifier",
    )


def _pose(settings: RotationSettings) -> CanonicalPose:
    if settings.pose != "upright":
        return CanonicalPose(
            settings.field, settings.mirror, settings.pose == "canonical", name="pose"
        )
    estimator = load_upright_model(settings.straightener)
    if not isinstance(estimator, UprightEstimator):
        raise UserError("--straightener needs the direct estimator, not a detector.")
    return UprightPose(estimator, field=settings.field, mirror=settings.mirror, name="pose")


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
    _, rows, columns, channels = model.trunk.output_shape
    if settings.frozen:
        in_timm_layout = settings.weights == "imagenet" or is_checkpoint(settings.weights)
        taps = backbone_catalogue()[settings.backbone].get("taps") if in_timm_layout else None
        cut = f"{taps[-1] if taps else cut}, frozen"
    longer = np.median(np.maximum(train.info["height"], train.info["width"]))
    side = model.metadata["usual_side"] if rotation.field == "disc" else longer
    shrink = side / settings.image_size
    say(
        f"Recipe: {settings.recipe}, {settings.backbone} cut at {cut} "
        f"({rows}×{columns}×{channels}), resolution {settings.image_size} px, "
        f"shrink factor {shrink:.1f}, field {rotation.field}, "
        f"pose {rotation.pose}{f', {replicas} replicas' if replicas > 1 else ''}."
    )
    if note := config.recipe(settings.recipe).get("note"):
        say(note)
    if shrink >= 4:
        say(f"Note: details under about {2 * shrink:.0f} px are lost; see --image-size.")
    if rotation.field == "disc":
        say("Note: only the inscribed disc is read; --field full keeps the corners.")
