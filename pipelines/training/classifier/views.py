"""The turned views that training sees.

They are drawn evenly over all poses, so they do not pass the pose step, which would undo them.
"""

from typing import Any

import numpy as np

from ...backend import keras
from ...settings import RotationSettings

from keras_recnn import Classifier, geometry

# Of every six views of a whole frame, three are quarter turns. The others take any angle, with the
# two kinds of corner that users' turned images have: black, which is the harder, and reflected.
_KINDS = ("quarter", "black", "quarter", "reflect", "quarter", "black")
_BEND_GRID = 4


def view_count(settings: RotationSettings, most: int) -> int:
    """How many different views of an image are worth caching."""
    distinct = {"none": 1, "quarters": 4, "four": 4}.get(settings.augment, most)
    return min(most, distinct * (2 if settings.mirror else 1))


def draw_views(
    settings: RotationSettings, seed: int, count: int, views: int
) -> tuple[np.ndarray, np.ndarray]:
    """Warps, [count, views, 2, 2], and whether each view's corners are black, [count, views]."""
    random = np.random.default_rng([seed, 1])
    # With one view an image, the images of a batch take the kinds in turn instead.
    view = np.arange(views) + (random.integers(12, size=(count, 1)) if views == 1 else 0)
    view = np.broadcast_to(view, (count, views))
    angles, black = np.zeros((count, views)), np.zeros((count, views), bool)
    first = random.integers(4, size=(count, 1))
    if settings.augment == "quarters":
        angles = 90.0 * (first + view)
    elif settings.augment == "four":  # The paper's four-angle augmentation.
        angles = 45.0 * ((first + view) % 4)
    elif settings.augment == "turns" and (settings.field == "disc" or settings.distort):
        angles = random.uniform(0, 360, (count, 1)) + view * 360 / views
    elif settings.augment == "turns":
        kinds = np.array(_KINDS)[view % len(_KINDS)]
        any_angle = random.uniform(0, 360, (count, views))
        angles = np.where(kinds == "quarter", 90.0 * (first + view // 2), any_angle)
        black = kinds == "black"
    warps = geometry.rotation(angles)
    if settings.mirror:
        period = 4 if settings.augment in ("quarters", "four") else 1
        flipped = (view // period + random.integers(2, size=(count, 1))) % 2 == 1
        warps = np.where(flipped[..., None, None], geometry.MIRROR @ warps, warps)
    return warps, black.astype("float32")


def draw_bends(pixels: float, seed: int, count: int) -> np.ndarray:
    """Shifts of about `pixels` at a coarse grid of points. They move, scale, shear and bend."""
    shifts = np.random.default_rng([seed, 3]).standard_normal(
        (count, _BEND_GRID, _BEND_GRID, 2), "float32"
    )
    return shifts * np.float32(pixels)


def apply_views(
    model: Classifier, images: Any, warps: Any, black: Any, exact: bool = False, bends: Any = None
) -> Any:
    """The trunk's input for raw images. `exact`, for warps that are symmetries, is faster."""
    images = model.pose.mask(model.scale(images))
    if bends is not None:
        shifts = keras.ops.image.resize(
            bends, images.shape[1:3], "bicubic", data_format="channels_last"
        )
        return model.pose.mask(geometry.warp(images, warps, shifts))
    if exact:
        return geometry.permute(images, warps)
    turned = geometry.warp_frames(images, warps)
    if model.pose.field == "disc":
        return model.pose.mask(turned)
    outside = 1 - geometry.inside_frame(images.shape[1], warps)
    return turned * (1 - outside * black[:, None, None, None])
