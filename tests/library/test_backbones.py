import json
import os
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import cases, seeded_checkpoint, shape, write_shapes
from PIL import Image
from safetensors.numpy import save_file

from keras_recnn import build_backbone, pretrained_estimator
from keras_recnn.backbones import WeightsError, checkpoints
from recnn_pipelines import export, load_run, train
from recnn_pipelines.settings import backbone_catalogue
from recnn_pipelines.storage import read_csv

# Written by benchmarks/peers/reference.py.
SOURCES = json.loads((Path(__file__).parent / "source_features.json").read_text())
IMAGE = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("float32")
CATALOGUE = backbone_catalogue()


@pytest.mark.download
@pytest.mark.parametrize(
    ("name", "fixed_norm"),
    [*((name, True) for name in SOURCES), ("resnet18", False), ("efficientnet_b0", False)],
)
def test_features_equal_the_source_frameworks(name, fixed_norm, pretrained, tmp_path):
    source, weights = SOURCES[name], "imagenet"
    if "shapes" in source:  # No checkpoint is at hand, so the authors' code ran on a made-up one.
        save_file(seeded_checkpoint(source["shapes"]), weights := tmp_path / "made.safetensors")
    size, expected = source["size"], source["features"]
    image = np.random.default_rng(0).uniform(0, 255, (1, size, size, 3)).astype("float32")
    model = build_backbone(name, size, weights, fixed_norm=fixed_norm)
    features = np.ravel(model(image))[:: source["step"]]
    assert np.linalg.norm(features - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("inception_v2", 10_270_240),
        ("vitaev2_small", 18_842_688),
        ("mobilenetv3_large_100", 2_971_952),
    ],
)
def test_parameter_counts_are_the_published_ones(name, published):
    model = build_backbone(name, 64, None)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == published
    assert CATALOGUE[name]["parameters"] == published


# The backbones of Keras Applications alone take minutes each to trace.
UNDER_CONTRACT = [
    name
    for name, entry in CATALOGUE.items()
    if os.environ.get("RECNN_ALL_BACKBONES") or "builder" in entry
]


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(UNDER_CONTRACT, ["mobilenetv3_large_100", "small_cnn"]))
def test_contract(name, pretrained, tmp_path):
    """Trains, saves, loads and exports. An export checks itself against Keras."""
    entry, images = CATALOGUE[name], write_shapes(tmp_path / "images", {"ring": 4, "bar": 4})
    size = entry.get("size", max(32, entry.get("min_size", 32)))
    settings = {"backbone": name, "image_size": size, "epochs": 1, "batch_size": 4, "pose": "none"}
    weights = "imagenet" if "hub" in entry else "none"
    run = train(
        images, out=tmp_path / "run", recipe="finetune", weights=weights, lean=True, **settings
    )
    answer = load_run(run).predict(run.rows("test")[0]["path"])
    written = read_csv(run.path / "predictions.csv")[0]
    assert answer.confidence == pytest.approx(float(written["confidence"]), abs=1e-4)
    assert export(run, "savedmodel", tmp_path / "served").images_checked == 2
    if "hub" in entry:
        fast = train(images, out=tmp_path / "fast", recipe="fast", lean=True, **settings)
        assert fast.metrics()["history"][0]["accuracy"] == 1  # Its start fits the four images.
    keras.backend.clear_session()


@pytest.mark.parametrize("name", ["p4_cnn", "steerable_cnn"])
def test_the_map_of_a_group_network_turns_with_the_image(name):
    model, image = build_backbone(name, 28, None), IMAGE[:, :28, :28]
    maps = np.asarray(model(image))
    assert maps.shape[1] == 7 and maps.std() > 0
    turned = model(np.rot90(image, 1, (1, 2)))
    np.testing.assert_allclose(turned, np.rot90(maps, 1, (1, 2)), atol=1e-4 * maps.max())


def test_a_steerable_network_is_nearly_equivariant_at_45_degrees():
    def pooled(angle):
        image = np.asarray(shape("cross", 1, 112, (50, 60)).convert("L"))
        picture = (
            Image.fromarray(image * (image > 128)).rotate(angle, Image.BICUBIC).resize((56, 56))
        )
        return np.asarray(model(np.asarray(picture, "float32")[None, ..., None] / 2 + 127.5)).mean(
            (0, 1, 2)
        )

    keras.utils.set_random_seed(0)
    model = build_backbone("steerable_cnn", 56, None, bands=1)
    assert np.linalg.norm(pooled(45) - pooled(0)) < 0.1 * np.linalg.norm(pooled(0))


def test_every_keras_application_has_a_name():
    listed = {entry.get("application") for entry in backbone_catalogue().values()} - {None}
    assert listed == {name for name in dir(keras.applications) if name[0].isupper()}


FAMILIES = (
    "convnext_tiny densenet121 efficientnet_b1 efficientnet_v2_b0 inception_resnet_v2 inception_v3 "
    "mobilenet mobilenet_v2 mobilenet_v3_small nasnet_mobile resnet101 resnet50_v2 vgg16 xception"
)


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(FAMILIES.split(), ["mobilenet_v2", "vgg16", "xception"]))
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


@pytest.mark.download
def test_a_deeper_networks_checkpoint_does_not_pass_for_its_first_layers(pretrained, tmp_path):
    tensors = checkpoints.read("hf://timm/resnet18.a1_in1k")
    save_file(tensors, tmp_path / "own.safetensors")
    assert build_backbone("resnet18", 64, tmp_path / "own.safetensors", grid=2).output_shape[1] == 2
    more = {n.replace("4.1.", "4.2."): each for n, each in tensors.items() if "layer4.1." in n}
    save_file(tensors | more, tmp_path / "deeper.safetensors")
    with pytest.raises(WeightsError, match="left over"):
        build_backbone("resnet18", 64, tmp_path / "deeper.safetensors", grid=2)


def test_pinned_weights_are_known_by_their_content(tmp_path, monkeypatch):
    save_file({"x": np.zeros(1, "f")}, other := tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: str(other))
    for load in (lambda: build_backbone("resnet18"), lambda: pretrained_estimator(str(other))):
        with pytest.raises(WeightsError, match=r"is not the model\.safetensors of"):
            load()


def test_a_local_efficientnet_file_gets_the_scale_of_a_downloaded_one(tmp_path):
    how = {"include_top": False, "input_shape": (64, 64, 3)}
    stock = keras.applications.EfficientNetB0(weights=None, **how)
    norm = next(each for each in stock.layers if isinstance(each, keras.layers.Normalization))
    norm.set_weights(
        [np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225]), np.array(0)]
    )
    stock.save_weights(file := tmp_path / "notop.weights.h5")
    network = build_backbone("efficientnet_b0", 64, file).get_layer("network")
    first = keras.Model(network.input, network.get_layer("stem_conv_pad").input)
    expected = (IMAGE / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(first(IMAGE), expected, atol=1e-4)
