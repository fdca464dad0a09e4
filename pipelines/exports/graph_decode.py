"""Decoding and resizing in stock TensorFlow operations, for the SavedModel.

It mirrors `data.preprocess` for JPEG, PNG and 24-bit BMP. Other forms are refused, because
TensorFlow cannot read them or reads them wrongly without a word.
"""

from typing import Any

from ..backend import tf
from ..data.frame import BLACK
from ..data.preprocess import TWELVE_BITS, ImageSpec
from ..data.resize import filter_weights
from ..images.decode import BACKDROP, MAX_PIXELS

_OTHER_SIGNATURE = "; decode it yourself and use the signature `serving_arrays`"


def _require(condition: Any, message: str, value: Any) -> Any:
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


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


def _within_limit(encoded: Any, pixels: Any) -> Any:
    return _require(pixels <= MAX_PIXELS, f"The image has more than {MAX_PIXELS:,} pixels", encoded)


def _jpeg(encoded: Any, data: Any) -> tuple[Any, Any, Any]:
    def is_exif(at: Any) -> Any:
        return (_number(data, at, 2) == 0xFFE1) & (_number(data, at + 4, 4) == 0x45786966)

    def length(at: Any) -> Any:  # A marker may be padded with more 0xFF bytes.
        return tf.where(
            _number(data, at, 2) == 0xFFFF, tf.constant(1, tf.int64), 2 + _number(data, at + 2, 2)
        )

    exif = _find(data, 2, lambda at: _number(data, at, 2) == 0xFFDA, is_exif, length)
    shape = tf.io.extract_jpeg_shape(encoded, tf.int64)
    pixels = tf.io.decode_jpeg(
        _within_limit(encoded, shape[0] * shape[1]), 3, dct_method="INTEGER_ACCURATE"
    )
    return tf.cast(pixels, tf.float32), tf.where(exif > 0, exif + 10, exif), tf.constant(False)


def _png(encoded: Any, data: Any) -> tuple[Any, Any, Any]:
    def is_chunk(name: bytes) -> Any:
        return lambda at: _number(data, at + 4, 4) == int.from_bytes(name)

    def length(at: Any) -> Any:
        return 12 + _number(data, at, 4)

    exif = _find(data, 8, is_chunk(b"IEND"), is_chunk(b"eXIf"), length)
    encoded = _within_limit(encoded, _number(data, 16, 4) * _number(data, 20, 4))
    keyed = _find(data, 8, is_chunk(b"IDAT"), is_chunk(b"tRNS"), length) > 0
    has_alpha = keyed | (_number(data, 25, 1) >= 4)
    deep = _number(data, 24, 1) == 16

    def sixteen_bits() -> Any:
        pixels = tf.cast(tf.io.decode_png(encoded, 4, tf.uint16), tf.float32)
        return tf.where(pixels[..., 3:] > 0, pixels[..., :3], float("nan"))

    def eight_bits() -> Any:
        pixels = tf.cast(tf.io.decode_png(encoded, 4), tf.int32)
        # Below 8 bits, TensorFlow fills a missing alpha with less than opaque.
        alpha = tf.where(has_alpha, pixels[..., 3:], 255)
        return tf.cast(
            (pixels[..., :3] * alpha + BACKDROP * (255 - alpha) + 127) // 255, tf.float32
        )

    return tf.cond(deep, sixteen_bits, eight_bits), tf.where(exif > 0, exif + 8, exif), deep


def _bmp(encoded: Any, data: Any) -> tuple[Any, Any, Any]:
    plain = (_number(data, 0, 2) == 0x424D) & (_number(data, 28, 6, True) == 24)
    encoded = _require(
        plain, f"Only JPEG, PNG and 24-bit BMP are decoded{_OTHER_SIGNATURE}", encoded
    )
    return (
        tf.cast(tf.io.decode_bmp(encoded, 3), tf.float32),
        tf.constant(0, tf.int64),
        tf.constant(False),
    )


def _trimmed(pixels: Any, black: Any) -> Any:
    """As `data.frame` does it. A picture that is all black stays whole."""
    lit = tf.reduce_any(pixels > black, -1)
    rows, columns = (tf.cast(tf.reduce_any(lit, axis), tf.int32) for axis in (1, 0))
    top, bottom, left, right = (
        tf.size(each) - tf.argmax(each[::-1], 0, tf.int32) if end else tf.argmax(each, 0, tf.int32)
        for each in (rows, columns)
        for end in (False, True)
    )
    return pixels[top:bottom, left:right]


