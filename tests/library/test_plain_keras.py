"""The library in a user's own Keras program, on each backend that is installed."""

import importlib.util
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import cases, finish, smooth, start

import keras_recnn as recnn
from keras_recnn import layers, upright
from keras_recnn.upright.estimator import UprightHead

LABELS = np.arange(32) % 3
IMAGES = np.random.default_rng(0).normal(size=(32, 8, 12, 1)) + 2 * LABELS[:, None, None, None] - 2


@pytest.mark.parametrize(
    ("loss", "one_hot"),
    [
        (recnn.SemanticFusionLoss(), False),
        (recnn.SemanticFusionLoss(), True),
        ("sparse_categorical_crossentropy", False),
        (keras.losses.CategoricalCrossentropy(from_logits=True), True),
    ],
)
def test_compile_fit_and_predict(loss, one_hot, tmp_path):
    keras.utils.set_random_seed(0)
    backbone = keras.Sequential([keras.Input((8, 12, 1)), keras.layers.Conv2D(4, 2, 2)])
    model, targets = recnn.add_recnn_head(backbone, 3), np.eye(3)[LABELS] if one_hot else LABELS
    model.compile(keras.optimizers.Adam(0.03), loss, metrics=["accuracy"])
    model.fit(IMAGES, targets, batch_size=8, epochs=15, verbose=0)
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    assert again.evaluate(IMAGES, targets, verbose=0)[1] == 1
    probabilities = again.predict(IMAGES, verbose=0)
    assert np.array_equal(probabilities.argmax(1), LABELS)
    called = keras.ops.convert_to_numpy(keras.ops.softmax(model(IMAGES)[:, 0]))
    np.testing.assert_allclose(probabilities, called, atol=1e-3)


@pytest.mark.parametrize("gain", [1 / 255, 257])
def test_the_pose_holds_on_any_scale(gain):
    image, pose = smooth(0)[None].astype("float32"), recnn.CanonicalPose("disc")
    posed = [keras.ops.convert_to_numpy(pose(image * g))[0, 12:36, 12:36] / g for g in (1, gain)]
    assert np.abs(posed[0] - posed[1]).mean() < 1 < np.abs(posed[0] - image[0, 12:36, 12:36]).mean()


@pytest.mark.filterwarnings("ignore:Model doesn't support `jit_compile")
def test_the_layers_run_where_keras_compiles_with_xla():
    tokens = keras.Sequential([keras.Input((42, 42, 3)), layers.PatchTokens(6, 14, disc=True)])
    straighten = recnn.Straighten(upright.UprightEstimator(tokens, UprightHead(3, name="head")))
    images = smooth(0, 60, 60)[None].astype("float32")
    for layer in (straighten, recnn.CanonicalPose("disc")):
        model = keras.Sequential([keras.Input((60, 60, 3)), layer])
        model.compile(jit_compile=keras.backend.backend() != "torch")
        expected = keras.ops.convert_to_numpy(model(images))
        np.testing.assert_allclose(model.predict(images, verbose=0), expected, atol=0.1)


@pytest.mark.parametrize("name", cases(["resnet18", "dinov2_small", "vitaev2_small"], ["resnet18"]))
def test_no_weight_has_a_dot_in_its_path_as_pytorch_allows_none(name):
    assert not [w.path for w in recnn.build_backbone(name, 56, None).weights if "." in w.path]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_backends(backend):
    if keras.backend.backend() != "tensorflow" or not importlib.util.find_spec(backend):
        pytest.skip(f"{backend} is not installed, or this is the run on it")
    here = Path(__file__)
    # JAX compiles each operation, so the whole contract takes it ten minutes.
    chosen = "loss0 or (saving and (Pooling or Pose0 or RECNNModel or EvidenceHead0))"
    command = sys.executable, "-m", "pytest", "-q", "-x", "-k", chosen
    done = finish(start(*command, here, here.with_name("test_layers.py"), KERAS_BACKEND=backend))
    assert done.returncode == 0, done.stdout[-3000:]
