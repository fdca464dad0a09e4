"""What earlier releases stored still opens.

Each run in `stored` was written by the release of its format, and so were its answers. The networks
are cut short and have made-up weights, to keep them small.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import landscape, shape, write_shapes

from recnn_pipelines import UserError, load_run, load_straightener, train
from recnn_pipelines.runs.folder import FORMAT_VERSION, RunFolder
from recnn_pipelines.settings import ClassifierConfig, FitSettings, StraightenerConfig, resolve
from recnn_pipelines.settings.fields import setting
from recnn_pipelines.training.fit import State

RUNS = Path(__file__).parent / "stored"
STORED = RunFolder(RUNS / "demo_v1")


def assert_stored_answers(name, got):
    np.testing.assert_allclose(
        got, json.loads((RUNS / name / "answers.json").read_text()), 1e-3, 1e-5
    )


@pytest.mark.parametrize("name", ["fast_v1", "fast_v2"])
def test_a_classifier_with_a_spotter_gives_its_old_answers(name):
    predictor = load_run(RUNS / name)
    noise = np.random.default_rng(0).integers(0, 256, (20, 20, 3), "uint8")
    assert (
        predictor.engine.model.spotter.mix[1] > 0 and RunFolder(RUNS / name).config().model.frozen
    )
    answers = predictor.predict([noise, shape("bar", 500)])
    assert_stored_answers(
        name,
        [[*a.probabilities.values(), a.unfamiliar_score, a.heat.on_image().std()] for a in answers],
    )


@pytest.mark.parametrize("name", ["estimator_v2", "detector_v2"])
def test_a_straightener_gives_its_old_answers(name):
    straightener = load_straightener(RUNS / name)
    settings = RunFolder(RUNS / name).config(StraightenerConfig).model
    assert settings.detector == settings.svm == ("detector" in name)
    found = [straightener.estimate(landscape(99).rotate(angle)) for angle in (0, 130)]
    assert_stored_answers(name, [[each.angle, each.confidence] for each in found])


def test_a_new_setting_takes_its_default_in_an_old_run():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class LaterFit(FitSettings):
        patience: int = setting(7, "a setting of some later release")

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class LaterConfig(ClassifierConfig):
        fit: LaterFit

    fit = LaterConfig.from_flat(STORED.record()).fit
    assert (fit.patience, fit.learning_rate) == (7, 0.004)


def test_a_run_of_format_2_goes_on_from_its_checkpoint_unless_an_image_changed(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    image = write_shapes(tmp_path / "shapes", {"ring": 60, "bar": 12}) / "ring" / "000.png"
    run = shutil.copytree(RUNS / "unfinished_v2", tmp_path / "run")
    (first_epoch,) = State.load(run / "checkpoint").history
    shape("ring", 0).rotate(90).save(image)
    with pytest.raises(UserError, match="have changed"):
        train(out=run, resume=True)
    shape("ring", 0).save(image)
    first, second = train(out=run, resume=True).metrics()["history"]
    assert first == first_epoch and second["loss"] < first["loss"]


def test_a_model_of_format_1_gives_the_answer_it_gave():
    image = np.random.default_rng(0).integers(0, 256, (20, 20, 3), "uint8")
    expected = json.loads((STORED.path / "answer.json").read_text())
    assert load_run(STORED).predict(image).probabilities == pytest.approx(expected, abs=1e-5)


def test_its_settings_mean_what_they_meant():
    assert STORED.config() == ClassifierConfig.from_flat(
        resolve({"epochs": 1, "image_size": 16}).flat() | {"data_dir": "data"}
    )


def test_vgg16_keeps_the_weights_that_were_its_default(tmp_path):
    record = json.loads(STORED.config_file.read_text()) | {
        "backbone": "vgg16",
        "weights": "imagenet",
    }
    (tmp_path / "config.json").write_text(json.dumps(record))
    assert RunFolder(tmp_path).config().model.weights == "keras"


def test_an_unfinished_run_of_format_1_resumes(tmp_path):
    shutil.copy(STORED.config_file, tmp_path)
    run = train(out=tmp_path, resume=True)
    assert run.record()["format_version"] == FORMAT_VERSION
    assert run.metrics()["test"]["accuracy"] == pytest.approx(
        STORED.metrics()["test"]["accuracy"], abs=0.1
    )
