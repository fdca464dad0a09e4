"""Folders as they are downloaded give the right classes, splits and groups, or a question."""

import re
from collections import Counter

import numpy as np
import pytest
from helpers import smooth
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sources import read, touch

from recnn_pipelines import UserError

PETS = ("cat", "dog")


def fill(root, *folders, count=2):
    touch(root, *(f"{folder}/{number}.jpg" for folder in folders for number in range(count)))


def counted(manifest):
    return Counter("/".join(filter(None, (s.split, s.label))) for s in manifest.samples)


@given(
    st.sampled_from(
        [
            ("training_set", "test_set"),
            ("seg_train", "seg_test"),
            ("TrainData", "TestData"),
            ("train2017", "eval"),
            ("1. Training Set", "2. Holdout"),
        ]
    ),
    st.sampled_from(
        ["{0}/{1}", "{0}/{0}/{1}", "zip/x/{0}/{1}", "{0}/images/{1}", "{1}/{0}", "{0}/{1}/img"]
    ),
)
def test_splits_are_found_however_named_and_wrapped(tmp_path_factory, names, form):
    fill(root := tmp_path_factory.mktemp("set"), *(form.format(s, c) for s in names for c in PETS))
    assert counted(read(root)) == {f"{s}/{c}": 2 for s in ("train", "test") for c in PETS}


@pytest.mark.parametrize("test", ["test", "test/unknown", "test1/test1"])
def test_test_images_with_no_labels_are_left_out(test, tmp_path):
    fill(tmp_path, "train/cat", "train/dog", test)
    manifest = read(tmp_path)
    assert counted(manifest) == {"train/cat": 2, "train/dog": 2} and "test" in manifest.notes[0]


@pytest.mark.parametrize(
    ("folders", "choice", "expected"),
    [
        (["site_a/cat", "site_a/dog", "site_b/cat", "site_b/dog"], 2, {"cat": 4, "dog": 4}),
        (["cat/day", "cat/night", "dog/day", "dog/night"], 0, {"cat": 4, "dog": 4}),
        (["x/cat/p1", "x/cat/p2", "x/dog/p3", "x/dog/p4"], 1, {"cat": 4, "dog": 4}),
        (["train/cat", "train/dog", "prueba/cat"], 0, {"train/cat": 2, "train/dog": 2}),
        (
            ["train/cat/a", "train/cat/b", "test/cat/c", "train/dog", "test/dog"],
            0,
            {"train/cat": 4, "test/cat": 2, "train/dog": 2, "test/dog": 2},
        ),
        (["train", "test"], 1, {"train": 2, "test": 2}),
    ],
)
def test_each_question_offers_a_layout_that_settles_it(folders, choice, expected, tmp_path):
    fill(tmp_path, *folders)
    with pytest.raises(UserError) as asked:
        read(tmp_path)
    offered = re.findall(r"--layout '(.*?)' if", str(asked.value))
    assert counted(read(tmp_path, layout=offered[choice])) == expected


def test_labels_and_groups_may_be_in_the_names_of_files(tmp_path):
    touch(tmp_path, "train/cat.p1_1.jpg", "train/dog.p2_1.jpg", "test/1.jpg")
    manifest = read(tmp_path, layout="train/{label}.{group}_*")
    assert [sample[1:3] for sample in manifest.samples] == [("cat", "p1"), ("dog", "p2")]
    for wrong in ("{split}/*", "{label}/{patient}/*", "other/{label}.*"):
        with pytest.raises(UserError, match="--layout"):
            read(tmp_path, layout=wrong)


def test_many_folders_in_a_class_are_groups(tmp_path):
    fill(tmp_path, *(f"{c}/scans/{c[0]}{n}" for c in PETS for n in range(5)))
    assert Counter(s.group for s in read(tmp_path).samples) == {
        f"{c}{n}": 2 for c in "cd" for n in range(5)
    }


def test_folders_that_differ_only_in_case_are_asked_about(tmp_path):
    fill(tmp_path, "AA", "Aa", "aa")
    with pytest.raises(UserError, match="--class-names"):
        read(tmp_path)
    assert read(tmp_path, class_names="all").classes == ["AA", "Aa", "aa"]


