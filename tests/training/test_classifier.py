import json
import shutil

import keras
import numpy as np
import pytest
import tifffile
from helpers import TINY, probabilities, smooth, weights_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from keras_recnn import geometry
from recnn_pipelines import UserError, load_run, predict, storage, train
from recnn_pipelines.data import cache
from recnn_pipelines.errors import RunError
from recnn_pipelines.inference.operating import threshold_for
from recnn_pipelines.settings import RotationSettings
from recnn_pipelines.training.classifier.calibration import (
    fit_stack,
    fit_temperature,
)
from recnn_pipelines.training.classifier.views import apply_views, draw_views


@pytest.mark.parametrize("views", [1, 6])
def test_training_images_are_mirrored_only_on_request(views):
    for mirror, hands in ((False, {1}), (True, {-1, 1})):
        warps, _ = draw_views(RotationSettings(mirror=mirror), 0, 50, views)
        assert set(np.linalg.det(warps).round().ravel()) == hands
    assert (draw_views(RotationSettings(augment="none"), 0, 9, views)[0] == np.eye(2)).all()


@pytest.mark.download
def test_training_views_turn_as_the_model_does(predictor, monkeypatch):
    monkeypatch.setattr("recnn_pipelines.training.classifier.views._SHARPENING", 0)
    images, warps = np.float32([smooth(0, 96, 96) // 2 + 9] * 2), geometry.rotation([30, 30])
    views = np.array(apply_views(predictor.engine.model, images, warps, np.float32([0, 1])))
    inside = geometry.disc(96)[..., 0]
    np.testing.assert_allclose(
        views[:, inside], np.array(geometry.warp(images, warps))[:, inside], atol=0.01
    )
    assert views[0, 0, 0].all() and not views[1, 0, 0].any()


@pytest.mark.download
def test_turned_training_views_are_as_sharp_as_the_image(predictor):
    image = np.float32(Image.fromarray(smooth(0, 5, 5)).resize((96, 96)))
    image += 30 * np.sin(np.arange(96) * 1.2, dtype="f")[:, None]
    warps, middle = geometry.rotation([0, 30]), np.s_[:, 24:72, 24:72]
    views = np.array(
        apply_views(predictor.engine.model, np.stack([image] * 2), warps, np.zeros(2, "f"))
    )
    blurred = np.array(geometry.warp(image[None], warps[1:]))

    def ripple(images):
        return (images - gaussian_filter(images, (0, 3, 3, 0)))[middle].std()

    np.testing.assert_allclose(views[0], image, atol=1e-3)
    assert ripple(views[1:]) == pytest.approx(ripple(image[None]), 0.05)
    assert ripple(blurred) < 0.92 * ripple(image[None])


@given(st.floats(0.1, 50))
def test_temperature_is_recovered(scale):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(4000, 3))
    labels = np.argmax(logits + random.gumbel(size=logits.shape), 1)
    assert fit_temperature(scale * logits, labels, np.ones(4000))[0] == pytest.approx(scale, 0.1)


@given(st.floats(0.1, 50), st.floats(0.1, 50))
def test_a_stack_recovers_each_gain_and_drops_what_misleads(first, second):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 4000, 3))
    labels = np.argmax(a + b + (0, 0, 1) + random.gumbel(size=a.shape), 1)
    parts = np.stack([a / first, b / second, noise - np.eye(3)[labels]], -1)
    gains, bias, _ = fit_stack(parts, labels, np.ones(4000))
    assert gains == pytest.approx([first, second, 0], 0.1)
    assert bias - bias[0] == pytest.approx([0, 0, 1], abs=0.15)


def test_threshold_reaches_the_sensitivity_on_new_images():
    random = np.random.default_rng(0)
    caught = [1 - threshold_for(0.9, random.uniform(size=39), np.ones(1)) for _ in range(500)]
    assert np.mean(caught) == pytest.approx(0.9, abs=0.01)
    assert threshold_for(0.9, np.full(9, 0.99), np.full(9, 0.01)) == pytest.approx(0.5, abs=0.01)


@pytest.mark.download
def test_run_folder(run, shapes):
    names = {entry.name for entry in run.path.iterdir()}
    assert names >= {
        "config.json",
        "split.csv",
        "model.keras",
        "metrics.json",
        "report.html",
        "logs",
    }
    assert "checkpoint" not in names and (run.saved_model / "1" / "saved_model.pb").is_file()
    record, rows = json.loads(run.config_file.read_text()), storage.read_csv(run.split_file)
    assert record["format_version"] == 3 and record["versions"]["keras"] == keras.__version__
    assert list(rows[0]) == ["path", "label", "split"] and len(rows) == 100
    test = run.metrics()["test"]
    assert test["images"] == sum(row["split"] == "test" for row in rows) and test["accuracy"] >= 0.9
    model = keras.saving.load_model(run.model_file, safe_mode=True)
    assert model.class_names == ["bar", "cross", "ring"]
    assert (
        model.predict(np.asarray(Image.open(shapes / "ring/000.png"))[None], verbose=0).argmax()
        == 2
    )
    with pytest.raises(UserError, match="never overwritten"):
        train(shapes, out=run.path)


@pytest.mark.download
def test_tensorboard(run):
    def events(name):
        return EventAccumulator(str(run.logs / name)).Reload()

    curves = {"loss", "classification_loss", "rotation_loss", "accuracy"}
    assert set(events("train").Tags()["tensors"]) >= {*curves, "learning_rate"}
    assert set(events("validation").Tags()["tensors"]) >= {*curves, "attention"}
    assert "confusion_matrix" in events("test").Tags()["tensors"]
    assert events("train").Graph().node and events(".").PluginTagToContent("hparams")


