import json
from pathlib import Path

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

from keras_recnn import build_backbone
from keras_recnn.backbones import WeightsError
from recnn_pipelines.config import backbone_catalogue

# Written by `benchmarks/peers/timm_peer.py reference`.
TIMM = json.loads((Path(__file__).parent / "data" / "timm_features.json").read_text())
IMAGE = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("float32")


@pytest.mark.download
@pytest.mark.parametrize("fixed_norm", [False, True])
@pytest.mark.parametrize("name", TIMM)
def test_features_equal_timms(name, fixed_norm, pretrained):
    features = np.ravel(build_backbone(name, 64, fixed_norm=fixed_norm)(IMAGE))[::37]
    assert np.linalg.norm(features - TIMM[name]) < 1e-4 * np.linalg.norm(TIMM[name])


def test_every_keras_application_has_a_name():
    listed = {entry.get("application") for entry in backbone_catalogue().values()} - {None}
    assert listed == {name for name in dir(keras.applications) if name[0].isupper()}


FAMILIES = (
    "convnext_tiny densenet121 efficientnet_b1 efficientnet_v2_b0 inception_resnet_v2 inception_v3 "
    "mobilenet mobilenet_v2 mobilenet_v3_small nasnet_mobile resnet101 resnet50_v2 vgg16 xception"
)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES.split())
def test_every_family_gives_a_grid(name):
    size = backbone_catalogue()[name].get("min_size", 64)
    maps = build_backbone(name, size, None, grid=2)(np.resize(IMAGE, (1, size, size, 3)))
    assert maps.shape[:3] == (1, 2, 2) and np.isfinite(maps).all()


@pytest.mark.parametrize(("name", "family"), [("mobilenet", "mobilenet"), ("resnet50", "resnet50")])
def test_keras_files_load_with_their_own_preprocessing(name, family, tmp_path):
    application = getattr(keras.applications, backbone_catalogue()[name]["application"])
    stock = application(include_top=False, weights=None, input_shape=(64, 64, 3))
    stock.save_weights(tmp_path / "stock.weights.h5")
    expected = stock(getattr(keras.applications, family).preprocess_input(IMAGE.copy()))
    build_backbone(name, 64, tmp_path / "stock.weights.h5").save(tmp_path / "ours.keras")
    ours = keras.saving.load_model(tmp_path / "ours.keras")(IMAGE)
    np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


def test_weights_that_cannot_be_had_are_an_error(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", offline)
    save_file({"conv1.weight": np.zeros((1, 1, 1, 1), "f")}, tmp_path / "other.safetensors")
    (tmp_path / "broken.h5").write_text("no")
    for name, source in (
        ("resnet50", "hf://nobody/nothing"),
        ("resnet50", tmp_path / "other.safetensors"),
        ("resnet50", tmp_path / "missing.h5"),
        ("mobilenet", tmp_path / "broken.h5"),
        ("mobilenet", tmp_path / "other.safetensors"),
        ("mobilenet", "imagenet"),
        ("small_cnn", "imagenet"),
    ):
        with pytest.raises(WeightsError):
            build_backbone(name, 128, source)
