"""`data.frame` and `data.resize` in stock TensorFlow operations, for the SavedModel and ONNX.

A picture is read a few rows at a time, so that it needs little more memory than its own bytes.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ..backend import tf
from ..data.frame import BLACK
from ..data.preprocess import NO_DATA, OTHER_SCALE, TWELVE_BITS, ImageSpec
from ..data.resize import filter_weights
from ..images.pixels import takes_all_bands

from keras_recnn.layers.bands import off_scale

MAX_SIDE = 16_384
OTHER_SIGNATURE = "; decode it yourself and use the signature `serving_arrays`"
_BLOCK_VALUES = 2**20
_ASSERTS = ContextVar("asserts", default=True)


class Picture(NamedTuple):
    stored: Any  # [height, width, ...], as it was decoded.
    bands: Any
    # From a part of `stored` to its float values, [rows, columns, bands], with NaN if missing.
    values: Callable[[Any], Any]
    sixteen_bits: Any = False


class Prepared(NamedTuple):
    image: Any  # The model's input.
    # [2, 3]: from (x, y, 1) in the picture to (x, y) in `image`, each from −0.5 to 0.5.
    placement: Any


def require(condition: Any, message: str, value: Any) -> Any:
    if not _ASSERTS.get():
        name = re.sub(r"\W+", "_", message.removesuffix(OTHER_SIGNATURE))
        return value + tf.gather(
            tf.zeros([1], value.dtype), tf.where(condition, [0], [1]), name=name
        )
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


@contextmanager
def without_assertions() -> Iterator[None]:
    """ONNX and LiteRT have none, but both runtimes refuse an index past the end."""
    token = _ASSERTS.set(False)
    try:
        yield
    finally:
        _ASSERTS.reset(token)


def with_usual_sides(height: Any, width: Any, value: Any) -> Any:
    fits = (tf.minimum(height, width) > 0) & (tf.maximum(height, width) <= MAX_SIDE)
    return require(fits, f"A side of the image is not from 1 to {MAX_SIDE:,} pixels", value)


def _fold(picture: Picture, box: Any, step: Callable[..., Any], *start: Any) -> Any:
    """Calls `step(values, their first row, *state)` down the box: top, bottom, left and right."""
    top, bottom, left, right = tf.unstack(box)
    rows = tf.maximum(1, _BLOCK_VALUES // ((right - left) * picture.bands))

    def body(at: Any, *state: Any) -> Any:
        values = picture.values(picture.stored[at : tf.minimum(at + rows, bottom), left:right])
        return at + rows, *step(values, at - top, *state)

    loose = [tf.TensorShape([None] * each.shape.rank) for each in (top, *start)]
    return tf.while_loop(lambda at, *_: at < bottom, body, (top, *start), tuple(loose), 1)[1:]


def _profiles(picture: Picture, box: Any, measure: Callable[[Any], Any]) -> Any:
    """The sums of a measure of each pixel: of each row, and of each column."""

    def step(values: Any, _: Any, rows: Any, columns: Any) -> Any:
        each = tf.cast(measure(values), tf.float64)
        return tf.concat([rows, tf.reduce_sum(each, 1)], 0), columns + tf.reduce_sum(each, 0)

    return _fold(picture, box, step, tf.zeros([0], tf.float64), tf.zeros([1], tf.float64))


def _without_bars(picture: Picture, box: Any) -> Any:
    """A picture that is all black stays whole."""
    black = BLACK * tf.where(picture.sixteen_bits, 257.0, 1.0)
    sums = _profiles(picture, box, lambda values: tf.reduce_any(values > black, -1))
    return tf.stack(
        [
            tf.size(lit) - tf.argmax(lit[::-1], 0, tf.int32) if end else tf.argmax(lit, 0, tf.int32)
            for lit in (tf.cast(each > 0, tf.int32) for each in sums)
            for end in (False, True)
        ]
    )


def _stands(picture: Picture, box: Any) -> Any:
    def rows_differ_more() -> Any:
        sums = _profiles(
            picture, box, lambda x: tf.reduce_sum(tf.where(tf.math.is_finite(x), x, 0), -1)
        )
        return tf.greater(*(tf.reduce_sum(tf.square(each)) for each in sums))

    height, width = box[1] - box[0], box[3] - box[2]
    return tf.cond(height == width, rows_differ_more, lambda: height > width)


def _resize(picture: Picture, box: Any, shape: Any, spec: ImageSpec) -> Any:
    """Before the rounding, with NaN for a missing value."""
    sides = tf.unstack(tf.cast(box[1::2] - box[::2], tf.int64))
    sizes = tf.unstack(tf.cast(shape, tf.int64))

    def weights(axis: int, inputs: Any) -> Any:
        span = tf.minimum(*sides) if spec.field == "disc" else sides[axis]
        own = filter_weights(
            tf.range(sizes[axis]), tf.cast(inputs, tf.int64), sizes[axis], sides[axis], span
        )
        return tf.cast(own, tf.float64)

    across = weights(1, tf.range(sides[1]))

    def step(values: Any, first: Any, sums: Any, totals: Any) -> Any:
        count = tf.shape(values)[0]
        down = weights(0, first + tf.range(count))

        def filtered(each: Any) -> Any:
            rows = tf.reshape(tf.cast(tf.transpose(each, (0, 2, 1)), tf.float64), (-1, sides[1]))
            narrow = tf.reshape(tf.matmul(rows, across, transpose_b=True), (count, -1))
            return tf.reshape(tf.matmul(down, narrow), (sizes[0], -1, sizes[1]))

        valid = tf.math.is_finite(values)
        if spec.nodata is not None:
            other = values != spec.nodata
            if takes_all_bands(spec.nodata, spec.deep):
                other = tf.reduce_any(other, -1, keepdims=True)
            valid &= other
        own = tf.cond(
            tf.reduce_all(valid),
            lambda: tf.reduce_sum(down, 1)[:, None, None] * tf.reduce_sum(across, 1),
            lambda: filtered(valid),
        )
        return sums + filtered(tf.where(valid, values, 0)), totals + own

    sums, totals = _fold(picture, box, step, *[tf.zeros((1, 1, 1), tf.float64)] * 2)
    return tf.transpose(sums / totals, (0, 2, 1))


def _placement(box: Any, height: Any, width: Any, spec: ImageSpec) -> Any:
    top, bottom, left, right, height, width = tf.unstack(
        tf.cast(tf.concat([box, [height, width]], 0), tf.float32)
    )
    across, down = right - left, bottom - top
    if spec.field == "disc":
        across = down = tf.minimum(across, down)
    rows = [
        [width / across, 0, (width - left - right) / 2 / across],
        [0, height / down, (height - top - bottom) / 2 / down],
    ]
    return tf.stack([tf.stack(row) for row in rows])


def prepare_picture(picture: Picture, spec: ImageSpec) -> Prepared:
    stored, bands, values, sixteen_bits = picture
    if spec.bands is not None:
        stored = require(
            bands >= max(spec.bands), f"The model needs band {max(spec.bands)}", stored
        )
        chosen, bands = [band - 1 for band in spec.bands], len(spec.bands)
        picture = picture._replace(values=lambda part: tf.gather(values(part), chosen, axis=-1))
    fits = (bands == spec.channels) | ((bands == 1) & (spec.channels == 3))
    stored = require(fits, f"The model needs {spec.channels} bands{OTHER_SIGNATURE}", stored)
    height, width = tf.unstack(tf.shape(stored)[:2])
    box = with_usual_sides(height, width, tf.stack([0, height, 0, width]))
    picture = picture._replace(stored=stored)
    if spec.trim:
        box = _without_bars(picture, box)
    placement = _placement(box, height, width, spec)
    if spec.aspect == 1:
        resized = _resize(picture, box, spec.shape, spec)
    else:  # The resize commutes with a turn, so the small image is the one to lay flat.
        stands = _stands(picture, box)
        small = _resize(picture, box, tf.where(stands, spec.shape[::-1], spec.shape), spec)
        resized = tf.cond(stands, lambda: tf.transpose(small, (1, 0, 2))[::-1], lambda: small)
        placement = tf.where(stands, tf.stack([placement[1], -placement[0]]), placement)

    present = ~tf.math.is_nan(resized)
    resized = require(tf.reduce_any(present), f"The image is refused: {NO_DATA}", resized)
    if spec.deep:
        resized = on_scale(tf.cast(resized, tf.float32), spec)
    else:
        peak = tf.reduce_max(tf.where(present, resized, tf.constant(0, tf.float64)))
        clear = tf.where(sixteen_bits, peak > TWELVE_BITS, peak <= 255)
        resized = require(clear, "The model takes values from 0 to 255", resized)
        wide = tf.round(tf.cast(resized, tf.float32) / 257)
        resized = tf.where(sixteen_bits, wide, tf.cast(tf.round(resized), tf.float32))
    return Prepared(tf.broadcast_to(resized, (*spec.shape, spec.channels)), placement)


def on_scale(pixels: Any, spec: ImageSpec, batched: bool = False) -> Any:
    if spec.deep and not spec.levels:
        return pixels
    hint = "" if spec.deep else ", which ran from 0 to 255"
    fits = ~tf.reduce_any(off_scale(pixels if batched else pixels[None], spec.levels))
    return require(fits, f"The image is refused: {OTHER_SCALE}{hint}", pixels)


def prepare_array(pixels: Any, spec: ImageSpec) -> Prepared:
    """[height, width, bands] at any size to the model's input."""
    pixels = pixels if spec.deep else on_scale(pixels, spec)
    return prepare_picture(Picture(pixels, tf.shape(pixels)[-1], tf.identity), spec)
