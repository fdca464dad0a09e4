"""Bytes to pixels, for every format, recognised by content and turned as its EXIF asks."""

import io
import logging
import math
import os
import struct
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from ..errors import ImageError, import_extra
from .dicom import decode_dicom
from .pixels import EXIF_ORIENTATION, MAX_PIXELS, MAX_VALUES, Decoded, check_size, looks_like_mask

MAX_FILE_BYTES = 4 * MAX_VALUES

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "PPM", "AVIF")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000_MAGIC = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_RAW_MAGIC = (b"FUJIFILM", b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FOVb", b"II*\0\x10\0\0\0CR")
_RAW = "a camera's raw file; export it as TIFF or JPEG first"
_DNG_VERSION, _GDAL_NODATA = 50706, 42113

# Our own limit replaces Pillow's lower one, which a 200-megapixel phone photo exceeds.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # A printer's profile has megabytes.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class _WithSidecars(bytes):
    sidecars: dict[str, bytes]


def sidecar_suffixes(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """What the names add of the files in which GDAL may keep this one's mask, nodata or scale."""
    is_raster = os.fspath(path).lower().endswith((".tif", ".tiff", ".gtif", ".gtiff", ".jp2"))
    return (".msk", ".aux.xml") if is_raster else ()


def sidecars_of(data: bytes) -> Mapping[str, bytes]:
    """Those that `read_bytes` found."""
    return getattr(data, "sidecars", {})


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    file = Path(path)
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ImageError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")
        if not file.is_file():
            raise ImageError("not a regular file")
        data = file.read_bytes()
    except OSError as error:
        raise ImageError(str(error.strerror).lower()) from error
    if beside := [each for each in sidecar_suffixes(file) if os.path.isfile(f"{file}{each}")]:  # noqa: PTH113
        data = _WithSidecars(data)
        data.sidecars = {each: read_bytes(f"{file}{each}") for each in beside}
    return data


def decode(data: bytes, alpha_is_band: bool = False, least_side: int | None = None) -> Decoded:
    """Reads an image file's content. Of an animation, that is the first frame.

    A TIFF's fourth band is taken for alpha only if it looks like a mask, and never with
    `alpha_is_band`. With `least_side`, a JPEG may come at a fraction of its size, which is several
    times as fast.
    """
    if not data:
        raise ImageError("the file is empty")
    brands = data[8 : min(int.from_bytes(data[:4]), 256)] if data[4:8] == b"ftyp" else b""
    try:
        # A DICOM file's preamble may itself be a TIFF header.
        if data[128:132] == b"DICM":
            return decode_dicom(data)
        if data.startswith(_RAW_MAGIC) or brands.startswith(b"crx "):
            raise ImageError(_RAW)
        if data.startswith(_TIFF_MAGIC):
            return _tiff(data, alpha_is_band)
        if data.startswith(_JPEG_2000_MAGIC):
            return _through_gdal(data, "JP2OpenJPEG", "JP2", alpha_is_band)
        if brands.startswith(_HEIC_BRANDS) and b"avif" not in brands:
            return _heic(data)
        return _common(data, least_side)
    except (ImageError, MemoryError):
        raise
    except Image.UnidentifiedImageError as error:
        raise ImageError("not an image in a known format, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Decoders raise all kinds of errors on damaged files.
        raise ImageError(f"damaged or unsupported ({error.__cause__ or error})") from error


def from_pillow(image: Image.Image, format: str) -> Decoded:
    return _bands_of(image, format).oriented(orientation_of(image))


def orientation_of(image: Image.Image) -> int:
    """From EXIF alone, as in browsers and the served graph. `getexif` would read XMP too."""
    image.load()  # A PNG may hold it after the pixels, and a TIFF applies its own.
    try:
        (exif := Image.Exif()).load(image.info.get("exif", b""))
        return int(exif.get(EXIF_ORIENTATION, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # Broken EXIF on a good picture.
        return 1


def _bands_of(image: Image.Image, format: str) -> Decoded:
    if image.mode.startswith("I") or image.mode == "F":
        return Decoded(np.asarray(image)[..., None], format)
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        return Decoded(np.asarray(image.convert("LA" if grey else "RGBA")), format).composited()
    mode = "L" if grey else "RGB"
    return Decoded(
        np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))), format
    )


def _common(data: bytes, least_side: int | None) -> Decoded:
    with Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS) as image:
        check_size(image.height, image.width, len(image.getbands()))
        if least_side is not None:
            image.draft(None, (least_side, least_side))
        # Pillow keeps 8 of a PNG's 16 bits, and misses the transparent value of one that has 4.
        if image.format != "PNG" or data[24] == 8 or image.mode == "P":
            return from_pillow(image, str(image.format))
        import imagecodecs

        decoded = Decoded(np.atleast_3d(imagecodecs.png_decode(data)), "PNG")
        if decoded.pixels.shape[-1] in (2, 4):
            decoded = decoded.composited()
        return decoded.oriented(orientation_of(image))


def _through_gdal(data: bytes, driver: str, format: str, alpha_is_band: bool) -> Decoded:
    from .raster import Raster, opened

    # GDAL would open a mask in any of its formats, some of which name other files.
    sidecars = {
        suffix: content
        for suffix, content in sidecars_of(data).items()
        if suffix != ".msk" or content.startswith(_TIFF_MAGIC)
    }
    with opened(data, driver, sidecars) as source:
        check_size(source.height, source.width, source.count)
        return Raster(source, io.BytesIO(data), format, alpha_is_band).read()


def _tiff(data: bytes, alpha_is_band: bool) -> Decoded:
    """GDAL reads a TIFF of one picture. Stacks, inks and the like are left to tifffile."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        kinds = [getattr(each.keyframe.photometric, "name", "") for each in file.series]
        if _DNG_VERSION in file.pages.first.tags or {"CFA", "LINEAR_RAW"} & set(kinds):
            raise ImageError(_RAW)
        pictures = [each for each in file.series if not each.keyframe.is_mask]
        main = max(pictures, key=lambda each: each.keyframe.imagelength * each.keyframe.imagewidth)
        page, meaning = main.keyframe, kinds[file.series.index(main)]
        # Some writers store each band as a series of its own. Smaller ones are previews.
        parts = [each for each in pictures if each.shape == main.shape]
        orientation = int(page.tags.valueof(EXIF_ORIENTATION, 1))
        is_plain = meaning in ("RGB", "YCBCR", "MINISBLACK") and page.bitspersample >= 8
        is_first = page.offset == file.pages.first.offset and math.prod(main.shape) == page.size
        if len(parts) == 1 and is_first and (is_plain or meaning == "PALETTE"):
            return _through_gdal(data, "GTiff", "TIFF", alpha_is_band).oriented(orientation)

        height, width = page.imagelength, page.imagewidth
        check_size(height, width, len(parts) * math.prod(main.shape) // (height * width))
        if meaning not in ("MINISBLACK", "MINISWHITE", "RGB", "SEPARATED"):
            with Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
                image.seek(page.index if isinstance(page.index, int) else 0)
                return from_pillow(image, "TIFF")
        pixels = np.concatenate([_bands_last(each) for each in parts], -1)
        decoded = Decoded(_as_light(pixels, meaning, page.bitspersample), "TIFF")
        if _GDAL_NODATA in page.tags:
            decoded = decoded.without_value(float(page.tags[_GDAL_NODATA].value))
        marked = decoded.pixels.shape[-1] in (2, 4) and any(page.extrasamples[-1:])
    if marked and not alpha_is_band and looks_like_mask(decoded.pixels[..., -1]):
        return decoded.composited().oriented(orientation)
    return Decoded(decoded.pixels, "TIFF", decoded.missing, marked).oriented(orientation)


def _as_light(pixels: np.ndarray, meaning: str, bits: int) -> np.ndarray:
    """Values that grow with brightness, in 8 bits or more."""
    if pixels.dtype.kind == "c":
        raise ImageError("complex values; save the amplitude instead")
    if pixels.dtype.kind not in "bu":
        return pixels
    if bits < 8:
        pixels, bits = pixels.astype("uint8") * np.uint8(255 // (2**bits - 1)), 8
    if meaning == "SEPARATED":
        inks = Image.frombytes(
            "CMYK", pixels.shape[1::-1], (pixels[..., :4] >> bits - 8).astype("uint8").tobytes()
        )
        return np.asarray(inks.convert("RGB"))
    return (2**bits - 1) - pixels if meaning == "MINISWHITE" else pixels


def _bands_last(series: Any) -> np.ndarray:
    array, axes = series.asarray(maxworkers=1), series.axes
    # tifffile stores a [height, width, bands] array as many small pages unless told otherwise.
    if axes == "QYX" and array.shape[2] < min(array.shape[:2]):
        return np.asarray(array)
    array = np.moveaxis(array, (axes.index("Y"), axes.index("X")), (0, 1))
    return np.asarray(array.reshape(*array.shape[:2], -1))


def _heic(data: bytes) -> Decoded:
    heif = import_extra("pillow_heif", "heic", ImageError).open_heif(io.BytesIO(data))
    check_size(heif.size[1], heif.size[0], 3)
    # libheif has applied the file's turns and mirrors.
    decoded = Decoded(np.atleast_3d(np.array(heif)), "HEIC")
    return decoded.composited() if heif.has_alpha else decoded
