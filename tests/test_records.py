"""The cache, duplicates, splits and batches."""

import os
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from made import encode, smooth
from PIL import Image

from recnn_pipelines import UserError, inspect
from recnn_pipelines.data import cache, records, shards
from recnn_pipelines.data.batches import training_batches
from recnn_pipelines.data.dataset import open_dataset
from recnn_pipelines.data.manifest import SPLITS, Manifest, Sample
from recnn_pipelines.data.reading import Reading
from recnn_pipelines.data.records import open_records
from recnn_pipelines.data.resize import resize
from recnn_pipelines.data.split import assign_splits


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECNN_CACHE_DIR", str(tmp_path / ".cache"))


def write(folder, images, format="PNG"):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number:03d}.{format.lower()}" for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(image if isinstance(image, bytes) else encode(image, format))
    return list(map(str, paths))


def test_shards_are_real_tfrecords_built_by_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_SHARD_FILES", 2)
    images = [smooth(seed) for seed in range(5)]
    built = open_records(write(tmp_path, images), Reading(16), "test")
    files = sorted(map(str, built.folder.glob("*.tfrecord")))
    parsed = [tf.io.parse_tensor(record, tf.uint8) for record in tf.data.TFRecordDataset(files)]
    assert len(files) == 3
    np.testing.assert_array_equal(parsed, [resize(image, 16) for image in images])
    np.testing.assert_array_equal(built.batch([4, 0]), [parsed[4], parsed[0]])


def test_cache_follows_content_and_settings(tmp_path):
    paths = write(tmp_path, [smooth(0), smooth(1)], "BMP")
    key = open_records(paths, Reading(16), "test").key
    os.utime(paths[0], (1, 1))
    assert open_records(paths, Reading(16), "test").key == key
    assert open_records(paths, Reading(16, "disc"), "test").key != key
    Path(paths[0]).write_bytes(encode(smooth(2), "BMP"))
    os.utime(paths[0], (1, 1))  # The same size and modification time as before.
    np.testing.assert_array_equal(
        open_records(paths, Reading(16), "test").stored(0), resize(smooth(2), 16)
    )
    assert cache.clear() > 0 and not cache.entries()


def test_an_interrupted_build_leaves_nothing_and_two_runs_build_once(tmp_path, monkeypatch):
    paths, real, calls = write(tmp_path, [smooth(0)]), shards.write_shard, []

    def write_shard(*arguments):
        calls.append(result := real(*arguments))
        if len(calls) == 1:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(shards, "write_shard", write_shard)
    with pytest.raises(KeyboardInterrupt):
        open_records(paths, Reading(16), "test")
    assert not list(cache.cache_root().rglob("*.tfrecord"))
    with ThreadPoolExecutor(2) as pool:
        both = list(
            pool.map(lambda _: open_records(paths, Reading(16), "test").stored(0), range(2))
        )
    assert len(calls) == 2 and np.array_equal(*both)


def dataset_of(paths):
    return open_dataset(Manifest("test", [Sample(path, "a") for path in paths]), Reading(48), True)


def test_all_unusable_files_are_listed_at_once(tmp_path):
    deep = smooth(0)[..., 0].astype("uint16")
    dataset = dataset_of(write(tmp_path, [smooth(0), b"", smooth(1)[..., 0], b"<html>", deep]))
    assert len(dataset.samples) == 2 and dataset.images(np.arange(2)).shape == (2, 48, 48, 3)
    with pytest.raises(
        UserError, match=r"(?s)001.png: the file is empty.*003.png: not an.*004.png: it is 16-bit"
    ):
        dataset.require_usable(skip=False)


def test_a_saturated_infrared_band_is_still_a_band(tmp_path):
    images = [smooth(seed, bands=4) for seed in range(4)]
    images[0][..., 3] = 255
    dataset = dataset_of(write(tmp_path, images, "TIFF"))
    assert not dataset.problems and (dataset.images(np.array([0]))[..., 3] == 255).all()


