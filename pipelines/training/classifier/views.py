"""The turned views that training sees.

They are drawn evenly over all poses, so they do not pass the pose step, which would undo them.
"""

from functools import partial
from typing import Any

import numpy as np

from ...backend import frozen, keras, tf, traced
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...evaluation.classifier import run_on
from ...inference.keras_engine import KerasEngine, batch_size
from ...settings import FitSettings, RotationSettings
from ..feature_cache import Features
from ..precision import computing_in, training_precision

from keras_recnn import Classifier, geometry
from keras_recnn.upright import UprightPose

# Of every six views of a whole frame, three are quarter turns. The others take any angle, with the
# two kinds of corner that users' turned images have: black, which is the harder, and reflected.
_KINDS = ("quarter", "black", "quarter", "reflect", "quarter", "black")
_BEND_GRID = 4
_SHARPENING = 1 / 8


def view_count(settings: RotationSettings, most: int, square: bool = True) -> int:
    """How many different views of an image are worth caching."""
    distinct = {"none": 1, "quarters": 4 if square else 2, "four": 4}.get(settings.augment, most)
    return min(most, distinct * (2 if settings.mirror else 1))


def draw_views(
    settings: RotationSettings, seed: int, count: int, views: int, square: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Warps, [count, views, 2, 2], and whether each view's corners are black, [count, views]."""
    random = np.random.default_rng([seed, 1])
    # With one view an image, the images of a batch take the kinds in turn instead.
    view = np.arange(views) + (random.integers(12, size=(count, 1)) if views == 1 else 0)
    view = np.broadcast_to(view, (count, views))
    angles, black = np.zeros((count, views)), np.zeros((count, views), bool)
    first, step = random.integers(4, size=(count, 1)), 90.0 if square else 180.0
    if settings.augment == "quarters":
        angles = step * (first + view)
    elif settings.augment == "four":  # The paper's four-angle augmentation.
        angles = 45.0 * ((first + view) % 4)
    elif settings.augment == "turns" and (settings.field == "disc" or settings.distort):
        angles = random.uniform(0, 360, (count, 1)) + view * 360 / views
    elif settings.augment == "turns":
        # Images start at other places, so that a set with few views still has both corners.
        kinds = np.array(_KINDS)[(view + 2 * np.arange(count)[:, None] * (views > 1)) % len(_KINDS)]
        any_angle = random.uniform(0, 360, (count, views))
        angles = np.where(kinds == "quarter", step * (first + view // 2), any_angle)
        black = kinds == "black"
    warps = geometry.rotation(angles)
    if settings.mirror:
        period = 4 if settings.augment in ("quarters", "four") else 1
        flipped = (view // period + random.integers(2, size=(count, 1))) % 2 == 1
        warps = np.where(flipped[..., None, None], geometry.MIRROR @ warps, warps)
    return warps, black.astype("float32")


def are_symmetries(warps: np.ndarray, square: bool) -> np.ndarray:
    """Whether each warp only moves the frame's pixels."""
    return np.asarray(np.isin(warps, (-1, 0, 1)).all((-2, -1)) & (square | (warps[..., 0, 1] == 0)))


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
    outside = 1 - geometry.inside_frame(images.shape[1:3], warps)
    return _sharpened(turned, warps) * (1 - outside * black[:, None, None, None])


def _sharpened(turned: Any, warps: Any) -> Any:
    """Undoes the blur of bilinear warps that are not quarter turns.

    Users' pictures are turned before they are shrunk, and so stay sharp. A model that had only seen
    filled corners with blur would allow for a blur that is not there.
    """
    amount = _SHARPENING * tf.cast(warps[:, 0, 0] * warps[:, 0, 1] != 0, tf.float32)
    padded = tf.pad(turned, ((0, 0), (1, 1), (1, 1), (0, 0)), "SYMMETRIC")
    around = padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]
    return turned + amount[:, None, None, None] * (4 * turned - around)


def upright_poses(model: Classifier, dataset: Dataset) -> np.ndarray:
    """The warp with which a frozen straightener poses each image."""
    inputs = tf.TensorSpec(model.input_shape)
    pose = traced(lambda images: model.pose.views(model.scale(images), 1)[1], inputs)
    runner = (lambda images: {"warps": pose(images).numpy()}, batch_size(model))
    return run_on(runner, dataset, "Straightening", ["warps"])["warps"]


def quick_trunk(engine: KerasEngine, settings: FitSettings) -> Any:
    """The frozen trunk in the precision of training."""
    trunk, precision = engine.model.trunk, training_precision(settings)
    if precision == "float32":
        return engine.trunk
    with computing_in(trunk, precision):
        return frozen(trunk.variables, trunk, trunk.input_shape[1:])


def as_half(values: Any) -> Any:
    return tf.cast(tf.clip_by_value(tf.cast(values, tf.float32), -6e4, 6e4), tf.float16)


def view_features(
    model: Classifier,
    dataset: Dataset,
    drawn: tuple[np.ndarray, np.ndarray],
    encode: Any,
) -> Features:
    """What the graph `encode` makes of the `drawn` views: first of all images, then the second."""
    warps, black = drawn
    if isinstance(model.pose, UprightPose):
        warps = upright_poses(model, dataset)[:, None] @ warps
    inputs = list(map(tf.TensorSpec, (model.input_shape, (None, 2, 2), (None,))))
    turn = [traced(partial(apply_views, model, exact=e), *inputs) for e in (False, True)]
    read, size = images_of(dataset), batch_size(model, 1)

    def compute(rows: np.ndarray) -> dict[str, np.ndarray]:
        parts = []
        for views, images in (
            np.divmod(r, len(warps)) for r in np.split(rows, range(size, len(rows), size))
        ):
            exact = bool(are_symmetries(own := warps[images, views], model.pose.square).all())
            parts.append(encode(turn[exact](read(images), own, black[images, views])))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    outputs = encode.get_concrete_function().structured_outputs
    arrays = {name: tf.TensorSpec(each.shape[1:], each.dtype) for name, each in outputs.items()}
    return Features(black.size, arrays, compute, 4 * size)