def with_masks(root, photo, mask):
    for seed, (label, number) in enumerate((c, n) for c in PETS for n in range(3)):
        flat = np.where(smooth(seed + 9)[..., 0] > 170, 255, 0).astype("uint8")
        for form, pixels in ((photo, smooth(seed)), (mask, flat)):
            (file := root / form.format(label, number)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(file)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}/images/{}.png", "{}/masks/{}.png"),
        ("{}/{}.jpg", "{}/{}.png"),
        ("{}/scan ({}).png", "{}/scan ({})_Maske_1.png"),
        ("{}/{}.png", "{}/gt_{}.png"),
        ("images/{}/{}.jpg", "GroundTruth/{}/{}.png"),
    ],
)
def test_masks_are_no_samples(photo, mask, tmp_path):
    with_masks(tmp_path, photo, mask)
    manifest = read(tmp_path)
    assert not manifest.problems and {(s.path, s.label) for s in manifest.samples} == {
        (str(tmp_path / photo.format(c, n)), c) for c in PETS for n in range(3)
    }


def test_a_class_of_flat_pictures_is_not_dropped_in_silence(tmp_path):
    with_masks(tmp_path, "{}/{}.png", "drawing/{1}.png")
    with pytest.raises(UserError, match="look like masks"):
        read(tmp_path)
    assert read(tmp_path, layout="{label}/**").classes == ["cat", "dog", "drawing"]


def test_a_missing_image_is_not_taken_for_its_mask(tmp_path):
    touch(tmp_path, "images/1.jpg", "images/3.jpeg", "masks/2.png")
    (tmp_path / "t.csv").write_text("image,label\n1.jpg,a\n2.jpg,b\n3.jpg,b\n")
    manifest = read(tmp_path / "t.csv")
    assert len(manifest.samples) == 2 and "row 3" in manifest.problems[0][0]


def test_a_competitions_tables(tmp_path):
    fill(tmp_path, "train", "test")
    (tmp_path / "train.csv").write_text("id,site,label\n0,x,cat\n1,y,dog\n")
    (tmp_path / "test.csv").write_text("id,site\n0,x\n1,y\n")
    (tmp_path / "sample_submission.csv").write_text("id,label\n0,cat\n1,cat\n")
    assert [s[:2] for s in read(tmp_path).samples] == [
        (str(tmp_path / f"train/{n}.jpg"), c) for n, c in enumerate(PETS)
    ]


def test_a_table_in_each_split(tmp_path):
    fill(tmp_path, "train", "valid")
    for split in ("train", "valid"):
        (tmp_path / split / "_classes.csv").write_text(
            "filename, cat, dog\n0.jpg, 1, 0\n1.jpg, 0, 1"
        )
    assert counted(read(tmp_path)) == {f"{s}/{c}": 1 for s in ("train", "validation") for c in PETS}


def test_a_table_beside_class_folders_adds_groups_or_disagrees(tmp_path):
    touch(tmp_path, "cat/1.jpg", "cat/2.jpg", "dog/3.jpg")
    (tmp_path / "log.csv").write_text("epoch,loss\n1,0.5\n2,0.4\n")
    (table := tmp_path / "about.csv").write_text(
        "file,patient,width\n1.jpg,a,5\n2.jpg,a,6\n3.jpg,b,7\n"
    )
    assert [s[1:3] for s in read(tmp_path).samples] == [("cat", "a"), ("cat", "a"), ("dog", "b")]
    table.write_text("file,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,dog\n")
    with pytest.raises(UserError, match=r"disagree.*--layout"):
        read(tmp_path)
    assert counted(read(tmp_path, layout="{label}/**")) == {"cat": 2, "dog": 1}


def test_an_archive_is_to_be_unpacked(tmp_path):
    touch(tmp_path, "pets.zip")
    with pytest.raises(UserError, match="unpack it"):
        read(tmp_path / "pets.zip")
