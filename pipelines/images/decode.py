"""Bytes to pixels, for every format, recognised by content and turned as its EXIF asks."""

import io
import logging
import math
import os
import struct
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import ImageError, import_extra

MAX_PIXELS = 250_000_000
MAX_VALUES = 1_000_000_000  # Pixels times bands.
MAX_FILE_BYTES = 4 * MAX_VALUES
MAX_PICTURE_SIDE = 2048  # Of a picture that is shown.
# Transparent pixels are laid over mid-grey, on which both black and white content shows.
BACKDROP = 128

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "PPM")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_EXIF_ORIENTATION = 274
_GDAL_NODATA = 42113

# Our own limit replaces Pillow's lower one, which a 200-megapixel phone photo exceeds.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # [height, width, bands], in the file's own units
    format: str
    nodata: float | None = None
    # Whether the last band is data although the file calls it alpha.
    alpha_kept: bool = False

    def valid(self, nodata: float | None = None) -> np.ndarray | None:
        """Which values are not missing, or None if all are valid. `nodata` is missing too."""
        valid = np.isfinite(self.pixels) if self.pixels.dtype.kind == "f" else None
        for missing in {self.nodata, nodata} - {None}:
            with np.errstate(over="ignore"):
                present = self.pixels != missing
            valid = present if valid is None else valid & present
        return None if valid is None or valid.all() else valid


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    file = Path(path)
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ImageError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")
        if not file.is_file():
            raise ImageError("not a regular file")
        return file.read_bytes()
    except OSError as error:
        raise ImageError(str(error.strerror).lower()) from error


