"""Turned views of a photo's central disc, for training and for the search."""

import cv2
import numpy as np

from ..config import UprightConfig


def working_size(size: int) -> int:
    """Photos are turned at this size and then shrunk, which blurs the marks of resampling."""
    return size * 8 // 7


def turned_disc(
    photo: np.ndarray, angle_degrees: float, size: int, shape: np.ndarray | None = None
) -> np.ndarray:
    """A square photo turned about its middle, [size, size, 3]. Its corners mean nothing.

    Every angle, 0° too, goes through the same resampling. `shape` is a 2×2 matrix that enlarges or
    mirrors the photo first.
    """
    side = working_size(size)
    linear = cv2.getRotationMatrix2D((0, 0), angle_degrees, side / len(photo))[:, :2]
    linear = linear if shape is None else linear @ shape
    shift = (side - 1) / 2 - linear @ np.full(2, (len(photo) - 1) / 2)
    turned = cv2.warpAffine(
        photo,
        np.column_stack([linear, shift]),
        (side, side),
        flags=cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_REFLECT,
    )
    return cv2.resize(turned, (size, size), interpolation=cv2.INTER_AREA)


def draw_angles(config: UprightConfig, photos: int, views: int, stream: int) -> np.ndarray:
    """[photos, views]. For a detector the first view is upright, or within its band."""
    random = np.random.default_rng([config.seed, 1, stream])
    angles = random.uniform(-180, 180, (photos, views))
    if config.model != "direct":
        angles[:, 0] *= config.band / 180
    return angles


def training_view(
    photo: np.ndarray, angle_degrees: float, config: UprightConfig, random: np.random.Generator
) -> np.ndarray:
    """The photo zoomed, perhaps mirrored, turned, and then perhaps spoilt as files are."""
    widening = max(1, config.stretch ** random.uniform(-0.4, 1)) * random.choice([-1, 1])
    shape = np.diag([widening, 1]) * random.uniform(1, 1.12)
    view = turned_disc(photo.astype("uint8"), angle_degrees, config.image_size, shape)
    if random.random() < 0.04:
        view = np.repeat(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)[..., None], 3, -1)
    if random.random() < 0.25:
        # A tilted photo's JPEG blocks lie square to its frame, and must not count as its edges.
        side = round(len(view) * random.uniform(0.55, 1))
        small = cv2.resize(view[..., ::-1], (side, side), interpolation=cv2.INTER_AREA)
        encoded = cv2.imencode(
            ".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(60, 96))]
        )
        view = cv2.resize(
            np.asarray(cv2.imdecode(encoded[1], cv2.IMREAD_COLOR_RGB)), view.shape[:2]
        )
    return view
