"""Changes a photo's orientation in its EXIF and XMP, and leaves every other byte where it is.

Maker notes hold offsets into the block, so writing it anew, as libraries do, would break them.
"""

import re
import struct

import numpy as np

from .pixels import oriented

HEADER = b"Exif\0\0"
_EMPTY = b"II*\0\x08\0\0\0" + bytes(6)
_ORIENTATION, _EXIF_DIRECTORY, _DIMENSIONS = 0x0112, 0x8769, (0xA002, 0xA003)
_SHORT, _LONG = 3, 4
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:\s*=\s*["']|>))\d""")


def after_turn(orientation: int, quarters: int) -> int:
    """The orientation that shows a picture turned so much further, counter-clockwise."""
    probe = np.arange(6).reshape(2, 3)
    wanted = np.rot90(oriented(probe, orientation), quarters)
    return next(each for each in range(1, 9) if np.array_equal(oriented(probe, each), wanted))


def in_xmp(xmp: bytes, orientation: int) -> bytes:
    return _XMP_ORIENTATION.sub(rb"\g<1>%d" % orientation, xmp)


def changed(block: bytes, orientation: int, size: tuple[int, int] | None = None) -> bytes:
    """An EXIF block, without its `HEADER`, with this orientation. An unreadable one is replaced.

    `size`, as width and height, says that the pixels have changed: the dimensions are then
    corrected, and the thumbnail is unlinked.
    """
    try:
        return _changed(bytearray(block), orientation, size)
    except (struct.error, KeyError):
        return _changed(bytearray(_EMPTY), orientation, size)


def _changed(block: bytearray, orientation: int, size: tuple[int, int] | None) -> bytes:
    order = {b"II": "<", b"MM": ">"}[bytes(block[:2])]

    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from(order + kind, block, at)[0])

    def entries(directory: int) -> list[tuple[int, int]]:
        places = range(directory + 2, directory + 2 + 12 * number("H", directory), 12)
        return [(number("H", at), at) for at in places]

    first = number("I", 4)
    tags = entries(first)
    link = first + 2 + 12 * len(tags)
    if size is not None:
        struct.pack_into(order + "I", block, link, 0)
        pointer = dict(tags).get(_EXIF_DIRECTORY)
        inner = {} if pointer is None else dict(entries(number("I", pointer + 8)))
        for tag, value in zip(_DIMENSIONS, size, strict=True):
            if tag in inner:
                struct.pack_into(order + "HHII", block, inner[tag], tag, _LONG, 1, value)
    entry = struct.pack(order + "HHIHH", _ORIENTATION, _SHORT, 1, orientation, 0)
    if places := [at for tag, at in tags if tag == _ORIENTATION]:
        for at in places:
            block[at : at + 12] = entry
    elif size is None:  # A longer copy of the directory goes to the end, so that nothing moves.
        rows = sorted(
            [(_ORIENTATION, entry), *((tag, bytes(block[at : at + 12])) for tag, at in tags)]
        )
        directory = b"".join(row for _, row in rows) + struct.pack(order + "I", number("I", link))
        block += bytes(len(block) % 2)
        struct.pack_into(order + "I", block, 4, len(block))
        block += struct.pack(order + "H", len(rows)) + directory
    return bytes(block)
