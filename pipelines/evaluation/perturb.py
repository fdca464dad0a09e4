"""What can happen to an original image before a model sees it: a turn, a shift or a re-save."""

import dataclasses
import io

import cv2
import numpy as np
from PIL import Image

from ..data.decode import Decoded

FILLS = {"reflect": cv2.BORDER_REFLECT_101, "black": cv2.BORDER_CONSTANT}


def turned(image: Decoded, angle_degrees: float, fill: str) -> Decoded:
    """The nearest quarter turn, which is lossless, then the rest bicubically in the same frame."""
    quarters = round(angle_degrees / 90)
    pixels, rest = np.rot90(image.pixels, quarters), angle_degrees - 90 * quarters
    if rest:
        if image.nodata is not None:  # Or it would be blended in as a value.
            pixels = np.where(pixels == image.nodata, np.float32("nan"), pixels)
        kind = pixels.dtype if pixels.dtype in (np.uint8, np.uint16) else np.dtype("float32")
        height, width, bands = pixels.shape
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), rest, 1)
        parts = [
            cv2.warpAffine(
                np.ascontiguousarray(pixels[..., first : first + 4], kind),
                matrix,
                (width, height),
                flags=cv2.INTER_CUBIC,
                borderMode=FILLS[fill],
            )
            for first in range(0, bands, 4)
        ]
        pixels = np.dstack(parts)
    return dataclasses.replace(image, pixels=pixels)


def shifted(image: Decoded) -> Decoded:
    """Two pixels right and down."""
    pixels = np.pad(image.pixels, ((2, 0), (2, 0), (0, 0)), "reflect")[:-2, :-2]
    return dataclasses.replace(image, pixels=pixels)


def halved(image: Decoded) -> Decoded:
    size = [-(-side // 2) for side in image.pixels.shape[1::-1]]
    pixels = image.pixels if image.pixels.dtype == np.uint8 else image.pixels.astype("float32")
    small = cv2.resize(np.ascontiguousarray(pixels), size, interpolation=cv2.INTER_AREA)
    return dataclasses.replace(image, pixels=np.atleast_3d(small))


def resaved(image: Decoded) -> Decoded:
    """Through JPEG at quality 85. What JPEG cannot hold stays as it is."""
    if image.pixels.dtype != np.uint8 or image.pixels.shape[-1] not in (1, 3):
        return image
    picture = Image.fromarray(image.pixels if image.pixels.shape[-1] == 3 else image.pixels[..., 0])
    picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return dataclasses.replace(image, pixels=np.atleast_3d(np.asarray(Image.open(encoded))))
