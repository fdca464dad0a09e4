"""The shipped straightener: the command, the layer, the pose step and the export."""

import os
from importlib.resources import files
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import TINY, encode, probabilities, with_orientation
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image

from keras_recnn import Straighten
from recnn_pipelines import (
    UserError,
    export_upright,
    load_run,
    load_straightener,
    straighten,
    train,
)
from recnn_pipelines.cli import main
from recnn_pipelines.images.decode import decode
from recnn_pipelines.images.transforms import wrapped
from recnn_pipelines.inference.estimate import Estimate, decide, from_distribution
from recnn_pipelines.storage import read_csv

pytestmark = pytest.mark.download
PHOTO = Image.fromarray(load_sample_image("china.jpg"))


@pytest.fixture(scope="module")
def shipped(pretrained):
    return load_straightener()


@pytest.fixture
def loaded_once(shipped, monkeypatch):
    monkeypatch.setattr(
        "recnn_pipelines.inference.straightener.load_straightener", lambda *_: shipped
    )


def tilted(angle):
    return PHOTO.rotate(angle, Image.BICUBIC).crop((170, 63, 470, 363))


def contents(folder):
    return {
        file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }


def test_the_head_is_small():
    assert len(files("keras_recnn.upright").joinpath("head.safetensors").read_bytes()) < 5e6


@pytest.mark.parametrize("angle", [0, 23, -71, 148])
def test_it_finds_the_angle_of_a_real_photo(shipped, angle):
    found = shipped.estimate(tilted(angle))
    assert abs(wrapped(found.angle - angle)) < 4 and found.confidence > 0.5
    assert found.distribution.sum() == pytest.approx(1, abs=1e-4)


def test_a_quarter_turn_adds_exactly_ninety_degrees(shipped):
    noise = np.random.default_rng(0).integers(0, 256, (70, 90, 3), "uint8")
    for pixels in (np.asarray(tilted(23)), noise):
        first, *others = (shipped.estimate(np.rot90(pixels, k)) for k in range(4))
        for k, other in enumerate(others, 1):
            assert abs(wrapped(other.angle - first.angle - 90 * k)) < 1e-2
            assert other.confidence == pytest.approx(first.confidence, abs=1e-4)
    assert first.evaluations == 5 and first.confidence < 0.5


def test_a_folder(loaded_once, tmp_path, capsys):
    photos, out, table = tmp_path / "photos", tmp_path / "photos" / "fixed", tmp_path / "table.csv"
    (photos / "trip").mkdir(parents=True)
    PHOTO.save(photos / "upright.jpg")
    PHOTO.rotate(90, expand=True).save(photos / "tagged.jpg", exif=with_orientation(6))
    PHOTO.rotate(90, expand=True).save(photos / "trip" / "sideways.JPG")
    tilted(-30).save(photos / "trip" / "<img src=x>.png")
    Image.new("RGB", (80, 60), "grey").save(photos / "blank.png")
    (photos / "broken.jpg").write_bytes(b"no photo")
    os.utime(photos / "trip" / "sideways.JPG", (1e9, 1e9))
    before = contents(photos)

    assert main(["straighten", str(photos), "--out", str(out), "--csv", str(table)]) == 2
    assert "broken.jpg: not an image" in capsys.readouterr().err
    rows = {Path(row["path"]).stem: row for row in read_csv(table)}
    assert list(rows["upright"]) == ["path", "angle", "confidence", "action"]
    assert {name: row["action"] for name, row in rows.items()} == {
        **dict.fromkeys(("upright", "tagged"), "upright"),
        **{
            "sideways": "turned",
            "<img src=x>": "straightened",
            "blank": "unsure",
            "broken": "error",
        },
    }
    assert float(rows["sideways"]["angle"]) == pytest.approx(90, abs=4)
    after = contents(out)
    assert (
        after.keys() == {*before, Path("review.html")}
        and contents(photos).items() >= before.items()
    )
    assert {name.stem for name in before if after[name] != before[name]} == {
        "sideways",
        "<img src=x>",
    }
    sideways = Path("trip", "sideways.JPG")
    assert np.array_equal(
        decode(after[sideways]).pixels, np.rot90(decode(before[sideways]).pixels, -1)
    )
    assert (out / sideways).stat().st_mtime == 1e9
    assert b"&lt;img src=x&gt;" in after[Path("review.html")]

    (out / "upright.jpg").write_bytes(b"the user's own")
    (out / "blank.png").unlink()
    assert straighten(photos, out).actions == {"exists": 5, "unsure": 1}
    assert (out / "upright.jpg").read_bytes() == b"the user's own" and (
        out / "review-2.html"
    ).exists()


