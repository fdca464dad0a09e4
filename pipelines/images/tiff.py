"""Straightens a TIFF of any depth, and keeps its tags.

tifffile reads every depth but cannot write an EXIF directory, and Pillow the reverse. So Pillow
lays out the tags, and the pixels follow as deflated strips.
"""

import io
import itertools
import zlib

import numpy as np
import tifffile
from PIL import ExifTags, Image

from ..errors import ImageError
from . import exif
from .pixels import oriented
from .transforms import swaps_sides, undo

_TAG = ExifTags.Base
# Tags about the old pixels: their tiles, prediction, JPEG tables, previews and Photoshop's layers.
_STALE = (266, 317, 322, 323, 324, 325, 330, 347, 513, 514, 529, 530, 531, 532, 37724)
_ROWS = 64


def straightened(data: bytes, angle_degrees: float, whole: bool) -> bytes:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if sum(not each.aspage().is_reduced for each in file.pages) > 1:
            raise ImageError("a TIFF of several pages cannot be straightened")
        if page.is_geotiff or 33922 in page.tags:
            raise ImageError("turning a GeoTIFF would break its coordinates")
        if page.bitspersample not in (1, 8, 16, 32, 64):
            raise ImageError(f"a TIFF of {page.bitspersample} bits cannot be written")
        pixels = np.atleast_3d(
            np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray()
        )
        meaning, one_bit, order = page.photometric, page.bitspersample == 1, file.byteorder
    if meaning == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG:
        meaning = tifffile.PHOTOMETRIC.RGB  # As it was decoded.
    (tags := Image.Exif()).load_from_fp(io.BytesIO(data))
    pixels = oriented(pixels.view("uint8") if one_bit else pixels, tags.get(_TAG.Orientation, 1))
    if swaps_sides(tags.get(_TAG.Orientation, 1), angle_degrees):
        sides = _TAG.XResolution, _TAG.YResolution  # As of a fax, whose pixels are not square.
        tags.update({a: tags[b] for a, b in (sides, sides[::-1]) if b in tags})
    pixels = undo(pixels, angle_degrees, whole, one_bit or meaning == tifffile.PHOTOMETRIC.PALETTE)
    height, width, _ = pixels.shape
    stored = np.packbits(pixels, 1) if one_bit else pixels.astype(pixels.dtype.newbyteorder(order))
    strips = [
        zlib.compress(stored[row : row + _ROWS].tobytes(), 3) for row in range(0, height, _ROWS)
    ]
    lengths = [len(strip) for strip in strips]

    for tag in set(_STALE) & set(tags):
        del tags[tag]
    if _TAG.XMLPacket in tags and isinstance(tags[_TAG.XMLPacket], bytes):
        tags[_TAG.XMLPacket] = exif.in_xmp(tags[_TAG.XMLPacket], 1)
    if _TAG.ImageDescription in tags and page.is_shaped:  # tifffile's own note of the old shape.
        del tags[_TAG.ImageDescription]
    tags.update(
        {
            _TAG.ImageWidth: width,
            _TAG.ImageLength: height,
            _TAG.Orientation: 1,
            _TAG.PhotometricInterpretation: int(meaning),
            _TAG.PlanarConfiguration: 1,
            _TAG.Compression: int(tifffile.COMPRESSION.ADOBE_DEFLATE),
            _TAG.RowsPerStrip: _ROWS,
            # From the end of the tags, which Pillow adds.
            _TAG.StripOffsets: tuple(itertools.accumulate(lengths[:-1], initial=0)),
            _TAG.StripByteCounts: tuple(lengths),
        }
    )
    tags.bigtiff = False
    return tags.tobytes().removeprefix(exif.HEADER) + b"".join(strips)
