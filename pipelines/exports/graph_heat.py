"""`Heat.on_image` in TensorFlow's operations, on a grid that covers the whole picture."""

from typing import Any

import numpy as np

from ..backend import tf

from keras_recnn import geometry

SIDE = 64


def heat_on_picture(heat: Any, warps: Any, placements: Any, disc: bool) -> Any:
    """[batch, SIDE, SIDE], with a last axis of classes if `heat` has one.

    Args:
        heat, warps: as `Classifier.analyse` gives them.
        placements: each image's, as in `Prepared`.
    """
    _, views, rows, columns, *classes = heat.shape
    grid = np.stack([*np.divide(geometry.offsets(SIDE, SIDE), SIDE), np.ones(SIDE**2)])
    places = tf.reshape(tf.reshape(placements, (-1, 3)) @ grid.astype("f"), (-1, 1, 2, SIDE**2))
    reach = tf.norm(places[:, 0], axis=1) if disc else tf.reduce_max(tf.abs(places[:, 0]), 1)

    def weights(axis: int, cells: int) -> Any:
        """Bilinear, [batch · views, places, cells]. A warp's transpose leads into its view."""
        along = tf.reduce_sum(warps[:, :, :, axis : axis + 1] * places, 2)
        at = tf.clip_by_value(cells * (along + 0.5) - 0.5, 0, cells - 1)
        return tf.nn.relu(
            1 - tf.abs(tf.reshape(at, (-1, SIDE**2, 1)) - np.arange(cells, dtype="f"))
        )

    depth = classes[0] if classes else 1
    lines = weights(1, rows) @ tf.reshape(heat, (-1, rows, columns * depth))
    lines = tf.reshape(lines, (-1, SIDE**2, columns, depth)) * weights(0, columns)[..., None]
    total = tf.reduce_sum(tf.reshape(tf.reduce_sum(lines, 2), (-1, views, SIDE**2, depth)), 1)
    return tf.reshape(
        total * tf.cast(reach <= 0.5, tf.float32)[..., None], (-1, SIDE, SIDE, *classes)
    )
