"""A decoded image, and what all formats share: the limits, transparency and orientation."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..errors import ImageError

MAX_PIXELS = 250_000_000
MAX_VALUES = 1_000_000_000  # Pixels times bands.
MAX_PICTURE_SIDE = 2048  # Of a picture that is shown.
# Transparent pixels are laid over mid-grey, on which both black and white content shows.
BACKDROP = 128
EXIF_ORIENTATION = 274


@dataclass(frozen=True)
class Decoded:
    """An image's stored values, and what its file says about them.

    Attributes:
        pixels: [height, width, bands].
        missing: true where there is no value, for each band or for all in one.
        alpha_kept: whether the last band is data although the file calls it alpha.
        scale: each band's gain and offset, [2, bands], to the quantity that was measured.
        bits: how many of them the values use, if the type has more.
    """

    pixels: np.ndarray
    format: str
    missing: np.ndarray | None = None
    alpha_kept: bool = False
    scale: np.ndarray | None = None
    bits: int | None = None

    def valid(self) -> np.ndarray | None:
        """Which values are finite and not missing, or None if all are."""
        valid = np.isfinite(self.pixels) if self.pixels.dtype.kind == "f" else None
        if self.missing is not None:
            present = np.broadcast_to(~self.missing, self.pixels.shape)
            valid = present if valid is None else valid & present
        return None if valid is None or valid.all() else valid

    def filled(self) -> np.ndarray:
        """The pixels, as floats with NaN if any are missing."""
        if self.missing is None:
            return self.pixels
        return np.where(self.missing, np.float32("nan"), self.pixels)

    def without(self, missing: np.ndarray) -> "Decoded":
        if not missing.any():
            return self
        return dataclasses.replace(
            self, missing=missing if self.missing is None else self.missing | missing
        )

    def without_value(self, nodata: float | None) -> "Decoded":
        if nodata is None:
            return self
        with np.errstate(over="ignore"):
            hits = self.pixels == nodata
        whole = takes_all_bands(nodata, self.pixels.dtype != np.uint8)
        return self.without(hits.all(-1, keepdims=True) if whole else hits)

    def bands(self, indices: list[int]) -> "Decoded":
        missing = self.missing
        return Decoded(
            self.pixels[..., indices],
            self.format,
            missing if missing is None or missing.shape[-1] == 1 else missing[..., indices],
            scale=None if self.scale is None else self.scale[:, indices],
            bits=self.bits,
        )

    def measured(self) -> "Decoded":
        """With values that mean the same whichever way a file stored them."""
        pixels = self.pixels
        if self.scale is not None:
            pixels = (pixels * self.scale[0] + self.scale[1]).astype("float32")
        elif self.bits is not None:
            gain = np.float32(np.iinfo(pixels.dtype).max / (2**self.bits - 1))
            pixels = np.rint(pixels * gain).astype(pixels.dtype)
        return Decoded(pixels, self.format, self.missing, self.alpha_kept)

    def oriented(self, orientation: int) -> "Decoded":
        missing = None if self.missing is None else oriented(self.missing, orientation)
        return dataclasses.replace(self, pixels=oriented(self.pixels, orientation), missing=missing)

    def composited(self, premultiplied: bool = False) -> "Decoded":
        """Applies the last band as alpha. In a deep image, what is transparent becomes missing."""
        colour, alpha = self.bands(list(range(self.pixels.shape[-1] - 1))), self.pixels[..., -1:]
        if alpha.dtype != np.uint8:
            return dataclasses.replace(colour, pixels=colour.pixels * (alpha > 0)).without(
                ~(alpha > 0)
            )
        weight = alpha.astype("uint16")
        own = (
            np.minimum(colour.pixels, alpha) * np.uint16(255)
            if premultiplied
            else colour.pixels * weight
        )
        blended = (own + BACKDROP * (255 - weight) + 127) // 255
        return dataclasses.replace(colour, pixels=blended.astype("uint8"))


def takes_all_bands(nodata: float, deep: bool) -> bool:
    """Whether a pixel is missing only if every band has the value, which one alone may measure."""
    return nodata == 0 or not deep


def looks_like_mask(band: np.ndarray) -> bool:
    """Writers mark the fourth band of a TIFF as alpha whatever it holds."""
    opaque = band == (np.iinfo(band.dtype).max if band.dtype.kind in "ui" else 1)
    return bool(opaque.any() and np.mean(opaque | (band == 0)) >= 0.9)


def check_size(height: int, width: int, bands: int) -> None:
    if height * width > MAX_PIXELS or height * width * bands > MAX_VALUES:
        raise ImageError(
            f"{width:,}×{height:,} pixels in {bands} bands is past the limit of {MAX_PIXELS:,} "
            f"pixels or {MAX_VALUES:,} values; `recnn map` classifies large scenes tile by tile"
        )


def oriented(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]


def displayable(decoded: Decoded) -> Image.Image:
    """An RGB picture of any image: its first three bands, stretched if they are deep."""
    bands = slice(3 if decoded.pixels.shape[-1] >= 3 else 1)
    pixels = decoded.pixels[..., bands]
    if pixels.dtype != np.uint8:
        step, valid = -(-max(pixels.shape) // MAX_PICTURE_SIDE), decoded.valid()
        values = pixels[::step, ::step].astype("float32")
        if valid is not None:
            values[~valid[::step, ::step, bands]] = np.nan
        present = values[np.isfinite(values)]
        low, high = np.percentile(present, [1, 99]) if present.size else (0, 1)
        pixels = (
            np.nan_to_num(255 * (values - low) / (high - low or 1)).clip(0, 255).astype("uint8")
        )
    picture = Image.fromarray(
        np.ascontiguousarray(pixels.squeeze(-1) if bands.stop == 1 else pixels)
    )
    picture.thumbnail((MAX_PICTURE_SIDE, MAX_PICTURE_SIDE))
    return picture.convert("RGB")
