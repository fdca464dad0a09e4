"""The cache and batches."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import rasterio
import tensorflow as tf
from helpers import damage, encode, smooth
from PIL import Image

from recnn_pipelines import UserError, inspect
from recnn_pipelines.data import cache, shards
from recnn_pipelines.data.batches import images_of, training_batches
from recnn_pipelines.data.dataset import open_dataset
from recnn_pipelines.data.manifest import Manifest, Sample
from recnn_pipelines.data.preprocess import ImageSpec
from recnn_pipelines.data.records import Records
from recnn_pipelines.data.resize import resize
from recnn_pipelines.data.sources import read_source
from recnn_pipelines.settings import DataSettings


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECNN_CACHE_DIR", str(tmp_path / ".cache"))


def write(folder, images, format="PNG"):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number:03d}.{format.lower()}" for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(image if isinstance(image, bytes) else encode(image, format))
    return list(map(str, paths))


def dataset_of(paths, size=48):
    return open_dataset(
        Manifest("test", [Sample(path, "a") for path in paths]), ImageSpec(size), True
    )


def read_all(dataset):
    return images_of(dataset)(np.arange(len(dataset.samples)))


@pytest.fixture
def decoded(monkeypatch):
    """The files that are decoded from now on."""
    real, paths = shards.write_shard, []
    monkeypatch.setattr(
        shards, "write_shard", lambda *given: paths.extend(given[2]) or real(*given)
    )
    return paths


def test_shards_are_real_tfrecords_built_by_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_FILES", 2)
    images = [smooth(seed) for seed in range(5)]
    dataset, expected = dataset_of(write(tmp_path, images), 16), [resize(x, 16) for x in images]
    records = tf.data.TFRecordDataset(dataset.records.files).as_numpy_iterator()
    assert len(dataset.records.files) == 3 and list(records) == [x.tobytes() for x in expected]
    np.testing.assert_array_equal(images_of(dataset)([4, 0, 3]), np.take(expected, [4, 0, 3], 0))


def test_the_graph_prepares_mixed_kinds_as_prediction_does(tmp_path):
    kinds = [smooth(0), smooth(1)[..., 0], smooth(2)[..., 0].astype("uint16") * 257, smooth(3)]
    dataset = dataset_of(paths := write(tmp_path, kinds))
    spec = dataset.records.spec
    np.testing.assert_array_equal(read_all(dataset), [spec.prepare(spec.open(p)) for p in paths])


def test_only_new_and_changed_images_are_decoded(tmp_path, decoded):
    paths = write(tmp_path, images := [smooth(seed) for seed in range(6)], "BMP")
    dataset_of(paths[:5], 16)
    Path(paths[0]).rename(moved := tmp_path / "moved.bmp")
    stat = Path(paths[1]).stat()
    Path(paths[1]).write_bytes(encode(smooth(9), "BMP"))
    os.utime(paths[1], ns=(stat.st_atime_ns, stat.st_mtime_ns))  # Its size and date are as before.
    dataset = dataset_of([str(moved), *paths[1:]], 16)
    assert decoded == [*paths[:5], paths[1], paths[5]]
    np.testing.assert_array_equal(
        read_all(dataset), [resize(x, 16) for x in [images[0], smooth(9), *images[2:]]]
    )
    assert sum(file.stat().st_size for file in cache.cache_root().rglob("*.tfrecord")) == 7 * (
        16 * 16 * 3 + 16
    )
    dataset_of(paths[2:], 24)
    assert len(decoded) == 11


@pytest.mark.parametrize("harm", [damage, Path.unlink, lambda file: os.truncate(file, 784)])
@pytest.mark.parametrize("pattern", ["*.tfrecord", "index.npz"])
def test_a_damaged_entry_is_rebuilt(pattern, harm, tmp_path, decoded):
    paths = write(tmp_path, [smooth(seed) for seed in range(4)])
    before = read_all(dataset_of(paths, 16))
    gc.collect()
    for file in cache.cache_root().rglob(pattern):
        harm(file)
    for _ in range(2):
        np.testing.assert_array_equal(read_all(dataset_of(paths, 16)), before)
    assert decoded == paths * 2


def test_damage_during_a_run_is_an_error_and_never_other_pixels(tmp_path):
    dataset = dataset_of(write(tmp_path, [smooth(0)]))
    damage(Path(dataset.records.files[0]))
    with pytest.raises(tf.errors.DataLossError):
        read_all(dataset)


def test_generated_images_are_put_back():
    first = Path(read_source(DataSettings()).samples[0].path)
    before = first.read_bytes()
    damage(first)
    assert Path(read_source(DataSettings()).samples[0].path).read_bytes() == before


def test_the_least_recently_used_go_unless_they_are_in_use(tmp_path, monkeypatch):
    def names():
        return {entry.description[0] for entry in cache.entries("records")}

    def use(name):
        return Records(sets[name], ImageSpec(128), name)

    sets = {name: write(tmp_path / name, [smooth(ord(name))]) for name in "abcde"}
    monkeypatch.setenv("RECNN_CACHE_GB", "0.00017")  # Room for three images.
    held = use("a")
    for name in "bcbd":
        use(name)
    assert names() == set("abd")
    del held
    use("e")
    assert names() == set("bde") and cache.trim(-1) > 0 and not cache.entries()


def test_an_interrupted_build_leaves_nothing_and_two_runs_build_once(
    tmp_path, monkeypatch, decoded
):
    paths = write(tmp_path, [smooth(0)])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shards, "json", Mock(**{"dumps.side_effect": KeyboardInterrupt}))
        dataset_of(paths)
    assert decoded == paths and not list(cache.cache_root().rglob("*.tfrecord"))
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: read_all(dataset_of(paths)), range(2)))
    assert decoded == paths * 2 and np.array_equal(*both)


def test_all_unusable_files_are_listed_at_once(tmp_path):
    deep = smooth(0)[..., 0].astype("uint16")
    dataset = dataset_of(write(tmp_path, [smooth(0), b"", smooth(1)[..., 0], b"<html>", deep]))
    assert len(dataset.samples) == 2 and read_all(dataset).shape == (2, 48, 48, 3)
    with pytest.raises(
        UserError, match=r"(?s)001.png: the file is empty.*003.png: not an.*004.png: it is 16-bit"
    ):
        dataset.require_usable(skip=False)


def test_a_mask_beside_a_file_is_part_of_it(tmp_path):
    paths = write(tmp_path, [smooth(0)], "TIFF")
    assert np.isfinite(read_all(dataset_of(paths))).all()
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(paths[0], "r+") as file:
        file.write_mask(np.tile(np.arange(48) < 12, (48, 1)))
    assert np.isnan(read_all(dataset_of(paths))).mean() == 0.75


def test_deep_images_on_another_scale_than_most_are_problems(tmp_path):
    deep = [smooth(seed)[..., 0].astype("uint16") * 16 for seed in range(4)]
    dataset = dataset_of(write(tmp_path, [*deep, deep[0] / np.float32(4095)], "TIFF"))
    assert len(dataset.samples) == 4 and "another scale" in dataset.problems[0][1]
    assert not dataset.records.spec.takes(deep[0] * 16) and dataset.records.spec.takes(deep[0] // 4)


def test_a_saturated_infrared_band_is_still_a_band(tmp_path):
    images = [smooth(seed, bands=4) for seed in range(4)]
    images[0][..., 3] = 255
    dataset = dataset_of(write(tmp_path, images, "TIFF"))
    assert not dataset.problems and (read_all(dataset).numpy()[0, ..., 3] == 255).all()


def test_batches_depend_on_neither_workers_nor_a_restart():
    def take(count, first_epoch=0, *context):
        def load(rows, places):
            return tf.data.Dataset.from_tensors(rows + 100 * places)

        stream = training_batches(load, 10, 4, 0, first_epoch, tf.distribute.InputContext(*context))
        return np.array(list(stream.take(count)))

    whole = take(6)
    places, rows = np.divmod(whole, 100)
    assert set(rows[:3].ravel()) == set(range(10)) and not np.array_equal(rows[:3], rows[3:])
    assert places.ravel().tolist() == list(range(24))
    np.testing.assert_array_equal(take(3, 1), whole[3:])
    np.testing.assert_array_equal(np.hstack([take(6, 0, 2, worker, 2) for worker in (0, 1)]), whole)
    np.testing.assert_array_equal(take(12, 0, 1, 0, 2).reshape(6, 4), whole)


def test_inspect_reports_what_would_be_read(tmp_path):
    root = tmp_path / "set"
    root.mkdir()
    write(root / "large", [smooth(seed, 60 + seed, 60) for seed in range(30)] + [b"broken"])
    write(
        root / "small",
        [smooth(seed, 30, 30) for seed in range(30, 60)] + [np.rot90(smooth(0, 60, 60))],
    )
    found = inspect(root, tmp_path / "sheet.png", image_size=32)
    assert {name: each.total() for name, each in found.counts.items()} == {"large": 30, "small": 31}
    assert len(found.problems) == len(found.duplicates) == 1
    assert "different labels" in found.notes[1] and "size alone predicts" in found.notes[2]
    assert Image.open(found.sheet).height > 200
