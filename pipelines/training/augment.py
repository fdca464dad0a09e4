"""The turned views that training sees.

They are drawn evenly over all poses, so they do not pass the pose step, which would undo them.
"""

from typing import Any

import numpy as np
from keras import ops

from keras_recnn import Classifier, geometry

from ..config import Config

# Of every six views of a whole frame, three are quarter turns. The others take any angle, with the
# two kinds of corner that users' turned images have: black, which is the harder, and reflected.
_KINDS = ("quarter", "black", "quarter", "reflect", "quarter", "black")


def view_count(config: Config) -> int:
    """How many different views of an image are worth caching."""
    distinct = {"none": 1, "quarters": 4}.get(config.augment, config.cached_views)
    return min(config.cached_views, distinct * (2 if config.mirror else 1))


def draw_views(
    config: Config, count: int, views: int, *stream: int
) -> tuple[np.ndarray, np.ndarray]:
    """Warps, [count, views, 2, 2], and whether each view's corners are black, [count, views]."""
    random = np.random.default_rng([config.seed, 1, *stream])
    # With one view an image, the images of a batch take the kinds in turn instead.
    view = np.arange(views) + (random.integers(12, size=(count, 1)) if views == 1 else 0)
    view = np.broadcast_to(view, (count, views))
    angles, black = np.zeros((count, views)), np.zeros((count, views), bool)
    first = random.integers(4, size=(count, 1))
    if config.augment == "quarters":
        angles = 90.0 * (first + view)
    elif config.augment == "turns" and config.field == "disc":
        angles = random.uniform(0, 360, (count, 1)) + view * 360 / views
    elif config.augment == "turns":
        kinds = np.array(_KINDS)[view % len(_KINDS)]
        any_angle = random.uniform(0, 360, (count, views))
        angles = np.where(kinds == "quarter", 90.0 * (first + view // 2), any_angle)
        black = kinds == "black"
    warps = geometry.rotation(angles)
    if config.mirror:
        period = 4 if config.augment == "quarters" else 1
        flipped = (view // period + random.integers(2, size=(count, 1))) % 2 == 1
        warps = np.where(flipped[..., None, None], geometry.MIRROR @ warps, warps)
    return warps, black


def apply_views(model: Classifier, images: Any, warps: Any, black: Any, exact: bool = False) -> Any:
    """The trunk's input for raw images. `exact`, for warps that are symmetries, is faster."""
    images = model.pose.mask(model.scale(images))
    if exact:
        return geometry.permute(images, warps)
    # Keras's operation is several times as fast as `geometry.warp`, but cannot be exported.
    shift = (images.shape[1] - 1) / 2 * (1 - ops.sum(warps, -1, keepdims=True))
    affine = ops.pad(ops.reshape(ops.concatenate([warps, shift], -1), (-1, 6)), ((0, 0), (0, 2)))
    turned = ops.image.affine_transform(
        images, affine, "bilinear", "reflect", data_format="channels_last"
    )
    if model.pose.field == "disc":
        return model.pose.mask(turned)
    outside = 1 - geometry.inside_frame(images.shape[1], warps)
    return turned * (1 - outside * black[:, None, None, None])
