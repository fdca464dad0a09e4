import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, shape, smooth, write_shapes
from PIL import Image
from scipy.stats import binomtest

from keras_recnn.layers import Decision
from recnn_pipelines import UserError, compare, evaluate, export, storage, train
from recnn_pipelines.evaluation import report
from recnn_pipelines.evaluation.intervals import paired_test
from recnn_pipelines.evaluation.metrics import summarise
from recnn_pipelines.images.pixels import Decoded
from recnn_pipelines.images.transforms import turned


def outputs_of(second):
    probabilities = np.stack([1 - np.array(second), second], 1)
    return {"probabilities": probabilities, "index": probabilities.argmax(1)}


def test_figures_worked_by_hand():
    labels, outputs = np.array([0, 0, 0, 0, 1, 1]), outputs_of([0.1, 0.2, 0.3, 0.6, 0.4, 0.9])
    summary = summarise(labels, outputs, ["ill", "well"], "ill", np.arange(6))
    assert (summary["accuracy"], summary["balanced_accuracy"], summary["auc"]) == pytest.approx(
        (4 / 6, 5 / 8, 7 / 8)
    )
    assert (summary["positive_class"], summary["sensitivity"], summary["specificity"]) == (
        "ill",
        0.75,
        0.5,
    )
    assert summary["confusion_matrix"] == [[3, 1], [1, 1]]
    assert all(low <= summary[name] <= high for name, (low, high) in summary["intervals"].items())
    assert "sensitivity" not in summarise(labels, outputs, ["ill", "well"], None)


