"""What earlier releases stored still opens. The run was written by version 0.1.0."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from recnn_pipelines import load_run, train
from recnn_pipelines.run_folder import FORMAT_VERSION, RunFolder
from recnn_pipelines.training.recipes import resolve

STORED = RunFolder(Path(__file__).parent / "data" / "run_v1")


def test_a_model_of_format_1_gives_the_answer_it_gave():
    image = np.random.default_rng(0).integers(0, 256, (20, 20, 3), "uint8")
    expected = json.loads((STORED.path / "answer.json").read_text())
    assert load_run(STORED).predict(image).probabilities == pytest.approx(expected, abs=1e-5)


def test_its_settings_mean_what_they_meant():
    assert STORED.config() == resolve({"epochs": 1, "image_size": 16, "data_dir": "data"})


def test_vgg16_keeps_the_weights_that_were_its_default(tmp_path):
    record = json.loads(STORED.config_file.read_text()) | {
        "backbone": "vgg16",
        "weights": "imagenet",
    }
    (tmp_path / "config.json").write_text(json.dumps(record))
    assert RunFolder(tmp_path).config().weights == "keras"


def test_an_unfinished_run_of_format_1_resumes(tmp_path):
    shutil.copy(STORED.config_file, tmp_path)
    run = train(out=tmp_path, resume=True)
    assert run.record()["format_version"] == FORMAT_VERSION
    assert run.metrics()["test"]["accuracy"] == pytest.approx(
        STORED.metrics()["test"]["accuracy"], abs=0.1
    )