def _laid_flat(pixels: Any) -> Any:
    height, width = tf.unstack(tf.shape(pixels)[:2])
    levels = tf.reduce_sum(tf.where(tf.math.is_finite(pixels), pixels, 0), -1)
    rows, columns = (
        tf.reduce_sum(tf.square(tf.reduce_sum(tf.cast(levels, tf.float64), axis)))
        for axis in (1, 0)
    )
    stands = tf.where(height == width, rows > columns, height > width)
    return tf.cond(stands, lambda: tf.transpose(pixels, (1, 0, 2))[::-1], lambda: pixels)


def _resize(pixels: Any, spec: ImageSpec) -> Any:
    """`data.resize.resize` before its rounding, with NaN for a missing value."""
    height, width = tf.unstack(tf.shape(pixels, tf.int64)[:2])
    weights = []
    for size, length in zip(spec.shape, (height, width), strict=True):
        span = tf.minimum(height, width) if spec.field == "disc" else length
        own = filter_weights(tf.range(size, dtype=tf.int64), tf.range(length), size, length, span)
        weights.append(tf.cast(own, tf.float64))

    def sums(values: Any) -> Any:
        rows = tf.matmul(weights[0], tf.reshape(tf.cast(values, tf.float64), (height, -1)))
        columns = tf.reshape(
            tf.transpose(tf.reshape(rows, (spec.shape[0], width, -1)), (1, 0, 2)), (width, -1)
        )
        both = tf.reshape(tf.matmul(weights[1], columns), (*spec.shape[::-1], -1))
        return tf.transpose(both, (1, 0, 2))

    valid = tf.math.is_finite(pixels)
    if spec.nodata is not None:
        valid &= pixels != spec.nodata
    totals = tf.reduce_sum(weights[0], 1)[:, None, None] * tf.reduce_sum(weights[1], 1)[:, None]
    return tf.cond(
        tf.reduce_all(valid),
        lambda: sums(pixels) / totals,
        lambda: sums(tf.where(valid, pixels, 0)) / sums(valid),
    )


def prepare_array(pixels: Any, spec: ImageSpec, sixteen_bits: Any = False) -> Any:
    """[height, width, bands] at any size to the model's input."""
    if spec.bands is not None:
        enough = tf.shape(pixels)[-1] >= max(spec.bands)
        pixels = _require(enough, f"The model needs band {max(spec.bands)}", pixels)
        pixels = tf.gather(pixels, [band - 1 for band in spec.bands], axis=-1)
    bands = tf.shape(pixels)[-1]
    fits = (bands == spec.channels) | ((bands == 1) & (spec.channels == 3))
    message = f"The model needs {spec.channels} bands{_OTHER_SIGNATURE}"
    pixels = _require(fits, message, pixels)
    if spec.trim:
        pixels = _trimmed(pixels, BLACK * tf.where(sixteen_bits, 257.0, 1.0))
    resized = _resize(_laid_flat(pixels) if spec.aspect > 1 else pixels, spec)
    if not spec.deep:
        peak = tf.reduce_max(tf.where(tf.math.is_nan(resized), tf.constant(0, tf.float64), resized))
        clear = tf.where(sixteen_bits, peak > TWELVE_BITS, peak <= 255)
        resized = _require(clear, "The model takes values from 0 to 255", resized)
        resized = tf.round(
            tf.where(
                sixteen_bits,
                tf.cast(resized, tf.float32) / 257,
                tf.cast(tf.round(resized), tf.float32),
            )
        )
    return tf.broadcast_to(tf.cast(resized, tf.float32), (*spec.shape, spec.channels))


def prepare_encoded(encoded: Any, spec: ImageSpec) -> Any:
    """One image file's bytes to the model's input."""
    data = tf.concat([tf.io.decode_raw(encoded, tf.uint8), [0]], 0)
    kind = tf.where(
        _number(data, 0, 2) == 0xFFD8, 0, tf.where(_number(data, 0, 4) == 0x89504E47, 1, 2)
    )
    pixels, exif, deep = tf.switch_case(
        kind, [lambda decoder=decoder: decoder(encoded, data) for decoder in (_jpeg, _png, _bmp)]
    )
    if spec.deep:
        pixels = _require(
            deep, f"The model needs images of more than 8 bits{_OTHER_SIGNATURE}", pixels
        )
    # The resize commutes with every orientation, so the small image is the one to turn.
    image, orientation = prepare_array(pixels, spec, deep), _exif_orientation(data, exif)

    def is_any(*orientations: int) -> Any:
        return tf.reduce_any(orientation == tf.constant(orientations))

    if spec.aspect > 1:  # It lies flat already, and the pose undoes a half turn.
        return tf.where(is_any(2, 4, 5, 7), image[::-1], image)
    image = tf.where(is_any(5, 6, 7, 8), tf.transpose(image, (1, 0, 2)), image)
    image = tf.where(is_any(3, 4, 7, 8), image[::-1], image)
    return tf.where(is_any(2, 3, 6, 7), image[:, ::-1], image)
