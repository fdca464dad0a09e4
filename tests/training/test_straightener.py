"""Training, searching and measuring straighteners."""

import shutil

import keras
import numpy as np
import pytest
from helpers import TINY, cases, landscape, smooth
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_recnn.layers import EdgeDirections, TemplateLayer
from recnn_pipelines import (
    UserError,
    evaluate_retrieval,
    evaluate_upright,
    export,
    export_upright,
    load_run,
    load_straightener,
    train,
    train_upright,
)
from recnn_pipelines.commands.retrieve import average_precision, mean_average_precision
from recnn_pipelines.images.transforms import turned_disc, wrapped
from recnn_pipelines.inference import search


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("landscapes")
    for seed in range(80):
        landscape(seed).save(folder / f"{seed}.png")
    return folder


def trained(photos, tmp_path_factory, **settings):
    out = tmp_path_factory.mktemp("upright")
    return train_upright(photos, out=out, test_fraction=0.15, batch_size=16, **settings)


@pytest.fixture(scope="module")
def detector(photos, tmp_path_factory, pretrained):
    return trained(photos, tmp_path_factory, model="3T-CNN", image_size=48)


@pytest.fixture(scope="module")
def direct(photos, tmp_path_factory, pretrained):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_recnn.upright.estimator._BLOCKS", 1)  # Tracing nine takes minutes.
        return trained(photos, tmp_path_factory, image_size=42, epochs=3, cache_gb=0.005)


def test_the_direct_estimator_learns_without_labels(direct):
    assert direct.metrics()["test"]["median_error"] < 8
    for name in ("report.html", "plots.png", "head.safetensors", "saved_model/1/saved_model.pb"):
        assert (direct.path / name).stat().st_size
    assert (
        abs(wrapped(load_straightener(direct).estimate(landscape(99).rotate(130)).angle - 130)) < 15
    )


@pytest.mark.slow
@pytest.mark.parametrize("format", cases(["onnx", "tflite"], ["onnx"]))
def test_a_classifier_exports_with_its_own_straightener(format, direct, shapes, tmp_path):
    settings = TINY | {"epochs": 1, "pose": "upright", "straightener": direct.path, "lean": True}
    run = train(shapes, out=tmp_path / "run", **settings)
    # An export that differs from Keras raises an error.
    assert export(run, format, tmp_path / f"model.{format}").images_checked == 20


@pytest.mark.parametrize("model", cases(["3-cnn", "6t-cnn", "hog-svm"], ["hog-svm"]))
def test_every_detector_learns(model, photos, tmp_path_factory, pretrained):
    run = trained(photos, tmp_path_factory, model=model, image_size=48, epochs=4)
    assert run.metrics()["history"][-1]["val_accuracy"] > 0.8


def test_both_searches_find_the_angle(detector):
    found = {
        name: evaluate_upright(detector, search=name).metrics["test"]
        for name in ("bayes", "exhaustive")
    }
    assert max(each["median_error"] for each in found.values()) < 15
    assert (
        found["bayes"]["evaluations"]
        <= search.MOST_EVALUATIONS
        < found["exhaustive"]["evaluations"]
    )


def test_a_run_of_the_wrong_kind_is_named(detector, run, photos, tmp_path):
    with pytest.raises(UserError, match="is a straightener"):
        load_run(detector)
    with pytest.raises(UserError, match="is a classifier"):
        load_straightener(run)
    with pytest.raises(UserError, match="search"):
        export_upright(detector, out=tmp_path)
    with pytest.raises(UserError, match="upright photos"):
        train_upright(out=tmp_path / "run")


def test_photos_that_were_learnt_from_are_not_evaluated(detector, photos, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "moved")
    assert evaluate_upright(detector, moved).metrics["test"]["photos"] == len(detector.rows("test"))


@given(st.sampled_from(search.GRID.tolist()))
def test_the_bayesian_search_stops_early_and_wraps_round(truth):
    calls = []

    def score(angles):
        calls.extend(angles)
        apart = wrapped(angles - truth)
        return 1 / (
            1 + np.exp(-3 - np.cos(np.radians(apart + 180)) + 7 * np.exp(-((apart / 18) ** 2)))
        )

    found = search.bayesian(score, threshold=0.1)
    assert abs(wrapped(found.angle - truth)) <= 15 and found.evaluations == len(set(calls))
    assert search.bayesian(score, threshold=0, most=7).evaluations == 7


def test_the_template_is_one_convolution_of_the_whole_map():
    maps = np.random.default_rng(0).normal(size=(2, 4, 5, 3)).astype("float32")
    (layer := TemplateLayer()).build(maps.shape)
    layer.kernel.assign(np.random.default_rng(1).normal(size=layer.kernel.shape))
    convolved = keras.ops.conv(maps, layer.kernel, padding="valid")[:, 0, 0]
    np.testing.assert_allclose(layer(maps), convolved / np.sqrt(60), atol=1e-5)


@given(st.integers(-179, 180))
def test_edges_and_discs_turn_as_pillow_does(angle):
    photo = landscape(3, 128, 128)
    view = turned_disc(np.asarray(photo), angle, 112)
    pillows = np.asarray(photo.rotate(angle, Image.BICUBIC).resize((112, 112), Image.BOX))
    assert np.abs(view - pillows.astype(float))[28:84, 28:84].mean() < 3
    amounts = np.asarray(EdgeDirections()(view[None].astype("float32")))[0, :, 10]
    assert abs((2 * amounts.argmax() - angle + 45) % 90 - 45) <= 2


def test_average_precision_is_trapezoidal_and_leaves_the_query_out():
    assert average_precision(np.array([1, 1, 0])) == 1
    assert average_precision(np.array([0, 1, 0, 1])) == pytest.approx(
        (1 / 4 + (1 / 3 + 1 / 2) / 2) / 2
    )
    database, groups = np.array([[1, 0], [0, 1], [1, 0.1]]), np.array([0, 0, 1])
    assert mean_average_precision(database[:1], database, np.array([0]), groups) == 1 / 4


def test_retrieval(detector, tmp_path):
    for group in range(1000, 1005):
        photo = Image.blend(landscape(group), Image.fromarray(smooth(group, 96, 96)), 0.2)
        photo.save(tmp_path / f"{group}00.jpg")
        photo.crop((3, 3, 96, 96)).save(tmp_path / f"{group}01.jpg")
    done = evaluate_retrieval(detector, tmp_path, step=180)
    found = done.metrics
    assert found["queries"] == 5 and found["angles"] == [0, 180] and found["upright"] > 0.8
    assert (
        found["straightened"][1] >= found["plain"][1] and (done.folder / "retrieval.png").is_file()
    )