@pytest.mark.download
def test_features_past_the_disk_bound_are_recomputed(run, shapes, tmp_path, capsys):
    bounded = train(shapes, out=tmp_path / "run", image_size=96, epochs=2, cache_gb=0.01, lean=True)
    assert "are recomputed" in capsys.readouterr().err
    np.testing.assert_allclose(weights_of(bounded), weights_of(run), atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"recipe": "auto"}, {"recipe": "finetune", "head": "pool"}])
def test_a_keras_application_trains_from_a_local_file(settings, shapes, tmp_path):
    keras.utils.set_random_seed(0)
    stock = keras.applications.MobileNet(include_top=False, weights=None, input_shape=(64, 64, 3))
    stock.save_weights(file := tmp_path / "mobilenet.weights.h5")
    run = train(
        shapes,
        out=tmp_path / "run",
        backbone="mobilenet",
        weights=file,
        image_size=64,
        epochs=1,
        **settings,
    )
    rows = storage.read_csv(run.path / "predictions.csv")
    expected = [[float(row[name]) for name in ("bar", "cross", "ring")] for row in rows]
    np.testing.assert_allclose(
        probabilities(load_run(run).predict([row["path"] for row in rows])), expected, atol=1e-5
    )


def test_divergence_fails_loudly(shapes, tmp_path):
    with pytest.raises(RunError, match="diverged"):
        train(shapes, out=tmp_path / "run", **TINY, learning_rate=1e30)
    assert not (tmp_path / "run" / "model.keras").exists()


def test_other_peoples_files_are_safe_and_a_mistake_leaves_nothing(shapes, tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    with pytest.raises(UserError, match="holds other files"):
        train(shapes, out=tmp_path, **TINY)
    with pytest.raises(UserError, match="did you mean 'ring'"):
        train(shapes, out=tmp_path / "run", positive="rings", **TINY)
    assert [entry.name for entry in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.download
def test_classes_that_differ_by_orientation_are_noticed(tmp_path, pretrained, capsys):
    for number in range(80):
        image = smooth(number, 64, 64) // 3
        image[8:20, 10:54] = image[8:50, 28:36] = 255  # A letter T.
        folder = tmp_path / "parts" / ("right", "upside down")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(image, 2 * (number % 2))).save(folder / f"{number}.png")
    settings = {"out": tmp_path / "run", "image_size": 64, "epochs": 1}
    with pytest.raises(UserError, match=r"differ by orientation itself.*--pose none"):
        train(tmp_path / "parts", **settings)
    accepted = settings | {"out": shutil.copytree(tmp_path / "run", tmp_path / "accepted")}
    assert "Epoch 1/1" in capsys.readouterr().err
    assert train(tmp_path / "parts", ignore_orientation=True, **accepted).finished
    assert "Epoch" not in capsys.readouterr().err
    assert train(tmp_path / "parts", pose="none", **settings).metrics()["test"]["accuracy"] == 1


@pytest.mark.download
def test_label_in_the_fifth_band_of_deep_unbalanced_tiles(tmp_path, pretrained):
    import tensorflow as tf

    random, tiles = np.random.default_rng(0), []
    for number in range(90):
        tile = 900 + smooth(number, 50, 50, 5).astype("uint16")
        if rare := number % 4 == 0:
            tile[..., 4] += random.integers(0, 120, (50, 50), "uint16")
        tile[:9, :9] = 0
        tiles.append(path := tmp_path / "tiles" / ("plain", "rough")[rare] / f"{number}.tif")
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, tile, photometric="minisblack", planarconfig="contig")
    settings = {"image_size": 64, "epochs": 1, "nodata": 0, "positive": "Rough", "sensitivity": 0.9}
    run = train(tmp_path / "tiles", out=tmp_path / "run", views=2, **settings)
    test = run.metrics()["test"]
    assert test["positive_class"] == "rough" and test["auc"] == 1 and test["specificity"] == 1

    predictor = load_run(run)
    model = predictor.engine.model
    assert min(model.scaling.low) > 850  # Not the nodata value.
    assert np.exp(np.diff(model.decision.offsets.numpy())) == pytest.approx(1 / 3, 0.15)
    answers = predictor.predict(tiles[:12])
    assert [a.label == "rough" for a in answers] == [
        a.probabilities["rough"] >= run.metrics()["threshold"] for a in answers
    ]
    predict(run, tiles[:12], tmp_path / "answers.csv")  # Through ONNX, with the missing values.
    written = [float(row["rough"]) for row in storage.read_csv(tmp_path / "answers.csv")]
    np.testing.assert_allclose(written, probabilities(answers)[:, 1], atol=1e-4)
    assert list(cache.entries("models")[0].content.glob("*.onnx"))
    served = tf.saved_model.load(str(run.saved_model / "1")).signatures
    outputs = served["serving_arrays"](
        tf.constant(np.float32([tifffile.imread(t) for t in tiles[:12]]))
    )
    np.testing.assert_allclose(outputs["probabilities"], probabilities(answers), atol=1e-4)
    assert [label.decode() for label in outputs["label"].numpy()] == [a.label for a in answers]


def test_a_batch_that_would_not_fit_is_refused_with_one_that_does(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("recnn_pipelines.training.memory.free_memory", lambda: 3_000_000)
    settings = TINY | {"out": tmp_path / "run", "lean": True, "ignore_orientation": True}
    with pytest.raises(UserError, match=r"--batch-size \d+") as refusal:
        train(shapes, **settings | {"batch_size": 512})
    assert train(shapes, **settings | {"batch_size": str(refusal.value).split()[-1][:-1]}).finished
