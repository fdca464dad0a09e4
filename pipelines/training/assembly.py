"""Builds the model that a configuration describes."""

import dataclasses
from typing import Any

import keras
import numpy as np

import keras_recnn
from keras_recnn.backbones import WeightsError
from keras_recnn.layers import (
    BandScaling,
    CanonicalPose,
    Decision,
    Familiarity,
    Spotter,
    TurnPooling,
)
from keras_recnn.models import AblatedHead, Head, UprightPose

from ..config import Config
from ..data.dataset import Dataset
from ..errors import UserError
from ..upright.straightener import load_upright_model

_SCALING_IMAGES, _SCALING_PIXELS = 512, 1024


def build_trunk(config: Config, bands: int) -> keras.Model:
    try:
        trunk = keras_recnn.build_backbone(
            config.backbone,
            config.image_size,
            None if config.weights == "none" else config.weights,
            bands=bands,
            fixed_norm=config.norm == "fixed" or config.recipe == "fast",
            grid=(config.grid or min(-(-config.image_size // 32), 16))
            if config.recipe == "fast"
            else None,
        )
    except WeightsError as error:
        raise UserError(str(error)) from error
    if config.ti_pooling == 1:
        return trunk
    images = keras.Input(trunk.input_shape[1:])
    pooled = TurnPooling(trunk, config.ti_pooling, name="ti_pooling")(images)
    return keras.Model(images, pooled, name=trunk.name)


def build_head(config: Config, classes: int, features_shape: tuple[Any, ...]) -> Head:
    head: Head
    own: dict[str, Any] = {"stddev": config.init_deviation or 1e-3, "name": "head"}
    if config.head == "pool":
        head = keras_recnn.PoolHead(classes, **own)
    elif config.modules == "all":
        head = keras_recnn.RECNNHead(classes, config.angle_step, **own)
    else:
        head = AblatedHead(classes, config.modules, angle_step_degrees=config.angle_step, **own)
    head.build(features_shape)
    return head


def build_classifier(
    config: Config, train: Dataset, classes: list[str], positive: str | None
) -> keras_recnn.Classifier:
    keras.utils.set_random_seed(config.seed)
    reading = train.records.reading
    trunk = build_trunk(config, reading.channels)
    side = np.median(np.minimum(train.facts["height"], train.facts["width"]))
    return keras_recnn.Classifier(
        _scaling(train) if reading.deep else None,
        _pose(config),
        trunk,
        build_head(config, len(classes), trunk.output_shape),
        Decision(classes, positive, name="decision"),
        Familiarity(len(classes), min(384, trunk.output_shape[-1]), name="familiarity"),
        Spotter(len(classes), name="spotter") if config.recipe == "fast" else None,
        config.views,
        metadata={"reading": dataclasses.asdict(reading), "usual_side": int(side)},
        name="classifier",
    )


def _pose(config: Config) -> CanonicalPose:
    if config.pose != "upright":
        return CanonicalPose(config.field, config.mirror, config.pose == "canonical", name="pose")
    estimator = load_upright_model(config.straightener)
    if not isinstance(estimator, keras_recnn.UprightEstimator):
        raise UserError("--straightener needs the direct estimator, not a detector.")
    return UprightPose(estimator, field=config.field, mirror=config.mirror, name="pose")


def _scaling(train: Dataset) -> BandScaling:
    """Each band's range, from a sample of the training pixels."""
    random, values = np.random.default_rng(0), []
    for index in random.permutation(len(train.samples))[:_SCALING_IMAGES]:
        pixels = train.images(np.array([index])).reshape(-1, train.records.reading.channels)
        values.append(pixels[random.integers(len(pixels), size=_SCALING_PIXELS)])
    ranges = []
    for band in np.concatenate(values).T:
        present = band[np.isfinite(band)] if np.isfinite(band).any() else np.zeros(1)
        low, middle, high = np.percentile(present, [0.5, 50, 99.5])
        if low == high:  # A band that is nearly all one value, such as a sparse mask.
            low, high = present.min(), present.max()
        ranges.append((low, high if high > low else low + max(1, abs(low)), middle))
    return BandScaling(*zip(*ranges, strict=True), name="scaling")
