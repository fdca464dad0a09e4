import io
import json
import shutil
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from helpers import damage, encode, finish, probabilities, shape, start
from PIL import Image

from recnn_pipelines import UserError, classify_scene, load_run, predict, storage
from recnn_pipelines.cli import main

pytestmark = pytest.mark.download


def test_paths_bytes_arrays_and_pil_images_agree(predictor, shapes):
    path = shapes / "ring" / "000.png"
    forms = [path, str(path), path.read_bytes(), Image.open(path), np.asarray(Image.open(path))]
    answers = predictor.predict([*forms, np.float32(forms[-1])])
    assert {answer.label for answer in answers} == {"ring"} == {predictor.predict(path).label}
    assert np.ptp(probabilities(answers), axis=0).max() < 1e-6
    assert predictor.embed(np.stack([forms[-1]] * 2)).shape == (2, *predictor.embed(path).shape)
    with pytest.raises(UserError, match=r"absent\.png: no such file"):
        predictor.predict(shapes / "absent.png")


@pytest.mark.parametrize("views", [1, 4])
def test_a_quarter_turn_changes_nothing(predictor, views):
    image = np.asarray(shape("bar", 500).resize((101, 77)))
    turned = [np.rot90(image, k) for k in range(4)]
    assert np.ptp(probabilities(predictor.predict(turned, views)), axis=0).max() <= 1e-5
    assert np.ptp(predictor.embed(turned, views), axis=0).max() <= 1e-5
    assert np.ptp(predictor.embed([image, image[::-1]], views), axis=0).max() > 0.1


@pytest.mark.parametrize("views", [1, 3])
def test_heat_lands_on_the_object_at_every_angle(predictor, views):
    picture = shape("ring", 501, centre=(70, 34))
    for angle in range(0, 360, 30):
        turned = picture.rotate(angle, Image.BICUBIC, fillcolor=(30, 30, 30)).resize((120, 96))
        answer = predictor.predict(turned, views)
        heat = answer.heat.on_image()
        planted = np.argwhere(np.asarray(turned).min(-1) > 200).mean(0)
        assert answer.label == "ring" and heat.shape == (96, 120)
        # The map has 3×3 cells here, so within one cell.
        assert (
            np.abs((np.unravel_index(heat.argmax(), heat.shape) - planted) / heat.shape).max()
            < 1 / 3
        )


def test_missing_values_in_an_8_bit_image_give_an_answer(predictor):
    pixels = np.maximum(shape("ring", 502), 1)
    pixels[:12] = 0
    tifffile.imwrite(file := io.BytesIO(), pixels, extratags=[(42113, "s", 0, "0")])
    answer = predictor.predict(file.getvalue())
    assert answer.label == "ring" and answer.confidence > 0.5


def test_a_stray_picture_is_unfamiliar(predictor):
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), "uint8")
    assert predictor.predict(noise).unfamiliar
    assert (
        sum(a.unfamiliar for a in predictor.predict([shape("bar", 600 + n) for n in range(20)]))
        <= 3
    )


