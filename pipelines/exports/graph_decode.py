"""Decoding in stock TensorFlow operations, for the SavedModel.

It mirrors `images.decode` for JPEG, PNG and 24-bit BMP. Other forms are refused, because TensorFlow
cannot read them or reads them wrongly without a word.
"""

from typing import Any

from ..backend import tf
from ..data.preprocess import ImageSpec
from ..images.pixels import BACKDROP
from .graph_resize import (
    OTHER_SIGNATURE,
    Picture,
    Prepared,
    prepare_picture,
    require,
    with_usual_sides,
)

MAX_DECODED_BYTES = 2**28
# A decoder gives bytes, [height, width, bytes a pixel]: RGB, RGBA, or RGBA in 16 bits.
_RGB, _RGBA, _DEEP_RGBA = 3, 4, 8


def _number(data: Any, at: Any, length: int, little_endian: Any = False) -> Any:
    """An unsigned integer from bytes. Past their end it reads zeros."""
    indices = tf.clip_by_value(
        tf.cast(at, tf.int64) + tf.range(length, dtype=tf.int64), 0, tf.size(data, tf.int64) - 1
    )
    digits = tf.cast(tf.gather(data, indices), tf.int64)
    places = [256**power for power in range(length)]
    return tf.reduce_sum(
        digits * tf.where(little_endian, tf.constant(places, tf.int64), places[::-1])
    )


def _exif_orientation(data: Any, start: Any) -> Any:
    """The orientation in the TIFF structure at `start`, or 1 if `start` is 0."""
    little = _number(data, start, 1) == ord("I")
    directory = start + _number(data, start + 4, 4, little)
    count = tf.where(start > 0, _number(data, directory, 2, little), tf.constant(0, tf.int64))
    entries = directory + 2 + 12 * tf.range(count)
    indices = tf.minimum(
        entries[:, None] + tf.range(12, dtype=tf.int64), tf.size(data, tf.int64) - 1
    )
    fields = tf.reshape(tf.cast(tf.gather(data, indices), tf.int32), (-1, 6, 2))
    shorts = tf.reduce_sum(fields * tf.where(little, [1, 256], [256, 1]), -1)
    # A value stored as a long has its low half second when the file is big-endian.
    values = tf.where((shorts[:, 1] == 4) & ~little, shorts[:, 5], shorts[:, 4])
    return tf.maximum(1, tf.reduce_max(tf.where(shorts[:, 0] == 0x0112, values, 1)))


def _find(data: Any, first: int, is_last: Any, is_wanted: Any, length: Any) -> Any:
    """Walks a file's segments. Returns where the wanted one starts, or 0."""
    end = tf.size(data, tf.int64) - 1
    (at,) = tf.while_loop(
        lambda at: (at < end) & ~is_last(at) & ~is_wanted(at),
        lambda at: (at + length(at),),
        (tf.constant(first, tf.int64),),
    )
    return tf.where((at < end) & is_wanted(at), at, tf.constant(0, tf.int64))


def _within_limits(encoded: Any, height: Any, width: Any, depth: Any) -> Any:
    fits = height * width * tf.cast(depth, tf.int64) <= MAX_DECODED_BYTES
    message = f"The image would decode to more than {MAX_DECODED_BYTES:,} bytes; make it smaller"
    return require(fits, message, with_usual_sides(height, width, encoded))


def _after_prefix(data: Any, start: Any, found: Any) -> Any:
    """Where an EXIF block's TIFF structure starts, or 0 if none was `found`."""
    skipped = tf.where(_number(data, start, 4) == int.from_bytes(b"Exif"), start + 6, start)
    return tf.where(found > 0, skipped, found)


def _jpeg(encoded: Any, data: Any) -> tuple[Any, Any, Any]:
    def is_exif(at: Any) -> Any:
        return (_number(data, at, 2) == 0xFFE1) & (_number(data, at + 4, 4) == 0x45786966)

    def length(at: Any) -> Any:  # Padding of any bytes may come before a marker.
        marker = _number(data, at, 2)
        is_padding = (marker <= 0xFF00) | (marker == 0xFFFF)
        return tf.where(is_padding, tf.constant(1, tf.int64), 2 + _number(data, at + 2, 2))

    exif = _find(data, 2, lambda at: _number(data, at, 2) == 0xFFDA, is_exif, length)
    shape = tf.io.extract_jpeg_shape(encoded, tf.int64)
    encoded = _within_limits(encoded, shape[0], shape[1], _RGB)
    pixels = tf.io.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE")
    return pixels, _after_prefix(data, exif + 4, exif), tf.constant(False)


