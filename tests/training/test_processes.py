"""Whole processes: the demo, kills, a full disk, replicas and workers."""

import json
import os
import re
import signal
import socket
import sys
import time
from collections import Counter

import numpy as np
import psutil
import pytest
from helpers import (
    TINY,
    cases,
    damage,
    finish,
    flags,
    recnn,
    start,
    start_recnn,
    weights_of,
    write_shapes,
)

from recnn_pipelines import UserError, storage, train
from recnn_pipelines.training.fit import State

pytestmark = pytest.mark.slow

# The paper's recipe has all that can differ between replicas: dropout, L2 and batch normalisation.
# The others have the shared features.
RECIPES = {
    "paper": TINY
    | {"recipe": "paper", "augment": "turns", "batch_size": 24, "learning_rate": 0.05},
    "fast": {
        "recipe": "fast",
        "image_size": 64,
        "epochs": 2,
        "batch_size": 8,
        "learning_rate": 1e-3,
    },
    "auto": {"image_size": 64, "cached_views": 6, "epochs": 2, "batch_size": 64},
}
# Sums in another order differ by rounding. Plain SGD keeps that small, where Adam would not.
SHARED = {"optimizer": "sgd", "precision": "float32", "lean": True, "ignore_orientation": True}
TWO_DEVICES = """
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
"""
DIE_IN_EPOCH_2 = """
from recnn_pipelines.training.classifier.task import ClassifierTask
real, calls = ClassifierTask.figures_of, iter([False, True])
ClassifierTask.figures_of = lambda *given: os._exit(9) if next(calls) else real(*given)
"""
SAY_WHO_COMPUTES = """
from recnn_pipelines.training.feature_cache import Features
store = Features.store
Features.store = lambda *given: print(f"chunk on {tf.add(1, 1).device}") or store(*given)
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("uneven"), {"ring": 60, "bar": 12})


@pytest.fixture(scope="module", params=cases(RECIPES, ["paper", "auto"]))
def settings(request, images, pretrained):
    return RECIPES[request.param] | SHARED | {"dataset": images}


@pytest.fixture(scope="module")
def unbroken(settings, tmp_path_factory):
    """A run on one device, and how far its last epoch moved the weights."""
    with pytest.MonkeyPatch.context() as patch:
        real, states = State.save, []
        patch.setattr(
            State, "save", lambda state, to: (states.append(state.current), real(state, to))
        )
        run = train(out=tmp_path_factory.mktemp("unbroken"), **settings)
    return run, max(np.abs(a - b).max() for a, b in zip(*states, strict=True) if np.ndim(a) > 1)


def start_script(prelude, settings, out, **environment):
    arguments = ["train", "--out", str(out), "--resume", *flags(settings)]
    script = (
        f"import os, sys\nfrom recnn_pipelines.backend import tf\n{prelude}\n"
        f"from recnn_pipelines.cli import main\nsys.exit(main({arguments!r}))"
    )
    return start(sys.executable, "-c", script, **environment)


def wait_for(file, process):
    while not file.exists():
        assert process.poll() is None, finish(process).stderr
        time.sleep(0.005)


def assert_close(folder, unbroken):
    """The weights agree to a thousandth of what one epoch moves them, and the figures to 1e-4."""
    run, moved = unbroken
    expected = weights_of(run)
    last_bits = 4 * np.spacing(np.abs(expected))  # Of a gain in the hundreds, they are more.
    assert (np.abs(weights_of(folder) - expected) < 1e-3 * moved + last_bits).all()
    for ours, theirs in zip(
        storage.read_json(folder / "metrics.json")["history"], run.metrics()["history"], strict=True
    ):
        assert ours == pytest.approx(theirs, 1e-4, 1e-6)


def test_the_demo_reaches_95_percent_calmly(tmp_path):
    done = recnn("train", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert storage.read_json(tmp_path / "runs/demo/metrics.json")["test"]["accuracy"] >= 0.95
    starts = ("Data:", "Device:", "Recipe:", "The paper's", "Note:", "Epoch", "Training")
    assert all(line.startswith(starts) for line in done.stderr.splitlines() if line.strip())
    assert "predict runs/demo" in done.stdout


def test_resume_after_sigterm_and_sigkill_ends_where_an_unbroken_run_does(settings, tmp_path):
    settings = settings | {
        "optimizer": "adam",
        "learning_rate": 1e-3,
        "precision": "auto",
        "epochs": 6,
    }
    unbroken, run = train(out=tmp_path / "unbroken", **settings), tmp_path / "run"
    process = start_recnn("train", "--out", run, *flags(settings))
    wait_for(run / "checkpoint" / "state.npz", process)
    assert not psutil.Process(process.pid).net_connections()
    process.send_signal(signal.SIGTERM)
    stopped = finish(process)
    assert stopped.returncode == 1 and "--resume" in stopped.stderr
    assert "Traceback" not in stopped.stderr

    with pytest.raises(UserError, match="unfinished run"):
        train(out=run, **settings)
    with pytest.raises(UserError, match="--epochs 6, not 7"):
        train(out=run, resume=True, epochs=7)
    for file in sorted(run.glob("checkpoint/features/*/*.tfrecord"))[::3]:
        damage(file)
    process = start_recnn("train", "--out", run, "--resume")
    wait_for(run / "model.keras", process)
    process.kill()
    finish(process)
    resumed = train(out=run, resume=True)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(unbroken))
    assert resumed.metrics() == unbroken.metrics()


def test_resume_after_a_full_disk_on_a_device_with_other_batches(
    settings, unbroken, tmp_path, monkeypatch
):
    real, saves = np.savez, []

    def filling_up(file, *arrays, **named):
        real(file, *arrays, **named)
        if arrays and saves:
            os.truncate(file, 100)
            raise OSError(28, "No space left on device")
        saves.extend(arrays[:1])

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "savez", filling_up)
        train(out=tmp_path / "run", **settings)
    assert len(State.load(tmp_path / "run" / "checkpoint").history) == 1
    monkeypatch.setattr("recnn_pipelines.training.classifier.views.batch_size", lambda *_: 5)
    resumed = train(out=tmp_path / "run", resume=True)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(unbroken[0]))


def chunks_by_device(done):
    return list(Counter(re.findall(r"chunk on \S+:\d", done.stdout)).values())


def test_two_replicas_match_one(settings, unbroken, tmp_path):
    done = finish(start_script(TWO_DEVICES + SAY_WHO_COMPUTES, settings, tmp_path / "run"))
    assert done.returncode == 0 and "2 replicas" in done.stderr, done.stderr
    assert len(chunks_by_device(done)) == 2 * (settings.get("recipe") != "paper")
    assert_close(tmp_path / "run", unbroken)


def test_two_workers_match_one_through_a_kill_and_a_resume(settings, unbroken, tmp_path):
    def run_workers(*preludes):
        with socket.socket() as first, socket.socket() as second:
            for each in (first, second):
                each.bind(("127.0.0.1", 0))
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
        tasks = ({"cluster": cluster, "task": {"type": "worker", "index": n}} for n in (0, 1))
        workers = [
            start_script(
                SAY_WHO_COMPUTES + prelude, settings, tmp_path / "run", TF_CONFIG=json.dumps(task)
            )
            for prelude, task in zip(preludes, tasks, strict=True)
        ]
        return list(map(finish, workers))

    chief, other = run_workers("", DIE_IN_EPOCH_2)
    assert (chief.returncode, other.returncode) == (1, 9) and "Traceback" not in chief.stderr, (
        chief.stderr
    )
    for done in run_workers("", ""):
        assert done.returncode == 0, done.stderr
        assert len(chunks_by_device(done)) == (settings.get("recipe") != "paper")
    assert_close(tmp_path / "run", unbroken)