def test_nothing_is_overwritten(tmp_path):
    PHOTO.save(tmp_path / "a.jpg")
    (tmp_path / "link").symlink_to(tmp_path)
    for options in (
        {"out": tmp_path},
        {"out": tmp_path / "link"},
        {"csv": tmp_path / "a.jpg"},
        {"out": tmp_path / "a.jpg"},
    ):
        with pytest.raises(UserError, match=r"overwrit|is a file"):
            straighten(tmp_path / "a.jpg", **options)


def test_modes_and_the_whole_frame(loaded_once, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for angle in (12, 100):
        tilted(angle).save(photos / f"{angle}.png")

    def sizes(name, **options):
        straighten(photos, tmp_path / name, tmp_path / f"{name}.csv", **options)
        actions = [row["action"] for row in read_csv(tmp_path / f"{name}.csv")]
        return actions[::-1], Image.open(tmp_path / name / "12.png").width

    assert sizes("quarters", mode="quarters") == (["upright", "turned"], 300)
    actions, width = sizes("tilt", mode="tilt")
    assert actions == ["straightened", "unsure"] and width < 270
    assert sizes("whole", keep_whole=True)[1] > 340


@given(st.floats(-180, 180), st.floats(0, 1), st.floats(0, 1))
def test_a_decision_is_none_a_quarter_or_the_estimate(angle, confidence, upright):
    action, undone = decide(Estimate(angle, confidence, upright))
    assert (undone == 0) == (action in ("upright", "unsure"))
    assert confidence >= 0.5 or action == "unsure"
    assert not undone or abs(undone - angle) <= 5
    assert (action == "turned") == (undone != 0 and undone % 90 == 0)


@given(st.integers(0, 2**32 - 1))
def test_a_mode_keeps_to_its_angles(seed):
    distribution = np.random.default_rng(seed).dirichlet(np.full(180, 0.02))
    quarters, tilt = (
        from_distribution(distribution, 50, 1, mode, 1) for mode in ("quarters", "tilt")
    )
    assert quarters.angle % 90 == 0 and abs(tilt.angle) <= 20
    near = np.abs(wrapped(2 * np.arange(180) - quarters.angle)) <= 20
    assert quarters.confidence >= distribution[near].sum() / 1.02 and quarters.confidence >= 0.25


def test_the_layer_goes_before_any_model_and_is_saved_with_it(shipped, tmp_path):
    model = keras.Sequential([keras.Input((None, None, 3)), Straighten(shipped.model)])
    model.save(tmp_path / "model.keras")
    turned = np.asarray(PHOTO.rotate(40, Image.BICUBIC), "float32")[None]
    result = keras.saving.load_model(tmp_path / "model.keras").predict(turned, verbose=0)
    middle = np.s_[130:300, 230:400]
    before, after = (
        np.abs(each[0][middle] - np.asarray(PHOTO)[middle]).mean() for each in (turned, result)
    )
    assert after < before / 2 and not model.trainable_weights


def test_the_saved_model(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr("recnn_pipelines.commands.export.load_straightener", lambda *_: shipped)
    served = tf.saved_model.load(export_upright(out=tmp_path))
    files = [encode(tilted(angle), "JPEG") for angle in (23, -140)]
    got = served.signatures["serving_default"](tf.constant(files))
    np.testing.assert_allclose(
        got["angle"], [shipped.estimate(file).angle for file in files], atol=0.1
    )


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_upright_pose(pretrained, tmp_path):
    """The classes are the same photo as it is and mirrored, and arrive at any angle."""
    random = np.random.default_rng(0)
    for name, photo in (("plain", PHOTO), ("mirrored", PHOTO.transpose(Image.FLIP_LEFT_RIGHT))):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(8):
            left, top = random.integers((150, 50), (190, 75))
            square = photo.rotate(random.uniform(0, 360), Image.BICUBIC).crop(
                (left, top, left + 300, top + 300)
            )
            square.save(tmp_path / "photos" / name / f"{number}.jpg")
    settings = TINY | {"image_size": 96, "epochs": 1, "pose": "upright", "lean": True}
    run = train(tmp_path / "photos", out=tmp_path / "run", **settings)
    predictor, pixels = load_run(run), np.asarray(tilted(35))
    answers = predictor.predict([np.rot90(pixels, k) for k in range(4)])
    assert np.ptp(probabilities(answers), axis=0).max() < 1e-5
    warp = answers[0].heat.warps[0]
    assert np.degrees(np.arctan2(warp[1, 0], warp[0, 0])) == pytest.approx(-35, abs=6)