def test_a_bad_file_gets_its_row_and_the_rest_go_on(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in {
        "=cmd().png": encode(shape("ring", 1), "PNG"),
        "b.jpg": b"no",
        "c.png": encode(shape("bar", 2), "PNG"),
    }.items():
        (tmp_path / name).write_bytes(data)
    arguments = ["=cmd().png", "b.jpg", "c.png", "--csv", "out.csv", "--heatmaps", "heat"]
    assert main(["predict", str(run.path), *arguments]) == 2
    lines = (tmp_path / "out.csv").read_text().splitlines()
    rows = storage.read_csv(tmp_path / "out.csv")
    assert lines[0].startswith("path,label,confidence,bar,cross,ring,") and lines[1].startswith(
        "'=cmd()"
    )
    assert [(row["label"], bool(row["error"])) for row in rows] == [
        ("ring", False),
        ("", True),
        ("bar", False),
    ]
    assert Image.open(tmp_path / "heat" / "c.png.heat.png").size == (96, 96)

    (tmp_path / "labels.csv").write_text("path,label\n")
    (edited := tmp_path / "out.csv").write_bytes(edited.read_bytes().replace(b",ring,0", b",bar,0"))
    for table in ("labels.csv", "out.csv"):
        with pytest.raises(UserError, match="does not hold predictions"):
            predict(run, "c.png", csv=table)

    for end in "ab":
        shape("bar", 2).save(f"{'é' * 124}{end}.png")
    assert predict(run, sorted(tmp_path.glob("é*")), "long.csv", "long").answered == 2
    assert len(list(tmp_path.glob("long/*.heat.png"))) == 2


def test_a_scene_becomes_a_georeferenced_map(run, tmp_path):
    kinds = [["ring", "bar", "cross"], ["cross", "ring", None]]
    tiles = [
        [
            np.maximum(shape(kind, 700), 1) if kind else np.zeros((96, 96, 3), "uint8")
            for kind in row
        ]
        for row in kinds
    ]
    pixels = np.moveaxis(np.vstack([np.hstack(row) for row in tiles]), -1, 0)
    place = {
        "crs": "EPSG:32633",
        "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6),
        "nodata": 0,
    }
    with rasterio.open(
        tmp_path / "scene.tif", "w", "GTiff", 288, 192, 3, dtype="uint8", **place
    ) as file:
        file.write(pixels)
    assert classify_scene(run, tmp_path / "scene.tif", tmp_path / "map.tif") == {
        "ring": 2,
        "cross": 2,
        "bar": 1,
    }
    with (
        rasterio.open(tmp_path / "map.tif") as result,
        rasterio.open(tmp_path / "scene.tif") as scene,
    ):
        assert (result.crs, result.bounds) == (scene.crs, scene.bounds)
        names = dict(enumerate(json.loads(result.tags()["classes"])))
        assert [[names.get(index) for index in row] for row in result.read(1)] == kinds


def test_a_map_keeps_its_scenes_mask_and_camera_model(run, tmp_path):
    def linear(term):
        return [float(n == term) for n in range(20)]

    camera = rasterio.rpc.RPC(
        0, 1, 50, 1, linear(0), linear(2), 48, 48, 9, 1, linear(0), linear(1), 96, 96
    )
    with rasterio.open(
        tmp_path / "s.tif", "w", "GTiff", 192, 96, 3, dtype="uint8", rpcs=camera
    ) as file:
        file.write(np.moveaxis(np.hstack([shape("ring", 700)] * 2), -1, 0))
        file.write_mask(np.tile(np.arange(192) < 96, (96, 1)))
    assert classify_scene(run, tmp_path / "s.tif", tmp_path / "map.tif") == {"ring": 1}
    with rasterio.open(tmp_path / "map.tif") as result:
        corners = [
            rasterio.transform.xy(r, n, n, offset="ul") for r, n in ((result.rpcs, 1), (camera, 96))
        ]
    np.testing.assert_allclose(*corners, atol=1e-3)


def test_later_predictions_need_no_tensorflow_and_a_damaged_copy_is_made_again(
    run, predictor, shapes, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("RECNN_CACHE_DIR", str(tmp_path))
    files, table = sorted(map(str, shapes.glob("*/0?0.png"))), tmp_path / "out.csv"
    predict(run, files, table)
    damage(next(tmp_path.glob("models/*/content/*.onnx")))
    predict(run, files, table)
    assert capsys.readouterr().err.count("Converting") == 2
    script = (
        f"import sys, recnn_pipelines as r; r.predict({str(run.path)!r}, {files}, {str(table)!r}); "
        "assert 'tensorflow' not in sys.modules"
    )
    assert finish(start(sys.executable, "-c", script)).returncode == 0
    written = [[float(row[name]) for name in predictor.classes] for row in storage.read_csv(table)]
    np.testing.assert_allclose(written, probabilities(predictor.predict(files)), atol=1e-4)


def test_a_table_keeps_its_columns_and_gets_answers_for_its_groups(run, shapes, tmp_path):
    names = ["000", "absent", "001", "002", "099"]
    rows = [("id", "Patient", "label"), *zip(names, "aabbb", ["=x", *"1234"], strict=True)]
    storage.write_csv(table := tmp_path / "list.csv", rows)
    assert predict(run, table, tmp_path / "out.csv", tmp_path / "heat", images=shapes).failed == 1
    written = storage.read_csv(tmp_path / "out.csv")
    assert [(row["id"], row["Patient"], row["table:label"]) for row in written] == rows[1:]
    assert [row["label"] for row in written] == ["ring", "", "ring", "ring", "bar"]
    assert [row["group_label"] for row in written] == ["", "", "ring", "ring", "ring"]


def test_a_threshold_moves_without_training(run, tmp_path):
    def threshold(path, **point):
        return load_run(path, positive="ring,cross", **point).engine.model.decision.threshold

    assert threshold(run, specificity=0.9) < threshold(run, sensitivity=0.9) < 1
    assert threshold(run, sensitivity=0.9) < threshold(run, sensitivity=0.5)
    old = shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("held_out*"))
    assert 0.5 < threshold(old, sensitivity=0.5) < 1
    with pytest.raises(UserError, match="needs --positive"):
        load_run(run, sensitivity=0.9)