def _png(encoded: Any, data: Any) -> tuple[Any, Any, Any]:
    def is_chunk(name: bytes) -> Any:
        return lambda at: _number(data, at + 4, 4) == int.from_bytes(name)

    def length(at: Any) -> Any:
        return 12 + _number(data, at, 4)

    def sixteen_bits() -> Any:
        pixels = tf.io.decode_png(encoded, 4, tf.uint16)
        return tf.reshape(tf.bitcast(pixels, tf.uint8), (*tf.unstack(tf.shape(pixels)[:2]), -1))

    exif = _find(data, 8, is_chunk(b"IEND"), is_chunk(b"eXIf"), length)
    deep = _number(data, 24, 1) == 16
    sides = _number(data, 20, 4), _number(data, 16, 4)
    encoded = _within_limits(encoded, *sides, tf.where(deep, _DEEP_RGBA, _RGBA))
    keyed = _find(data, 8, is_chunk(b"IDAT"), is_chunk(b"tRNS"), length) > 0
    pixels = tf.cond(deep, sixteen_bits, lambda: tf.io.decode_png(encoded, 4))
    return pixels, _after_prefix(data, exif + 8, exif), keyed | (_number(data, 25, 1) >= 4)


def _bmp(encoded: Any, data: Any) -> tuple[Any, Any, Any]:
    plain = (_number(data, 0, 2) == 0x424D) & (_number(data, 28, 6, True) == 24)
    encoded = require(plain, f"Only JPEG, PNG and 24-bit BMP are decoded{OTHER_SIGNATURE}", encoded)
    width, signed = _number(data, 18, 4, True), _number(data, 22, 4, True)
    height = tf.minimum(signed, 2**32 - signed)  # It is negative if the top row comes first.
    # TensorFlow takes no bytes after the pixels, which some writers add.
    end = _number(data, 10, 4, True) + height * ((3 * width + 3) // 4 * 4)
    encoded = tf.strings.substr(_within_limits(encoded, height, width, _RGB), 0 * end, end)
    return tf.io.decode_bmp(encoded, 3), tf.constant(0, tf.int64), tf.constant(False)


def _values(stored: Any, deep: Any, has_alpha: Any) -> Any:
    def sixteen_bits() -> Any:
        pairs = tf.reshape(stored, (*tf.unstack(tf.shape(stored)[:2]), -1, 2))
        pixels = tf.cast(tf.bitcast(pairs, tf.uint16), tf.float32)
        return tf.where(pixels[..., 3:] > 0, pixels[..., :3], float("nan"))

    def blended() -> Any:
        pixels = tf.cast(stored, tf.int32)
        colour, alpha = pixels[..., :3], pixels[..., 3:]
        return tf.cast((colour * alpha + BACKDROP * (255 - alpha) + 127) // 255, tf.float32)

    def eight_bits() -> Any:
        # Below 8 bits, TensorFlow fills a missing alpha with less than opaque.
        return tf.cond(has_alpha, blended, lambda: tf.cast(stored[..., :3], tf.float32))

    return tf.cond(deep, sixteen_bits, eight_bits)


def prepare_encoded(encoded: Any, spec: ImageSpec) -> Prepared:
    """One image file's bytes to the model's input."""
    data = tf.concat([tf.io.decode_raw(encoded, tf.uint8), [0]], 0)
    kind = tf.where(
        _number(data, 0, 2) == 0xFFD8, 0, tf.where(_number(data, 0, 4) == 0x89504E47, 1, 2)
    )
    stored, exif, has_alpha = tf.switch_case(
        kind, [lambda decoder=decoder: decoder(encoded, data) for decoder in (_jpeg, _png, _bmp)]
    )
    deep = tf.shape(stored)[-1] == _DEEP_RGBA
    if spec.deep:
        stored = require(
            deep, f"The model needs images of more than 8 bits{OTHER_SIGNATURE}", stored
        )
    picture = Picture(stored, _RGB, lambda part: _values(part, deep, has_alpha), deep)
    # The resize commutes with every orientation, so the small image is the one to turn.
    (image, placement), orientation = prepare_picture(picture, spec), _exif_orientation(data, exif)

    def is_any(*orientations: int) -> Any:
        return tf.reduce_any(orientation == tf.constant(orientations))

    swaps, down, across = is_any(5, 6, 7, 8), is_any(3, 4, 7, 8), is_any(2, 3, 6, 7)
    signs = tf.where(tf.stack([across, down]), -1.0, 1.0)[:, None]
    turn = signs * tf.where(swaps, tf.eye(2)[::-1], tf.eye(2))  # From stored to shown.
    placement = tf.concat([placement[:, :2] @ tf.transpose(turn), placement[:, 2:]], 1)
    if spec.aspect > 1:  # It lies flat already, and the pose undoes a half turn.
        flips = is_any(2, 4, 5, 7)
        mirrored = placement * [[1], [-1]]
        return Prepared(tf.where(flips, image[::-1], image), tf.where(flips, mirrored, placement))
    image = tf.where(swaps, tf.transpose(image, (1, 0, 2)), image)
    image = tf.where(down, image[::-1], image)
    return Prepared(tf.where(across, image[:, ::-1], image), turn @ placement)