def decode(data: bytes, alpha_is_band: bool = False, least_side: int | None = None) -> Decoded:
    """Reads an image file's content. Of an animation, that is the first frame.

    Writers mark the fourth band of a TIFF as alpha whatever it holds, so it is taken for alpha only
    if it looks like a mask, and never with `alpha_is_band`. With `least_side`, a JPEG may come at
    a fraction of its size, which is several times as fast.
    """
    if not data:
        raise ImageError("the file is empty")
    try:
        # A DICOM file's preamble may itself be a TIFF header.
        if data[128:132] == b"DICM":
            return _dicom(data)
        if data[:4] in _TIFF_MAGIC:
            return _tiff(data, alpha_is_band)
        if data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS:
            return _heic(data)
        return _common(data, least_side)
    except (ImageError, MemoryError):
        raise
    except Image.UnidentifiedImageError as error:
        raise ImageError("not an image in a known format, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Decoders raise all kinds of errors on damaged files.
        raise ImageError(f"damaged or unsupported ({error})") from error


def from_pillow(image: Image.Image) -> np.ndarray:
    return oriented(_bands_of(image), orientation_of(image))


def orientation_of(image: Image.Image) -> int:
    """From EXIF alone, as in browsers and the served graph. `getexif` would read XMP too."""
    image.load()  # A PNG may hold it after the pixels, and a TIFF applies its own.
    try:
        (exif := Image.Exif()).load(image.info.get("exif", b""))
        return int(exif.get(_EXIF_ORIENTATION, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # Broken EXIF on a good picture.
        return 1


def _bands_of(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)[..., None]
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        return composite(np.asarray(image.convert("LA" if grey else "RGBA")))
    mode = "L" if grey else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def composite(pixels: np.ndarray) -> np.ndarray:
    """Applies the last band as alpha. In a deep image, what is transparent becomes missing."""
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    if pixels.dtype != np.uint8:
        return colour if alpha.all() else np.where(alpha > 0, colour, np.float32("nan"))
    weight = alpha.astype("uint16")
    return ((colour * weight + BACKDROP * (255 - weight) + 127) // 255).astype("uint8")


def _check_size(height: int, width: int, bands: int) -> None:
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


def _common(data: bytes, least_side: int | None) -> Decoded:
    with Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS) as image:
        _check_size(image.height, image.width, len(image.getbands()))
        if least_side is not None:
            image.draft(None, (least_side, least_side))
        if image.format != "PNG" or data[24] != 16:
            return Decoded(from_pillow(image), str(image.format))
        import imagecodecs  # Pillow keeps only 8 bits of a 16-bit colour PNG.

        pixels = np.atleast_3d(imagecodecs.png_decode(data))
        if pixels.shape[-1] in (2, 4):
            pixels = composite(pixels)
        return Decoded(oriented(pixels, orientation_of(image)), "PNG")


def _tiff(data: bytes, alpha_is_band: bool) -> Decoded:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        first = file.series[0]
        page = first.keyframe
        # Some writers store each band as a series of its own. Smaller ones are previews.
        parts = [series for series in file.series if series.shape == first.shape]
        height, width = page.imagelength, page.imagewidth
        _check_size(height, width, len(parts) * math.prod(first.shape) // (height * width))
        meaning = tifffile.PHOTOMETRIC(page.photometric).name
        if meaning not in ("MINISBLACK", "MINISWHITE", "RGB"):
            with Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
                return Decoded(from_pillow(image), "TIFF")
        stacks = [_bands_last(series.asarray(maxworkers=1), series.axes) for series in parts]
        pixels = stacks[0] if len(stacks) == 1 else np.concatenate(stacks, -1)
        if pixels.dtype.kind == "c":
            raise ImageError("complex values; save the amplitude instead")
        if meaning == "MINISWHITE" and pixels.dtype.kind in "bu":
            pixels = ~pixels if pixels.dtype == bool else (2**page.bitspersample - 1) - pixels
        if page.bitspersample < 8:
            pixels = pixels.astype("uint8") * np.uint8(255 // (2**page.bitspersample - 1))
        pixels = oriented(pixels, int(page.tags.valueof(_EXIF_ORIENTATION, 1)))
        nodata = float(page.tags[_GDAL_NODATA].value) if _GDAL_NODATA in page.tags else None
        marked = pixels.shape[-1] in (2, 4) and any(page.extrasamples[-1:])
    if marked and not alpha_is_band and _looks_like_mask(pixels[..., -1]):
        return Decoded(composite(pixels), "TIFF", nodata)
    return Decoded(pixels, "TIFF", nodata, alpha_kept=marked)


def _bands_last(array: np.ndarray, axes: str) -> np.ndarray:
    # tifffile stores a [height, width, bands] array as many small pages unless told otherwise.
    if len(axes) == 3 and axes.endswith("YX") and array.shape[2] < min(array.shape[:2]):
        return array
    array = np.moveaxis(array, (axes.index("Y"), axes.index("X")), (0, 1))
    return array.reshape(*array.shape[:2], -1)


def _looks_like_mask(band: np.ndarray) -> bool:
    opaque = band == (np.iinfo(band.dtype).max if band.dtype.kind in "ui" else 1)
    return bool(opaque.any() and np.mean(opaque | (band == 0)) >= 0.9)


def _heic(data: bytes) -> Decoded:
    heif = import_extra("pillow_heif", "heic", ImageError).open_heif(io.BytesIO(data))
    _check_size(heif.size[1], heif.size[0], 3)
    pixels = np.atleast_3d(np.array(heif))  # libheif has applied the file's turns and mirrors.
    return Decoded(composite(pixels) if heif.has_alpha else pixels, "HEIC")


def _dicom(data: bytes) -> Decoded:
    tools = import_extra("pydicom.pixels", "dicom", ImageError)
    file = import_extra("pydicom", "dicom", ImageError).dcmread(io.BytesIO(data))
    _check_size(file.Rows, file.Columns, file.SamplesPerPixel)
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise ImageError(f"a DICOM series of {file.NumberOfFrames} frames; save one image a file")
    pixels = file.pixel_array
    if file.PhotometricInterpretation == "PALETTE COLOR":
        pixels = tools.apply_color_lut(pixels, file)
    elif file.PhotometricInterpretation == "MONOCHROME1":  # Low values are white.
        pixels = ~pixels if file.PixelRepresentation else (2**file.BitsStored - 1) - pixels
    rescales = (file.get("RescaleSlope", 1), file.get("RescaleIntercept", 0)) != (1, 0)
    if rescales or "ModalityLUTSequence" in file:
        pixels = tools.apply_modality_lut(pixels, file)
    return Decoded(np.atleast_3d(pixels), "DICOM")


def displayable(decoded: Decoded, nodata: float | None = None) -> Image.Image:
    """An RGB picture of any image: its first three bands, stretched if they are deep."""
    bands = slice(3 if decoded.pixels.shape[-1] >= 3 else 1)
    pixels = decoded.pixels[..., bands]
    if pixels.dtype != np.uint8:
        step = -(-max(pixels.shape) // MAX_PICTURE_SIDE)
        valid = decoded.valid(nodata)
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
