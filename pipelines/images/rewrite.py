"""A photo's file with an angle undone: the same format, depth, colour profile and metadata."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from ..errors import ImageError, import_extra
from . import exif, jpeg, tiff
from .decode import orientation_of
from .pixels import oriented
from .transforms import swaps_sides, undo

# PNG chunks that say nothing of how the pixels are laid out.
_PNG_METADATA = b"cHRM cICP cLLI gAMA iCCP mDCV sRGB pHYs tIME eXIf tEXt zTXt iTXt".split()
_QUALITY = 95


def straightened(data: bytes, name: str, format: str, angle_degrees: float, whole: bool) -> bytes:
    """`format` is as `decode` gives it. The angle is of the photo as its EXIF shows it."""
    try:
        if format in ("JPEG", "MPO"):
            return jpeg.straightened(data, angle_degrees, whole)
        if format == "TIFF" and name.lower().endswith((".tif", ".tiff")):  # Not a slide scan's.
            return tiff.straightened(data, angle_degrees, whole)
        if format == "HEIC":
            return _heic(data, angle_degrees, whole)
        if format in ("PNG", "WEBP", "BMP", "GIF", "PPM"):
            return _through_pillow(data, angle_degrees, whole)
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # Encoders raise all kinds of errors on unusual files.
        raise ImageError(f"it cannot be written again ({error})") from error
    raise ImageError("this kind of file cannot be written")


def _through_pillow(data: bytes, angle_degrees: float, whole: bool) -> bytes:
    with Image.open(io.BytesIO(data)) as image:
        if getattr(image, "is_animated", False):
            raise ImageError("an animation cannot be straightened")
        orientation, encoded = orientation_of(image), io.BytesIO()
        swapped = swaps_sides(orientation, angle_degrees)
        if image.format == "PNG" and data[24] == 16:
            import imagecodecs  # Pillow keeps only 8 bits of a 16-bit colour PNG.

            deep = oriented(np.atleast_3d(imagecodecs.png_decode(data)), orientation)
            return _with_png_metadata(
                imagecodecs.png_encode(undo(deep, angle_degrees, whole), level=3), data, swapped
            )
        if (
            image.format == "PPM"
            and int(data.split(None, 4)[3] if image.mode == "RGB" else 0) > 255
        ):
            raise ImageError("a 16-bit colour PPM cannot be written")
        mode = "L" if image.mode == "1" else image.mode
        pixels = oriented(np.atleast_3d(np.asarray(image.convert(mode))), orientation)
        indexed = image.mode in ("1", "P") or "transparency" in image.info
        pixels = undo(pixels, angle_degrees, whole, indexed)
        picture = Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes()).convert(image.mode)
        if image.mode == "P":
            picture.putpalette(image.getpalette() or [])
        kept = ("transparency", "icc_profile", "dpi", "comment")
        options: dict[str, Any] = {key: image.info[key] for key in kept if key in image.info}
        if "dpi" in options and swapped:
            options["dpi"] = options["dpi"][::-1]
        if image.format == "PNG":
            bits = {"bits": data[24]} if image.mode == "P" else {}
            picture.save(encoded, "PNG", compress_level=3, **options, **bits)
            return _with_png_metadata(encoded.getvalue(), data, swapped)
        if image.format == "WEBP":
            lossless = b"VP8L" in data and b"VP8 " not in data[: data.index(b"VP8L")]
            options |= {"lossless": lossless, "exact": True, "quality": _QUALITY}
            options |= _upright_metadata(image.info, picture.size)
        picture.save(encoded, image.format, **options)
        return encoded.getvalue()


def _upright_metadata(info: dict[Any, Any], size: tuple[int, int]) -> dict[str, bytes]:
    found = {}
    if block := info.get("exif"):
        found["exif"] = exif.HEADER + exif.changed(block.removeprefix(exif.HEADER), 1, size)
    if xmp := info.get("xmp"):
        found["xmp"] = exif.in_xmp(xmp, 1)
    return found


def _chunks(png: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, kind = 8, b""
    while at + 12 <= len(png) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", png, at)
        yield kind, png[at + 8 : at + 8 + length]
        at += 12 + length


def _with_png_metadata(new: bytes | bytearray, old: bytes, swapped: bool) -> bytes:
    header, *rest = (chunk for chunk in _chunks(bytes(new)) if chunk[0] not in _PNG_METADATA)
    size, metadata = struct.unpack_from(">II", header[1]), []
    for kind, content in _chunks(old):
        if kind == b"eXIf":
            metadata.append((kind, exif.changed(content.removeprefix(exif.HEADER), 1, size)))
        elif kind == b"pHYs" and swapped:
            metadata.append((kind, content[4:8] + content[:4] + content[8:]))
        elif kind in _PNG_METADATA:
            metadata.append((kind, exif.in_xmp(content, 1) if kind == b"iTXt" else content))
    return old[:8] + b"".join(
        struct.pack(">I", len(content))
        + kind
        + content
        + struct.pack(">I", zlib.crc32(kind + content))
        for kind, content in (header, *metadata, *rest)
    )


def _heic(data: bytes, angle_degrees: float, whole: bool) -> bytes:
    heif = import_extra("pillow_heif", "heic", ImageError)
    file = heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    if len(file) > 1:
        raise ImageError("a HEIC of several pictures cannot be straightened")
    pixels = undo(np.atleast_3d(np.array(file)), angle_degrees, whole)  # libheif has oriented it.
    size, encoded = (pixels.shape[1], pixels.shape[0]), io.BytesIO()
    kept = {
        key: file.info[key]
        for key in ("icc_profile", "icc_profile_type", "nclx_profile")
        if file.info.get(key)
    }
    result = heif.from_bytes(file.mode, size, pixels.tobytes())
    result.info.update(kept | _upright_metadata(file.info, size))
    result.save(encoded, quality=_QUALITY)
    return encoded.getvalue()
