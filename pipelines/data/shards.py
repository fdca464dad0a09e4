"""Decodes a list of files into one TFRecord shard. This runs in worker processes.

Each record is a serialised TensorProto, which `tf.io.parse_tensor` reads. The framing is written
here because TensorFlow's own writer would cost every worker three seconds and 500 MB to import.
"""

import os
import signal
import struct
import threading
import time
from pathlib import Path

import google_crc32c
import numpy as np
import xxhash
from tensorboard.compat.proto import tensor_pb2, types_pb2

from ..errors import ImageError
from .duplicates import THUMBNAIL_SIZE, describe
from .reading import Reading, depth_of, peak_of, read_bytes

# What is known of each file. `offset` is where its pixels start in its shard.
FACTS = np.dtype(
    [
        ("content", "u8"),
        ("shard", "i4"),
        ("offset", "i8"),
        ("stored_as", "S1"),
        ("height", "i4"),
        ("width", "i4"),
        ("bands", "i4"),
        ("depth", "S15"),
        ("format", "S5"),
        ("peak", "f4"),
        ("alpha_kept", "?"),
        ("fingerprint", "u8"),
        ("contrast", "f4"),
    ]
)


def shard_name(number: int) -> str:
    return f"images-{number:05d}.tfrecord"


def content_hash(data: bytes) -> int:
    return xxhash.xxh3_64_intdigest(data)


def leave_with_parent(parent: int) -> None:
    """Ends this worker once the process that started it is gone, as after SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report.

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _checksummed(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _record(pixels: np.ndarray) -> bytes:
    kind = types_pb2.DT_UINT8 if pixels.dtype == np.uint8 else types_pb2.DT_FLOAT
    shape = {"dim": [{"size": side} for side in pixels.shape]}
    tensor = tensor_pb2.TensorProto(dtype=kind, tensor_shape=shape, tensor_content=pixels.tobytes())
    payload = tensor.SerializeToString()
    return _checksummed(struct.pack("<Q", len(payload))) + _checksummed(payload)


def write_shard(
    folder: Path, number: int, paths: list[str], reading: Reading
) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """Returns the facts, the thumbnails, and the cause for each position that failed."""
    facts = np.zeros(len(paths), FACTS)
    thumbnails = np.zeros((len(paths), THUMBNAIL_SIZE, THUMBNAIL_SIZE), "float16")
    failures = {}
    with (folder / shard_name(number)).open("wb") as shard:
        for position, path in enumerate(paths):
            try:
                data = read_bytes(path)
                facts["content"][position] = content = content_hash(data)
                decoded = reading.open(data)
            except ImageError as error:
                failures[position] = str(error)
                continue
            pixels = reading.resized(decoded)
            shard.write(_record(pixels))
            fingerprint, contrast, thumbnails[position] = describe(pixels)
            facts[position] = (
                content,
                number,
                shard.tell()
                - 4
                - pixels.nbytes,  # The pixels end the payload, before its checksum.
                pixels.dtype.char,
                *decoded.pixels.shape,
                depth_of(decoded.pixels),
                decoded.format,
                peak_of(pixels),
                decoded.alpha_kept,
                fingerprint,
                contrast,
            )
    return facts, thumbnails, failures
