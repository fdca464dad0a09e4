"""What can happen to a picture outside a model: a turn, a shift, a halving or a re-save.

Angles are degrees, counter-clockwise, and every turn is about the middle of the frame.
"""

import dataclasses
import io
import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..errors import ImageError
from .pixels import Decoded

_FILLS = {"reflect": cv2.BORDER_REFLECT, "black": cv2.BORDER_CONSTANT, "edge": cv2.BORDER_REPLICATE}
_MOST_SIDE = 32_000  # OpenCV's limit.


def wrapped(degrees: Any) -> Any:
    """The same angles, from −180 up to 180."""
    return (degrees + 180) % 360 - 180


def warp(
    pixels: np.ndarray, linear: np.ndarray, size: Any, fill: str, nearest: bool = False
) -> np.ndarray:
    """[height, width, bands] through a 2×2 matrix, bicubically, into a frame of (width, height).

    The matrix takes a pixel's (x, y) offset from the middle to its offset from the new middle.
    """
    shift = (np.asarray(size) - 1) / 2 - linear @ (np.array(pixels.shape[1::-1]) - 1) / 2
    parts = [
        cv2.warpAffine(
            np.ascontiguousarray(pixels[..., first : first + 4]),  # OpenCV takes four bands.
            np.column_stack([linear, shift]),
            [int(side) for side in size],
            flags=cv2.INTER_NEAREST if nearest else cv2.INTER_CUBIC,
            borderMode=_FILLS[fill],
        )
        for first in range(0, pixels.shape[-1], 4)
    ]
    return np.dstack(parts) if len(parts) > 1 else np.atleast_3d(parts[0])


def _rotation(angle_degrees: float) -> np.ndarray:
    return cv2.getRotationMatrix2D((0, 0), angle_degrees, 1)[:, :2]


def _nearest_quarter(pixels: np.ndarray, angle_degrees: float) -> tuple[np.ndarray, float]:
    """The pixels turned to the nearest quarter, which loses nothing, and the angle that is left."""
    quarters = round(angle_degrees / 90)
    return np.rot90(pixels, quarters), angle_degrees - 90 * quarters


def turned(image: Decoded, angle_degrees: float, fill: str) -> Decoded:
    """Within its frame, with corners that "reflect" or are "black"."""

    def turn(pixels: np.ndarray) -> np.ndarray:
        pixels, rest = _nearest_quarter(pixels, angle_degrees)
        if not rest:
            return pixels
        if pixels.dtype not in (np.uint8, np.uint16):
            pixels = pixels.astype("float32")
        return warp(pixels, _rotation(rest), pixels.shape[1::-1], fill)

    return _moved(image, turn)


def _moved(image: Decoded, move: Callable[[np.ndarray], np.ndarray]) -> Decoded:
    """A missing value is not blended in, and makes missing all that it would have touched."""
    pixels = move(image.filled())
    if image.missing is None:
        return dataclasses.replace(image, pixels=pixels)
    missing, kind = np.isnan(pixels), image.pixels.dtype
    if kind in (np.uint8, np.uint16):
        pixels = np.rint(np.nan_to_num(pixels)).clip(0, np.iinfo(kind).max).astype(kind)
    return dataclasses.replace(image, pixels=pixels, missing=missing)


def largest_rectangle(width: float, height: float, angle_degrees: float) -> tuple[float, float]:
    """The width and height of the largest upright rectangle inside a turned one."""
    sin, cos = (abs(wave(math.radians(angle_degrees))) for wave in (math.sin, math.cos))
    short, long = sorted((width, height))
    if short <= 2 * sin * cos * long or math.isclose(sin, cos):  # Two corners touch the long sides.
        across, along = short / (2 * sin), short / (2 * cos)
        return (across, along) if width >= height else (along, across)
    scale = cos * cos - sin * sin
    return (width * cos - height * sin) / scale, (height * cos - width * sin) / scale


def undo(
    pixels: np.ndarray, angle_degrees: float, whole: bool, indexed: bool = False
) -> np.ndarray:
    """Turns [height, width, bands] back by an angle. Quarter turns only move values.

    Args:
        whole: enlarges the frame to hold it all, with zeros in the corners, instead of cropping.
        indexed: the values are labels, such as a palette's, and must not be blended.
    """
    pixels, rest = _nearest_quarter(pixels, -angle_degrees)
    if not rest:
        return np.ascontiguousarray(pixels)
    height, width, bands = pixels.shape
    if bands > 4 or pixels.dtype.char not in "BHhfd" or max(height, width) > _MOST_SIDE:
        raise ImageError(
            f"{width:,}×{height:,} pixels in {bands} bands of {pixels.dtype} cannot be resampled"
        )
    if whole:
        size = np.ceil(np.abs(_rotation(rest)) @ (width, height))
    else:
        size = np.maximum(1, largest_rectangle(width, height, rest))
    return warp(pixels, _rotation(rest), size.astype(int), "black" if whole else "edge", indexed)


def swaps_sides(orientation: int, angle_degrees: float) -> bool:
    """Whether stored rows become columns once the orientation is applied and the angle undone."""
    return (orientation > 4) != bool(round(angle_degrees / 90) % 2)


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
    linear = _rotation(angle_degrees) * side / len(photo)
    large = warp(photo, linear if shape is None else linear @ shape, (side, side), "reflect")
    return cv2.resize(large, (size, size), interpolation=cv2.INTER_AREA)


def shifted(image: Decoded) -> Decoded:
    """Two pixels right and down."""
    return _moved(image, lambda x: np.pad(x, ((2, 0), (2, 0), (0, 0)), "reflect")[:-2, :-2])


def halved(image: Decoded) -> Decoded:
    def halve(pixels: np.ndarray) -> np.ndarray:
        size = [-(-side // 2) for side in pixels.shape[1::-1]]
        pixels = np.ascontiguousarray(pixels, None if pixels.dtype == np.uint8 else "float32")
        return np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))

    return _moved(image, halve)


def reduced(image: Decoded, side: int) -> Decoded:
    """Halved as often as leaves `side` pixels, if it is 8-bit with no missing value."""
    plain = image.pixels.dtype == np.uint8 and image.missing is None
    while plain and min(image.pixels.shape[:2]) >= 2 * side:
        image = halved(image)
    return image


def resaved(image: Decoded) -> Decoded:
    """Through JPEG at quality 85. What JPEG cannot hold stays as it is."""
    if image.pixels.dtype != np.uint8 or image.pixels.shape[-1] not in (1, 3):
        return image
    picture = Image.fromarray(image.pixels if image.pixels.shape[-1] == 3 else image.pixels[..., 0])
    picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return dataclasses.replace(image, pixels=np.atleast_3d(np.asarray(Image.open(encoded))))
