"""Whole processes: the demo, kills, a full disk, replicas and workers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from made import TINY, finish, flags, recnn, start_recnn, weights_of

from recnn_pipelines import UserError, storage, train
from recnn_pipelines.training import checkpoint

pytestmark = pytest.mark.slow

# The paper's recipe has all that can differ between replicas: dropout, L2 and batch normalisation.
SETTINGS = TINY | {"recipe": "paper", "augment": "turns", "epochs": 6, "learning_rate": 1e-3}


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    return train(shapes, out=tmp_path_factory.mktemp("unbroken"), **SETTINGS)


def wait_for(file, process):
    while not file.exists():
        assert process.poll() is None, finish(process).stderr
        time.sleep(0.005)


def assert_close(run, unbroken):
    # Sums in another order differ by rounding, and Adam carries that through 54 steps.
    gap, size = np.abs(weights_of(run) - weights_of(unbroken)), np.abs(weights_of(unbroken))
    assert gap.mean() < 0.1 * size.mean()
    histories = [
        storage.read_json(folder / "metrics.json")["history"] for folder in (run, unbroken.path)
    ]
    for name in ("loss", "classification_loss", "val_loss"):
        assert histories[0][0][name] == pytest.approx(histories[1][0][name], 1e-3)
    losses = [[epoch["loss"] for epoch in history] for history in histories]
    assert losses[0] == pytest.approx(losses[1], 0.03)


def test_the_demo_reaches_95_percent_calmly(tmp_path):
    done = recnn("train", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert storage.read_json(tmp_path / "runs/demo/metrics.json")["test"]["accuracy"] >= 0.95
    starts = ("Data:", "Recipe:", "The paper's", "Note:", "Epoch", "Training")
    assert all(line.startswith(starts) for line in done.stderr.splitlines() if line.strip())
    assert "predict runs/demo" in done.stdout


def test_resume_after_sigterm_and_sigkill_ends_where_an_unbroken_run_does(
    shapes, unbroken, tmp_path
):
    run, state = tmp_path / "run", tmp_path / "run" / "checkpoint" / "state.npz"
    process = start_recnn("train", "--dataset", shapes, "--out", run, *flags(SETTINGS))
    wait_for(state, process)
    assert not psutil.Process(process.pid).net_connections()
    process.send_signal(signal.SIGTERM)
    stopped = finish(process)
    assert (
        stopped.returncode == 1
        and "--resume" in stopped.stderr
        and "Traceback" not in stopped.stderr
    )

    with pytest.raises(UserError, match="unfinished run"):
        train(shapes, out=run, **SETTINGS)
    with pytest.raises(UserError, match="--epochs 6, not 7"):
        train(out=run, resume=True, epochs=7)
    process = start_recnn("train", "--out", run, "--resume")
    wait_for(run / "model.keras", process)
    process.kill()
    finish(process)
    resumed = train(out=run, resume=True)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(unbroken))
    assert resumed.metrics() == unbroken.metrics()


def test_resume_after_a_full_disk(shapes, unbroken, tmp_path, monkeypatch):
    real, saves = np.savez, []

    def filling_up(file, *arrays, **named):
        real(file, *arrays, **named)
        if arrays and len(saves) == 2:
            os.truncate(file, 100)
            raise OSError(28, "No space left on device")
        saves.extend(arrays[:1])

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "savez", filling_up)
        train(shapes, out=tmp_path / "run", **SETTINGS)
    assert len(checkpoint.State.load(tmp_path / "run" / "checkpoint").history) == 2
    resumed = train(out=tmp_path / "run", resume=True)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(unbroken))


def test_two_replicas_match_one(shapes, unbroken, tmp_path):
    script = f"""
from recnn_pipelines import runtime, train
runtime.start_tensorflow()
import tensorflow as tf
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
train({str(shapes)!r}, out={str(tmp_path / "run")!r}, **{SETTINGS!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "2 replicas" in done.stderr, done.stderr
    assert_close(tmp_path / "run", unbroken)


def test_two_workers_match_one_through_a_kill_and_a_resume(shapes, unbroken, tmp_path):
    def start_workers(*extra):
        with socket.socket() as first, socket.socket() as second:
            for each in (first, second):
                each.bind(("127.0.0.1", 0))
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
        arguments = (
            "train",
            "--dataset",
            shapes,
            "--out",
            tmp_path / "run",
            *flags(SETTINGS),
            *extra,
        )
        tasks = (
            {"cluster": cluster, "task": {"type": "worker", "index": index}} for index in (0, 1)
        )
        return [start_recnn(*arguments, TF_CONFIG=json.dumps(task)) for task in tasks]

    chief, other = start_workers()
    wait_for(tmp_path / "run" / "checkpoint" / "state.npz", chief)
    other.kill()
    finish(other)
    stopped = finish(chief)
    assert stopped.returncode == 1 and "Traceback" not in stopped.stderr, stopped.stderr
    for done in map(finish, start_workers("--resume")):
        assert done.returncode == 0, done.stderr
    assert_close(tmp_path / "run", unbroken)
