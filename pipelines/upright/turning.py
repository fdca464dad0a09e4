"""Undoes an angle on a whole photo, at its own size and depth."""

import math

import cv2
import numpy as np

from ..errors import ImageError

_MOST_SIDE = 32_000  # OpenCV's limit.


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
    quarters = round(angle_degrees / 90)
    pixels, rest = np.rot90(pixels, -quarters), angle_degrees - 90 * quarters
    if not rest:
        return np.ascontiguousarray(pixels)
    height, width, bands = pixels.shape
    if bands > 4 or pixels.dtype.char not in "BHhfd" or max(height, width) > _MOST_SIDE:
        raise ImageError(
            f"{width:,}×{height:,} pixels in {bands} bands of {pixels.dtype} cannot be resampled"
        )
    linear = cv2.getRotationMatrix2D((0, 0), -rest, 1)[:, :2]
    if whole:
        size = np.ceil(np.abs(linear) @ (width, height)).astype(int)
    else:
        size = np.maximum(1, largest_rectangle(width, height, rest)).astype(int)
    shift = (size - 1) / 2 - linear @ ((width - 1) / 2, (height - 1) / 2)
    turned = cv2.warpAffine(
        np.ascontiguousarray(pixels),
        np.column_stack([linear, shift]),
        size.tolist(),
        flags=cv2.INTER_NEAREST if indexed else cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_CONSTANT if whole else cv2.BORDER_REPLICATE,
    )
    return np.atleast_3d(turned)
