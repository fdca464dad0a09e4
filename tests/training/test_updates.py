"""Runs that build on others: `--from`, and `--folds` with its final model."""

import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import TINY, damage, shape, weights_of, write_shapes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from recnn_pipelines import UserError, evaluate, load_run, storage, train
from recnn_pipelines.data import cache
from recnn_pipelines.data.manifest import Sample
from recnn_pipelines.data.split import DUPLICATE, assign_splits
from recnn_pipelines.settings import check_settings, own_settings, resolve


@given(st.integers(0, 999))
def test_no_image_changes_its_split_and_no_group_is_parted(seed):
    random = np.random.default_rng(seed)
    old = [Sample(f"{n}", "ab"[n // 2 % 2], f"p{n // 2}") for n in range(60)]
    before = assign_splits(old, np.arange(60), 0.2, 0.15, seed)
    new = [Sample(f"{n}", "abc"[n % 3], f"p{random.integers(90)}") for n in range(60, 150)]
    after = assign_splits(old + new, np.arange(150), 0.2, 0.15, seed, kept=before + [""] * 90)
    assert after[:60] == before and DUPLICATE not in after
    pairs = {(sample.group, split) for sample, split in zip(old + new, after, strict=True)}
    assert len(pairs) == len(dict(pairs))
    assert 15 <= after.count("test") <= 50


def test_a_new_image_that_ties_the_test_to_training_is_left_out():
    samples = [Sample(f"{n}", "ab"[n % 2], f"p{n}") for n in range(8)]
    kept = [split for split in ("train", "train", "validation", "test") for _ in "ab"]
    copies = np.array([*range(8), 7])
    tying = Sample("new", "b", "p1")
    assert assign_splits([*samples, tying], copies, 0.2, 0.2, 0, kept=[*kept, ""])[-1] == DUPLICATE
    samples[0] = samples[0]._replace(split="test")
    with pytest.raises(UserError, match="learnt from it"):
        assign_splits(samples, copies[:8], 0.2, 0.2, 0, kept=kept)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"image_size": 192, "mirror": True},
        {"backbone": "small_cnn", "epochs": 2},
        {"recipe": "paper", "backbone": "resnet18", "pose": "canonical"},
        {"backbone": "resnet18", "pose": "none", "views": 1, "sensitivity": 0.9},
    ],
)
def test_a_runs_own_settings_give_its_configuration(given, shapes):
    config = resolve(check_settings({"dataset": shapes, **given}))
    assert resolve(own_settings(config)) == config
    assert own_settings(config).keys() - given.keys() <= {"dataset", "recipe", "weights"}


@pytest.fixture(scope="module")
def grown(run, shapes, tmp_path_factory):
    """The run's images, moved, with some more, a new class, a wrong label and a resized one."""
    root = shutil.copytree(shapes, tmp_path_factory.mktemp("grown") / "shapes")
    write_shapes(root, {"ring": 5, "nothing": 15}, first_seed=300)
    name = run.rows("train")[0]["path"].rpartition("/")[2]
    next(root.glob(f"*/{name}")).rename(root / "ring" / name)
    tested = next(root.glob(f"*/{run.rows('test')[0]['path'].rpartition('/')[2]}"))
    Image.open(tested).resize((90, 90)).save(tested)
    return root, root / "ring" / name


@pytest.mark.download
def test_an_update_keeps_the_test_takes_the_features_and_doubts_a_label(
    run, grown, tmp_path, capsys
):
    updated = train(grown[0], from_run=run, out=tmp_path / "run", lean=True)
    assert "The features of 80 of" in (said := capsys.readouterr().err)
    assert "20 new images, 1 changed label, 1 new class." in said

    def splits(of):
        return {row["path"].rpartition("/")[2]: row["split"] for row in of.rows()}

    assert splits(run).items() <= splits(updated).items()
    assert updated.config().model.image_size == 96
    metrics = updated.metrics()
    assert metrics["test"]["per_class"]["nothing"]["images"] == 3
    earlier = metrics["earlier"]
    assert (earlier["images"], earlier["accuracy"]) == (20, run.metrics()["test"]["accuracy"])
    assert earlier["interval"][0] < earlier["difference"] < earlier["interval"][1]
    first = storage.read_csv(updated.suspects_file)[0]
    assert (first["path"], first["suggestion"]) == (str(grown[1]), run.rows("train")[0]["label"])


@pytest.mark.download
@pytest.mark.exhaustive
def test_features_from_the_cache_are_those_that_would_be_computed(run, shapes, tmp_path):
    for entry in cache.entries("features"):
        damage(next(entry.content.glob("rows/fine-*")))
    again = train(from_run=run, out=tmp_path / "run", lean=True)
    np.testing.assert_allclose(weights_of(again), weights_of(run), atol=5e-3)


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    root, rows = (
        tmp_path_factory.mktemp("folded"),
        [("Image", "Grade", "Patient", "Site", "label 2")],
    )
    for number in range(72):
        grade = number // 2 % 3
        shape(["nothing", "bar", "ring"][grade], number).save(root / f"{number}.png")
        rows.append((number, f"grade{grade}", f"p{number // 2}", "Aab"[number // 6 % 3], "=1+1"))
    storage.write_csv(root / "study.csv", rows)
    settings = {"folds": 2, "positive": "grade1,Grade2", "ignore_orientation": True, **TINY}
    return train(root / "study.csv", out=root / "run", **settings)


def test_folds_end_in_pooled_answers_and_a_model_of_all_images(folded):
    rows, metrics = storage.read_csv(folded.predictions_file), folded.metrics()
    assert Counter(row["fold"] for row in rows) == {"1": 36, "2": 36}
    for number, fold in enumerate(folded.fold_runs(), 1):
        own = {row["path"]: row["label"] for row in storage.read_csv(fold.predictions_file)}
        assert own == {row["path"]: row["label"] for row in rows if row["fold"] == str(number)}
    assert metrics["test"]["accuracy"] == np.mean([row["label"] == row["truth"] for row in rows])
    assert {"weighted_kappa", "positive_auc", "auc"} <= metrics["test"]["intervals"].keys()
    assert (metrics["test"]["independent_units"], metrics["groups"]["images"]) == (36, 36)
    assert rows[0]["label 2"] == "=1+1" and ",=" not in folded.predictions_file.read_text()
    assert not folded.rows("test") and len(folded.rows("train", "validation")) == 72
    assert load_run(folded).predict(rows[0]["path"]).label.startswith("grade")
    assert len(list(folded.path.rglob("report.html"))) == 1


def test_folds_are_scored_by_a_column(folded):
    metrics = evaluate(folded, by="site").metrics
    assert {value: own["images"] for value, own in metrics["by"]["values"].items()} == {
        "A": 48,
        "b": 24,
    }
    assert metrics["test"] == folded.metrics()["test"]
    with pytest.raises(UserError, match="no column 'camera'"):
        evaluate(folded, by="camera")
    with pytest.raises(UserError, match="no test images to keep"):
        train(from_run=folded, out=folded.path.with_name("next"))


@pytest.mark.exhaustive
def test_each_fold_sets_its_own_threshold(folded):
    keen, strict = (
        evaluate(folded, **{name: 0.9}).metrics["test"] for name in ("sensitivity", "specificity")
    )
    assert keen["images"] == 72 and keen["sensitivity"] >= strict["sensitivity"]
    assert keen["specificity"] <= strict["specificity"]
