"""Straightens a JPEG, and carries its metadata over segment by segment."""

import io
import itertools
import struct

import numpy as np
from PIL import Image, JpegImagePlugin

from ..errors import ImageError
from . import exif
from .decode import orientation_of
from .pixels import oriented
from .transforms import undo

_JFIF, _APP1, _APP2, _ADOBE, _COMMENT, _SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xFE, 0xDA
_QUALITY = 95
Segment = tuple[int, bytes]


def straightened(data: bytes, angle_degrees: float, whole: bool) -> bytes:
    """A quarter turn changes only the orientation tag, so it loses nothing at any size.

    Rearranging the compressed blocks instead would cut off up to 15 pixels of most sizes.
    """
    segments, scan = _split(data)
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        if angle_degrees % 90 == 0:
            wanted = exif.after_turn(orientation_of(image), -round(angle_degrees / 90))
            if not any(map(_is_exif, segments)):
                jfif = len(list(itertools.takewhile(lambda each: each[0] == _JFIF, segments)))
                segments.insert(jfif, (_APP1, exif.HEADER))
            return b"\xff\xd8" + _joined(segments, wanted, None) + scan
        # Its printed density, and its subsampling, are the encoder's to write.
        options = {"subsampling": JpegImagePlugin.get_sampling(image), "quality": _QUALITY}
        options |= {"dpi": image.info["dpi"]} if "dpi" in image.info else {}
        image.load()
        pixels = oriented(np.atleast_3d(np.asarray(image)), orientation_of(image))
        pixels = undo(pixels, angle_degrees, whole)
        picture = Image.frombuffer(image.mode, pixels.shape[1::-1], pixels, "raw", image.mode, 0, 1)
    metadata = [
        (marker, content)
        for marker, content in segments
        if (_APP1 <= marker <= 0xEF or marker == _COMMENT)
        and marker != _ADOBE
        # This one points to further pictures after the first, which would no longer fit it.
        and not (marker == _APP2 and content.startswith(b"MPF\0"))
    ]
    extra = _joined(metadata, 1, picture.size)
    picture.save(encoded := io.BytesIO(), "JPEG", extra=extra, **options)
    return encoded.getvalue()


def _split(data: bytes) -> tuple[list[Segment], bytes]:
    """The segments before the first scan, and all the rest."""
    segments: list[Segment] = []
    at = 2
    while True:
        at = data.index(b"\xff", at)
        if (marker := data[at + 1]) == _SCAN:
            return segments, data[at:]
        if marker in (0, 0xFF):  # Padding.
            at += 1
            continue
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        segments.append((marker, data[at + 4 : end]))
        at = end


def _is_exif(segment: Segment) -> bool:
    return segment[0] == _APP1 and segment[1].startswith(exif.HEADER)


def _joined(segments: list[Segment], orientation: int, size: tuple[int, int] | None) -> bytes:
    parts, first_exif = [], next(filter(_is_exif, segments), None)
    for segment in segments:
        marker, content = segment
        if segment is first_exif:
            content = exif.HEADER + exif.changed(content[len(exif.HEADER) :], orientation, size)
        elif marker == _APP1:
            content = exif.in_xmp(content, orientation)
        if len(content) > 0xFFFF - 2:
            raise ImageError("its EXIF block is too full to take an orientation")
        parts.append(struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content)
    return b"".join(parts)