def test_copies_are_found_however_turned_or_saved(tmp_path):
    images = [smooth(seed, 90, 120) for seed in range(40)]
    flawed = images[3].copy()
    flawed[40:48, 60:68] ^= 128
    halved = Image.fromarray(images[2]).resize((60, 45))
    extra = [
        np.rot90(images[0]),
        encode(np.rot90(images[1], 2)[::-1], "JPEG", quality=75),
        halved,
        flawed,
    ]
    sets = dataset_of(write(tmp_path, images + extra)).duplicate_sets()
    assert [[int(Path(s.path).stem) for s in each] for each in sets] == [[0, 40], [1, 41], [2, 42]]


def test_parts_under_a_fixed_camera_are_not_copies(tmp_path):
    noise = np.random.default_rng(0).integers(0, 2, (40, 48, 48, 3), "uint8")
    assert not dataset_of(write(tmp_path, list(smooth(0) // 2 + noise))).duplicate_sets()


@given(
    st.lists(st.integers(3, 60), min_size=2, max_size=5), st.floats(0.1, 0.5), st.integers(0, 99)
)
def test_split_is_stratified_and_seeded(counts, test_fraction, seed):
    samples = [Sample("", str(label)) for label, count in enumerate(counts) for _ in range(count)]
    splits = assign_splits(samples, np.arange(len(samples)), test_fraction, 0.15, seed)
    assert splits == assign_splits(samples, np.arange(len(samples)), test_fraction, 0.15, seed)
    held = Counter((sample.label, split) for sample, split in zip(samples, splits, strict=True))
    for label, count in enumerate(counts):
        assert all(held[str(label), split] for split in SPLITS)
        assert abs(held[str(label), "test"] - test_fraction * count) <= 1.5


@given(st.integers(0, 999))
def test_groups_and_copies_never_straddle(seed):
    random = np.random.default_rng(seed)
    samples = [Sample("", str(random.integers(3)), str(random.integers(80))) for _ in range(200)]
    copies = np.concatenate([np.arange(190), random.integers(190, size=10)])
    splits, seen = assign_splits(samples, copies, 0.2, 0.15, seed), defaultdict(set)
    for sample, copy, split in zip(samples, copies, splits, strict=True):
        seen[sample.group].add(split)
        seen[copy].add(split)
    assert max(map(len, seen.values())) == 1
    assert 25 <= splits.count("test") <= 60


def test_given_splits_are_kept_less_the_copies_of_test_images():
    samples = [Sample("", label, "", split) for split in ["train"] * 5 + ["test"] for label in "ab"]
    splits = assign_splits(samples, np.array([10, *range(1, 12)]), 0.5, 0.2, 0)
    assert splits[0] == "duplicate" and splits[-2:] == ["test"] * 2
    assert Counter(splits[1:-2]) == {"train": 7, "validation": 2}


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([Sample("", "a")] * 9, "two classes.*only 'a'"),
        ([Sample("", "a")] * 9 + [Sample("", "b")] * 2, r"'b' \(2 images\).*at least three"),
        (
            [Sample("", "a", "p1", "train"), Sample("", "b", "p1", "test")],
            "p1 in more than one split",
        ),
    ],
)
def test_data_that_cannot_be_split_gets_a_clear_answer(samples, message):
    with pytest.raises(UserError, match=message):
        assign_splits(samples, np.arange(len(samples)), 0.2, 0.15, 0)


def test_batches_depend_on_neither_workers_nor_a_restart():
    def take(count, first_step=0, *context):
        def load(step, indices, part):
            return {"index": indices[part]}

        stream = training_batches(load, 10, 4, 0, first_step, tf.distribute.InputContext(*context))
        return np.array([batch["index"] for batch in stream.take(count)])

    whole = take(6)
    assert set(whole[:3].ravel()) == set(range(10)) and not np.array_equal(whole[:3], whole[3:])
    np.testing.assert_array_equal(take(3, 3), whole[3:])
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