def test_intervals_resample_groups_and_never_have_no_width():
    labels = np.zeros(400, int)

    def width(second, units):
        return np.ptp(
            summarise(labels, outputs_of(second), ["a", "b"], None, units)["intervals"]["accuracy"]
        )

    clustered = np.repeat(np.arange(20) % 4 == 0, 20) * 0.8 + 0.1
    assert width(clustered, np.arange(400)) == pytest.approx(
        2 * 1.96 * np.sqrt(0.75 * 0.25 / 400), 0.15
    )
    assert width(clustered, np.arange(400) // 20) > 3 * width(clustered, np.arange(400))
    assert width(np.full(400, 0.1), np.arange(400)) > 0.005


def test_the_paired_test_is_mcnemars_and_counts_a_group_once():
    differences = np.array([1] * 12 + [-1] * 2 + [0] * 86)
    assert paired_test(differences, np.arange(100))["p_value"] == binomtest(12, 14).pvalue
    assert paired_test(differences, np.arange(100) // 6)["p_value"] == pytest.approx(0.5, abs=0.03)


def test_originals_turn_like_pillow():
    image = smooth(0, 64, 64)
    for angle in (30, 120, 255):
        theirs = np.asarray(Image.fromarray(image).rotate(angle, Image.BICUBIC), int)
        black, reflect = (
            turned(Decoded(image, ""), angle, fill).pixels for fill in ("black", "reflect")
        )
        assert np.abs(black - theirs)[16:48, 16:48].max() <= 4
        assert not black[0, 0].any() and reflect[0, 0].any()


@pytest.mark.download
def test_angle_sweep(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    results = evaluate(copy, angle_images=6).metrics
    assert results["test"] == run.metrics()["test"]
    sweep = results["angles"]
    assert [row["angle"] for row in sweep["angles"]] == list(range(0, 360, 15))
    assert all(row["black"]["changed"] == 0 for row in sweep["angles"][::6])
    assert {"random_black", "random_reflect", "resave", "shift"} <= sweep["without_pose"].keys()
    assert len(storage.read_csv(copy / "angles.csv")) == 24 and (copy / "angles.png").exists()
    assert list((copy / "logs" / "angles" / "black").iterdir())


@pytest.mark.download
def test_an_outside_set_is_matched_by_name_and_loses_trained_images(run, tmp_path):
    outside = write_shapes(tmp_path / "outside", {"ring": 4, "nothing": 2}, first_seed=800)
    (outside / "ring").rename(outside / "RING")
    trained = [
        row["path"]
        for row in storage.read_csv(run.split_file)
        if (row["label"], row["split"]) == ("ring", "train")
    ]
    Image.open(trained[0]).rotate(90).save(outside / "RING" / "turned.png")
    Image.open(trained[1]).save(outside / "RING" / "resaved.jpg", quality=95)
    before = run.metrics_file.read_bytes()
    evaluation = evaluate(run, outside)
    assert (
        evaluation.metrics["test"]["per_class"]["ring"]["images"]
        == evaluation.metrics["test"]["images"]
        == 4
    )
    page = (evaluation.folder / "report.html").read_text()
    assert (
        "2 images are left out, as the run has no class nothing" in page
        and "trained or validated" in page
    )
    assert run.metrics_file.read_bytes() == before


@pytest.mark.download
def test_runs_are_compared_on_images_that_none_has_seen(run, shapes, tmp_path):
    weak = train(
        shapes, out=tmp_path / "weak", **TINY, seed=1, test_fraction=0.7, learning_rate=1e-6
    )
    tests = [
        {r["path"] for r in storage.read_csv(each.split_file) if r["split"] == "test"}
        for each in (run, weak)
    ]
    first, second = compare([run, weak])
    assert first["images"] == len(tests[0] & tests[1]) < len(tests[0])
    assert second["difference"] == pytest.approx(second["accuracy"] - first["accuracy"])
    assert second["p_value"] < 0.05 and second["interval"][1] < 0
    (tmp_path / "other" / "dog").mkdir(parents=True)
    shape("ring", 0).save(tmp_path / "other" / "dog" / "1.png")
    with pytest.raises(UserError, match="No class of other"):
        evaluate(run, tmp_path / "other")


@pytest.mark.parametrize(
    ("caught", "false_alarms", "warns"), [(0, 0, True), (3, 25, True), (18, 5, False)]
)
def test_a_model_that_only_guesses_says_so_first(caught, false_alarms, warns):
    labels = np.repeat([0, 1], [22, 228])
    guesses = np.repeat([0, 1, 0, 1], [caught, 22 - caught, false_alarms, 228 - false_alarms])
    outputs = {"probabilities": 0.1 + 0.8 * np.eye(2)[guesses], "index": guesses}
    test = summarise(labels, outputs, ["bad", "good"], "bad", np.arange(250))
    assert test["accuracy"] > 0.8 and report.summary(test).startswith("Warning") == warns


def test_the_label_follows_the_class_weights_and_the_probabilities_the_true_shares():
    (decision := Decision(["rare", "usual"], weighted=True)).build((None, 2))
    decision.offsets.assign(np.log([0.1, 0.9]))
    probabilities, index = decision(np.log(np.float32([[0.75, 0.25]])))
    assert index[0] == 0 and np.array(probabilities[0]) == pytest.approx([0.25, 0.75])


@pytest.fixture(scope="module")
def lean(tmp_path_factory):
    """A run with its own copy of the images, in a folder whose name is a pattern to TensorFlow."""
    root = tmp_path_factory.mktemp("lean")
    images = write_shapes(root / "shapes", {"ring": 20, "bar": 20})
    return images, train(images, out=root / "run [v2]", lean=True, ignore_orientation=True, **TINY)


def test_corrected_labels_are_scored_and_the_runs_own_figures_kept(lean):
    images, run = lean
    before = evaluate(run).metrics["test"]
    moved = Path(next(row["path"] for row in run.rows("test") if row["label"] == "ring"))
    moved.rename(images / "bar" / moved.name)
    after = evaluate(run)
    (images / "bar" / moved.name).rename(moved)
    assert [after.metrics["test"]["per_class"][name]["images"] for name in ("bar", "ring")] == [
        5,
        3,
    ]
    assert "corrected since training" in (after.folder / "report.html").read_text()
    assert run.metrics()["test"] == before


def test_trained_images_are_known_after_the_data_has_moved(lean, tmp_path):
    images, run = lean
    for file in images.glob("*/*.png"):
        (tmp_path / file.parent.name).mkdir(exist_ok=True)
        Image.open(file).save(tmp_path / file.parent.name / f"x{file.stem}.jpg", quality=90)
    images.rename(gone := images.with_name("gone"))
    try:
        assert evaluate(run, tmp_path).metrics["test"]["images"] == len(run.rows("test"))
    finally:
        gone.rename(images)


def test_a_run_whose_name_is_a_pattern_exports(lean):
    assert export(lean[1], "savedmodel", lean[1].path / "served*").images_checked == 8


@pytest.mark.parametrize("name", ["split.csv", "metrics.json", "fingerprints.npz", "model.keras"])
def test_a_file_that_is_cut_off_is_named(name, lean, tmp_path):
    file = shutil.copytree(lean[1].path, tmp_path / "run") / name
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(UserError, match=f"{name} is .*damaged"):
        evaluate(tmp_path / "run", lean[0])
