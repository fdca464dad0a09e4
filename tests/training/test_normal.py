"""`--normal`, on strips between black bars, laid out as MVTec's sets are."""

import numpy as np
import pytest
from helpers import assert_heat_adds_up, encode, probabilities, smooth, with_orientation
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_recnn.layers import Decision
from recnn_pipelines import UserError, evaluate, export, load_run, train
from recnn_pipelines.backend import tf
from recnn_pipelines.data.classes import read_classes
from recnn_pipelines.settings import check_settings, resolve
from recnn_pipelines.training.classifier.calibration import fit_stack, set_threshold
from recnn_pipelines.training.classifier.memory import with_unseen_flaws

BAR = 40


def strip(number, spot=None, colour=(255, 0, 0)):
    grain = np.random.default_rng(number).integers(70, 90, (64, 256, 1), "uint8")
    image = smooth(number, 64, 256, 1) // 4 + grain.repeat(3, -1)
    if spot is not None:
        image[spot[0] - 5 : spot[0] + 5, spot[1] - 5 : spot[1] + 5] = colour
    return np.pad(image, ((0, 0), (BAR, 0), (0, 0)))


def write(folder, pictures):
    folder.mkdir(parents=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number:03d}.png")


@pytest.fixture(scope="module")
def run(tmp_path_factory, pretrained):
    root = tmp_path_factory.mktemp("normal") / "strips"
    write(root / "train/good", map(strip, range(60)))
    write(root / "test/good", map(strip, range(100, 140)))
    write(root / "test/stain", [strip(200 + n, (10 + 8 * n, 20 + 40 * n)) for n in range(6)])
    write(root / "test/hole", [strip(300 + n, (50, 240 - 40 * n), 0) for n in range(6)])
    write(root / "ground_truth/stain", [np.zeros((64, 296), "uint8")] * 6)
    return train(root, out=root.parent / "run", image_size=128, specificity=0.95)


@pytest.mark.download
def test_good_parts_alone_catch_flaws_at_the_stated_false_alarms(run):
    test = run.metrics()["test"]
    assert list(test["per_class"]) == ["anomaly", "good"] and test["images"] == 52
    assert test["sensitivity"] == 1 and test["specificity"] >= 0.9
    assert "for a specificity of 95" in (run.path / "report.html").read_text()


@pytest.mark.download
@pytest.mark.parametrize("quarters", range(4))
def test_heat_finds_the_flaw_in_the_original_frame(run, quarters):
    predictor = load_run(run)
    assert predictor.reading.shape == (64, 256) and predictor.reading.trim
    image = strip(400, (20, 200))
    upright, turned = predictor.predict([image, np.rot90(image, quarters)], views=1)
    assert turned.label == "anomaly" and turned.probabilities == upright.probabilities
    heat = np.rot90(turned.heat.on_image(), -quarters)
    peak = np.unravel_index(heat.argmax(), heat.shape)
    assert np.abs(np.subtract(peak, (20, 200 + BAR))).max() <= 10 and not heat[:, :BAR].any()
    assert_heat_adds_up(predictor, np.float32([image[:, BAR:]]))


@pytest.mark.download
def test_the_served_graph_frames_a_picture_as_python_does(run):
    served = tf.saved_model.load(str(run.saved_model / "1")).signatures["serving_default"]
    files = [encode(strip(401), "PNG", exif=with_orientation(n)) for n in range(1, 9)]
    files += [encode(np.rot90(strip(402)[:, -64:], n), "PNG") for n in range(4)]
    files += [encode(np.zeros((9, 20), "uint8"), "PNG")]
    expected = probabilities(load_run(run).predict(files))
    np.testing.assert_allclose(served(tf.constant(files))["probabilities"], expected, atol=1e-4)


@pytest.mark.download
@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_exports(run, kind, tmp_path):
    """An export checks itself against Keras."""
    assert export(run, kind, tmp_path / f"model.{kind}").images_checked > 0


@pytest.mark.download
def test_an_outside_sets_other_classes_are_flaws(run, tmp_path):
    write(tmp_path / "good", map(strip, range(500, 503)))
    write(tmp_path / "dent", [strip(503, (30, 30), 255)])
    assert evaluate(run, tmp_path).metrics["test"]["per_class"]["anomaly"]["images"] == 1


@pytest.mark.parametrize(
    ("counts", "classes", "positive"),
    [
        ({"": 3}, ["good"], "anomaly"),
        ({"Good": 3}, ["Good"], "anomaly"),
        ({"good": 3, "bad": 1}, ["bad", "good"], "bad"),
        ({"good": 3, "bent": 5, "torn": 1}, ["anomaly", "good"], "anomaly"),
        ({"good": 3, "bent": 5, "torn": 5}, ["bent", "good", "torn"], None),
    ],
)
def test_flaws_keep_their_names_if_they_can_be_learnt(counts, classes, positive, tmp_path):
    for name, count in counts.items():
        write(tmp_path / "set" / name, map(strip, range(count)))
    settings = {"dataset": tmp_path / "set", "normal": "good"}
    manifest = read_classes(resolve(check_settings(settings)))
    assert (manifest.classes, manifest.positive) == (classes, positive)
    with pytest.raises(UserError):
        read_classes(resolve(check_settings(settings | {"positive": "good"})))


@pytest.mark.download
def test_one_bad_part_is_enough(tmp_path, pretrained):
    write(tmp_path / "set/good", map(strip, range(30)))
    write(tmp_path / "set/bad", [strip(30, (30, 99))])
    settings = {"normal": "good", "image_size": 64, "epochs": 1, "lean": True}
    predictor = load_run(train(tmp_path / "set", out=tmp_path / "run", **settings))
    answers = predictor.predict([strip(31), strip(32, (30, 200), (0, 255, 255))])
    assert [answer.label for answer in answers] == ["good", "bad"]


@given(st.integers(0, 99))
def test_a_few_flaws_of_one_kind_do_not_outvote_the_novelty(seed):
    random, labels = np.random.default_rng(seed), np.repeat([0, 1], [200, 3])
    parts = np.zeros((203, 2, 2))
    parts[:, 0] = random.normal(size=(203, 2)) - np.outer(labels, [8, 0])
    weights = np.where(labels, 200 / 3, 1)
    assert fit_stack(parts, labels, weights)[0][1] < fit_stack(parts, labels, weights)[0][0]
    gains, _, _ = fit_stack(*with_unseen_flaws(parts, labels, weights, 0, 3))
    assert gains[1] > gains[0]


@pytest.mark.parametrize("classes", [["a", "good"], ["a", "good", "z"]])
def test_the_threshold_gives_its_false_alarms_on_new_parts(classes):
    random, decision, alarms = np.random.default_rng(0), Decision(classes, normal="good"), []
    decision.build((None, len(classes)))
    for _ in range(150):
        seen, new = np.split(random.normal(size=(539, len(classes))).astype("f"), [39])
        set_threshold(decision, seen, np.ones(39, int), "specificity", 0.9)
        alarms.append(np.mean(np.array(decision(new)[1]) != 1))
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.012)


def test_flaws_that_were_seen_do_not_raise_the_threshold():
    good = np.random.default_rng(0).normal(size=(99, 2)).astype("f")
    thresholds = []
    for flaw in (9, 30):
        (decision := Decision(["bad", "good"], normal="good")).build((None, 2))
        logits, labels = np.vstack([good, [flaw, 0]]), np.repeat([1, 0], [99, 1])
        set_threshold(decision, logits, labels, "specificity", 0.98)
        thresholds.append(decision.threshold)
    assert thresholds[0] == thresholds[1]
