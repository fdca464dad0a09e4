"""Splits and folds."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recnn_pipelines import UserError
from recnn_pipelines.data.manifest import SPLITS, Sample
from recnn_pipelines.data.split import assign_splits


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
            "p1 lie in more than one split",
        ),
    ],
)
def test_data_that_cannot_be_split_gets_a_clear_answer(samples, message):
    with pytest.raises(UserError, match=message):
        assign_splits(samples, np.arange(len(samples)), 0.2, 0.15, 0)


@given(st.integers(2, 6), st.integers(0, 1000), st.booleans())
def test_folds_test_each_image_once_and_part_no_group(folds, seed, fixed):
    sizes = np.random.default_rng(seed).integers(1, 4, 48)
    samples = [
        Sample(f"{group}-{n}", "abc"[group % 3], str(group), "train" * fixed)
        for group, size in enumerate(sizes)
        for n in range(size)
    ]
    tested = Counter()
    for fold in range(1, folds + 1):
        splits = assign_splits(samples, np.arange(len(samples)), 0.2, 0.15, seed, (fold, folds))
        assert len({(s.group, split) for s, split in zip(samples, splits, strict=True)}) == 48
        held = [s for s, split in zip(samples, splits, strict=True) if split == "test"]
        assert {s.label for s in held} == set("abc")
        tested.update(held)
    assert tested == Counter(samples)
