"""TFRecord files whose records are the raw bytes of arrays, written and checked without TensorFlow.

Its own writer would cost every decoding process three seconds and 500 MB to import.
"""

import struct
from collections.abc import Iterable
from pathlib import Path

import google_crc32c
import numpy as np

_HEADER_BYTES = 12  # A length and its checksum.
FRAME_BYTES = _HEADER_BYTES + 4  # What a record adds to its content: those, and its checksum.


def _checksum(data: bytes | np.ndarray) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def write(file: Path, arrays: Iterable[np.ndarray]) -> None:
    with file.open("wb") as stream:
        for array in map(np.ascontiguousarray, arrays):
            length = struct.pack("<Q", array.nbytes)
            stream.writelines([length, _checksum(length), array.data, _checksum(array)])


def intact_offsets(file: Path) -> list[int]:
    """Where each record starts, up to the first that is damaged. A missing file has none."""
    offsets: list[int] = []
    if file.is_file():
        with file.open("rb") as stream:
            while (header := stream.read(_HEADER_BYTES))[8:] == _checksum(header[:8]):
                start = stream.tell() - _HEADER_BYTES
                if _checksum(stream.read(struct.unpack_from("<Q", header)[0])) != stream.read(4):
                    break
                offsets.append(start)
    return offsets


def read_into(file: Path, numbers: Iterable[int], arrays: Iterable[np.ndarray]) -> bool:
    """Fills each array from the record with its number, all being of one size. False if damaged."""
    with file.open("rb", buffering=0) as stream:
        for number, array in zip(numbers, arrays, strict=True):
            stream.seek(number * (array.nbytes + FRAME_BYTES) + _HEADER_BYTES)
            stream.readinto(array.data)
            if _checksum(array) != stream.read(4):
                return False
    return True
