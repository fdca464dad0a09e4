"""What the exports do to a picture of any size: the resize in ONNX, and the heat's way back."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from helpers import cases, encode, smooth, with_orientation

from keras_recnn.layers import CanonicalPose
from recnn_pipelines.data.preprocess import ImageSpec
from recnn_pipelines.exports.converters import as_onnx
from recnn_pipelines.exports.graph_decode import prepare_encoded
from recnn_pipelines.exports.graph_heat import SIDE, heat_on_picture
from recnn_pipelines.exports.servable import Servable

READINGS = {
    "plain": ImageSpec(24),
    "disc": ImageSpec(24, "disc", nodata=7),
    "strips": ImageSpec(64, aspect=4, trim=True),
    "deep": ImageSpec(16, bands=(4, 1), channels=2, deep=True, levels=(10, 12_000)),
}


@pytest.mark.parametrize("name", cases(READINGS, ["plain", "strips"]))
def test_onnx_prepares_as_training_does(name):
    reading = READINGS[name]
    model = Servable(reading, lambda images, placements: {"placements": placements}, {})
    session = onnxruntime.InferenceSession(as_onnx(model, resizes=True).SerializeToString())
    for seed, shape in enumerate([(37, 52), (5, 3), (40, 40), (900, 700), reading.shape]):
        image = smooth(seed, *shape, 4 if reading.deep else 3).astype("f")
        image[: shape[0] // 5], image[-1, -1] = 0, np.nan
        for batch in (image[None], np.stack([np.rot90(image), np.rot90(image, 3)])):
            expected = [reading.prepare(reading.open(each)) for each in batch]
            (got,) = session.run(["prepared"], {"images": batch})
            np.testing.assert_allclose(got, expected, 1e-6)
    for wrong in (image[..., :2], image * 300, image * np.nan):
        with pytest.raises(Exception, match=r"The_model_needs|The_image_is_refused"):
            session.run(None, {"images": wrong[None]})


@pytest.mark.parametrize("name", ["plain", "disc", "strips"])
def test_heat_lands_where_the_picture_is_shown(name):
    """The heat here is each view's brightness, so it must peak on the bright spot."""
    reading, pose = READINGS[name], CanonicalPose(READINGS[name].field)
    pose.build((None, *reading.shape, 3))
    prepare = tf.function(lambda data: prepare_encoded(data, reading), autograph=False)
    stored = np.pad(np.full((150, 60, 3), 40, "uint8"), ((9, 0), (0, 20), (0, 0)))
    stored[60:66, 18:24] = 255
    for orientation in range(1, 9):
        data = encode(stored, "PNG", exif=with_orientation(orientation))
        image, placement = prepare(tf.constant(data))
        views, warps = pose.views(image[None], 4)
        heat = heat_on_picture(views[None, ..., 0], warps[None], placement[None], name == "disc")[0]
        shown = reading.open(data).pixels[..., 0]
        spot = (np.argwhere(shown == 255).mean(0) + 0.5) / shown.shape
        peak = (np.argwhere(heat > 0.9 * np.max(heat)).mean(0) + 0.5) / SIDE
        np.testing.assert_allclose(peak, spot, atol=0.03)
