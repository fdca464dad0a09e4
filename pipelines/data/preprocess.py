"""The one road from an image to the array that a model takes, for training and prediction alike."""

import os
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from ..errors import ImageError
from ..images.decode import decode, from_pillow, read_bytes
from ..images.pixels import Decoded
from .frame import Frame, find_frame, input_shape
from .resize import resize

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | np.ndarray | Image.Image

# A 16-bit image with values above this uses the whole 16-bit range, and is no 12-bit one.
TWELVE_BITS = 4095
NO_DATA = "it has no data, as every value is missing"
OTHER_SCALE = "it is on another scale than the training images"


def depth_of(pixels: np.ndarray) -> str:
    return {"u1": "8-bit", "u2": "16-bit"}.get(pixels.dtype.str[1:], "float or signed")


@dataclass(frozen=True)
class ImageSpec:
    """How images are read for one model. It is stored in the model and in each export.

    Attributes:
        size: the side of the model's input, or of a square with about as many pixels.
        aspect: above 1, pictures are laid on their long side and the input has about this shape.
        trim: whether black bars are cut off first.
        bands: the bands to use, counted from 1, or None for all.
        nodata: a value that means "missing", beside a GeoTIFF's own, NaN and infinity.
        channels, deep: what the training images were: the number of bands, with grey counted as
            three, and whether they had more than 8 bits.
        levels: of deep images, the least that an image's largest value can be, and the most that
            its mean can be, both without their sign. One beyond them is on another scale.
        measured: whether a file's scale, offset and number of bits are applied. Models from before
            version 0.3 learnt from the values as they were stored.
    """

    size: int
    field: str = "full"
    bands: tuple[int, ...] | None = None
    nodata: float | None = None
    alpha_is_band: bool = False
    channels: int = 3
    deep: bool = False
    aspect: float = 1.0
    trim: bool = False
    levels: tuple[float, float] | None = None
    measured: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        return input_shape(self.size, self.aspect)

    @property
    def sides(self) -> str:
        """Such as 192, or 96×384."""
        return "×".join(map(str, dict.fromkeys(self.shape)))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "ImageSpec":
        tuples = {name: tuple(each) for name, each in values.items() if isinstance(each, list)}
        return cls(**{"measured": False, **values, **tuples})

    def open(self, image: ImageLike, least_side: int | None = None) -> Decoded:
        """The image with only the chosen bands, at its own size unless `decode` may shrink it."""
        if isinstance(image, Image.Image):
            decoded = from_pillow(image, "PIL")
        elif isinstance(image, np.ndarray):
            decoded = self._from_array(image)
        else:
            data = image if isinstance(image, bytes) else read_bytes(image)
            decoded = decode(data, self.keeps_alpha, least_side)
        return self.read(decoded)

    @property
    def keeps_alpha(self) -> bool:
        return self.alpha_is_band or self.bands is not None

    def read(self, decoded: Decoded) -> Decoded:
        """Its chosen bands, in the model's units."""
        if self.bands is not None:
            if max(self.bands) > (count := decoded.pixels.shape[-1]):
                raise ImageError(f"it has {count} bands, so no band {max(self.bands)}")
            decoded = decoded.bands([band - 1 for band in self.bands])
        decoded = decoded.without_value(self.nodata)
        return decoded.measured() if self.measured else decoded

    def _from_array(self, array: np.ndarray) -> Decoded:
        if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "uif":
            raise ImageError(
                "an array needs numbers shaped [height, width] or [height, width, bands], "
                f"but got {array.dtype} {list(array.shape)}"
            )
        decoded = Decoded(np.atleast_3d(array), "array")
        if self.deep or depth_of(array) != "float or signed":
            return decoded
        missing = ~np.isfinite(decoded.pixels)
        values = np.where(missing, 0, decoded.pixels)
        low, high = values.min(), values.max()
        if low < 0 or high > 255 or (array.dtype.kind == "f" and 0 < high <= 1):
            raise ImageError(
                f"the model takes values from 0 to 255, but the array runs from {low:g} to "
                f"{high:g}; scale it, or pass uint8"
            )
        return Decoded(np.rint(values).astype("uint8"), "array").without(missing)

    def frame(self, decoded: Decoded) -> Frame:
        return find_frame(decoded.pixels, self.trim, self.aspect > 1)

    def resized(self, decoded: Decoded, frame: Frame | None = None) -> np.ndarray:
        frame, valid = frame or self.frame(decoded), decoded.valid()
        valid = None if valid is None else frame.of(valid)
        resized = resize(frame.of(decoded.pixels), self.shape, self.field == "disc", valid)
        if valid is not None and not np.isfinite(resized).any():
            raise ImageError(NO_DATA)
        return resized

    def mismatch(self, bands: int, depth: str, peak: float, mean: float) -> str | None:
        """Why a resized image of this kind and `levels_of` cannot go into the model, if so."""
        if bands != self.channels and (bands, self.channels) != (1, 3):
            return f"it has {bands} bands where {self.channels} are expected"
        if self.deep and depth == "8-bit":
            return "it is 8-bit where deeper images are expected, so its scale would be wrong"
        if not self.deep and depth != "8-bit" and not (depth == "16-bit" and peak > TWELVE_BITS):
            return f"it is {depth} where 8-bit images are expected, and its scale is unclear"
        if self.levels and (0 < peak < self.levels[0] or mean > self.levels[1]):
            how = "large" if peak > self.levels[0] else "small"
            return f"{OTHER_SCALE}: its values are too {how}, up to {peak:g}"
        return None

    def divisor(self, depth: str) -> int:
        """What brings an image of this depth to the model's range."""
        return 257 if depth == "16-bit" and not self.deep else 1

    def conform(self, resized: np.ndarray, depth: str) -> np.ndarray:
        """Brings grey to three bands, and a 16-bit image among 8-bit ones to their range."""
        if (divisor := self.divisor(depth)) != 1:
            resized = np.rint(resized / np.float32(divisor))
        return resized if resized.shape[-1] == self.channels else np.repeat(resized, 3, -1)

    def prepare(self, decoded: Decoded, frame: Frame | None = None) -> np.ndarray:
        """The model's input: [height, width, channels]."""
        resized, depth = self.resized(decoded, frame), depth_of(decoded.pixels)
        if problem := self.mismatch(resized.shape[-1], depth, *levels_of(resized)):
            raise ImageError(problem)
        return self.conform(resized, depth)

    def takes(self, image: ImageLike) -> bool:
        try:
            self.prepare(self.open(image))
        except ImageError:
            return False
        return True


def levels_of(resized: np.ndarray) -> tuple[float, float]:
    """The largest value and the mean, without their sign. A missing value counts as 0."""
    if resized.dtype == np.uint8:
        return 255, 0  # Its scale is known.
    sizes = np.where(np.isfinite(resized), np.abs(resized), 0)
    return float(sizes.max()), float(sizes.mean(dtype="float64"))


def allowed_levels(least_peak: float, most_peak: float) -> tuple[float, float]:
    """Wide enough for shade and cloud, and narrow enough to tell 12 bits from 16."""
    return least_peak / 8, most_peak * 3
