"""Every kind of source gives the right files and labels."""

import gzip
import socket
import unicodedata

import numpy as np
import openpyxl
import pytest
from helpers import encode, smooth
from sources import read, touch

from recnn_pipelines import UserError
from recnn_pipelines.images.decode import decode, read_bytes


def listed(manifest, root):
    return [(s.path.removeprefix(f"{root}/"), *filter(None, s[1:])) for s in manifest.samples]


def test_class_folders_as_they_really_are(tmp_path):
    root, accent = tmp_path / "set", unicodedata.normalize("NFD", "très bon")
    touch(
        root, "a/1.JPG", "a/deep/2", f"{accent}/my file.tif", "a/notes.txt", "a/1.tfw", "README.md"
    )
    touch(root, "a/.DS_Store", "a/Thumbs.db", "a/._1.JPG", "__MACOSX/a/1.JPG", ".git/x")
    touch(
        root,
        "runs/one/config.json",
        "runs/one/.lock",
        "a/out/config.json",
        "a/out/split.csv",
        "a/out/angles.png",
    )
    touch(tmp_path, "elsewhere/3.png")
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "a" / "loop").symlink_to(root)
    assert listed(read(root), root) == [
        ("a/1.JPG", "a"),
        ("a/deep/2", "a"),
        ("linked/3.png", "linked"),
        (f"{accent}/my file.tif", "très bon"),
    ]


def test_split_folders_are_honoured(tmp_path):
    touch(tmp_path, "zip/Train/Cat/1.png", "zip/val/cat/2.png", "zip/test/dog/3.png")
    assert [row[1:] for row in listed(read(tmp_path), tmp_path)] == [
        ("Cat", "train"),
        ("dog", "test"),
        ("Cat", "validation"),
    ]


def test_a_class_may_be_called_train_and_an_empty_one_is_reported(tmp_path):
    touch(tmp_path, "train/1.png", "bus/2.png", "tram/.DS_Store")
    manifest = read(tmp_path)
    assert manifest.classes == ["bus", "train"]
    assert manifest.problems == [(str(tmp_path / "tram"), "a class folder with no images")]


ROWS = [["image", "label", "patient_id"], ["007", "sain", "01"], ["010", "très atteint", "02"]]
EXPECTED = [("scans/007.jpg", "sain", "01"), ("scans/010.PNG", "très atteint", "02")]


def text(rows, separator=",", end="\n"):
    return end.join(separator.join(row) for row in rows) + end


TABLES = {
    "plain": text(ROWS).encode(),
    "semicolons and a BOM": text(ROWS, ";", "\r\n").encode("utf-8-sig"),
    "Windows code page": text(ROWS, ";").encode("cp1252"),
    "Unicode text": text(ROWS, "\t", "\r\n").encode("utf-16"),
    "old Mac lines": text(ROWS, ",", "\r").encode(),
    "title and empty rows": f"Study, 2026,,\n\n,,\n{text(ROWS, end=chr(10) * 2)},,\n".encode(),
    "separator hint": f"sep=;\n{text(ROWS, ';')}".encode(),
    "stray spaces": text([[f" {cell} " for cell in row] for row in ROWS]).encode(),
    "other headers": text([["File Name", "DIAGNOSIS", "Patient ID"], *ROWS[1:]]).encode(),
    "Windows paths": text(ROWS)
    .replace("007", r"C:\Data\scans\007.JPG")
    .replace("010", r"scans\010.PNG")
    .encode(),
    "zeros lost": text(ROWS).replace("007", "7").replace("010", "10.0").encode(),
    "repeated rows": text(ROWS + ROWS).encode(),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(form, tmp_path):
    touch(tmp_path, "scans/007.jpg", "scans/010.PNG")
    (tmp_path / "labels.csv").write_bytes(TABLES[form])
    manifest = read(tmp_path / "labels.csv")
    assert listed(manifest, tmp_path) == EXPECTED and not manifest.problems


def test_workbook_with_a_cover_sheet_and_numeric_ids(tmp_path):
    touch(tmp_path, "scans/007.jpg", "scans/010.PNG")
    book = openpyxl.Workbook()
    book.active.append(["About", "this study"])
    sheet = book.create_sheet()
    for row in (
        ["Grades"],
        [],
        [*ROWS[0], "Split"],
        [7, "Sain", 1, "Train"],
        [10, "sain ", 2, "VAL"],
    ):
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    book.save(tmp_path / "labels.xlsx")
    assert listed(read(tmp_path / "labels.xlsx"), tmp_path) == [
        ("scans/007.jpg", "Sain", "1", "train"),
        ("scans/010.PNG", "Sain", "2", "validation"),
    ]


def test_bad_rows_are_all_reported_and_never_guessed(tmp_path):
    touch(tmp_path, "left/1.jpg", "right/1.jpg", "left/2.jpg", "left/3.jpg")
    rows = "id,label\nleft/1,a\n1,a\n9,a\n2,\nright/3.jpg,b\nleft/1.jpg,b\n3,x,y\n"
    (tmp_path / "t.csv").write_text(rows)
    manifest = read(tmp_path / "t.csv")
    assert listed(manifest, tmp_path) == [("left/1.jpg", "a")]
    causes = [
        "could be any",
        "no such image",
        "no label",
        "no such image",
        "row 2 gives",
        "more cells",
    ]
    for number, ((where, cause), part) in enumerate(zip(manifest.problems, causes, strict=True), 3):
        assert f"row {number}" in where and part in cause


def test_unclear_columns_are_asked_about(tmp_path):
    touch(tmp_path, "1.jpg", "2.jpg")
    table = tmp_path / "t.csv"
    table.write_text("file,grade,status,lot_id\n1,a,x,5\n2,b,y,5\n")
    with pytest.raises(UserError, match="'grade', 'status' with --label-column"):
        read(table)
    with pytest.raises(UserError, match=r"'lot_id'.*--group-column"):
        read(table, label_column="Grade")
    assert read(table, label_column="grade", group_column="lot_id").samples[0].group == "5"
    assert read(table, label_column="grade", group_column="none").samples[0].group == ""


def test_no_column_is_taken_for_what_it_is_not(tmp_path):
    touch(tmp_path, "1.jpg", "2.jpg")
    for content, message in (
        ("id,patient\n1,a\n2,b", "gives the label"),
        ("1.jpg,a\n2.jpg,b", "no header"),
    ):
        (tmp_path / "t.csv").write_text(content)
        with pytest.raises(UserError, match=message):
            read(tmp_path / "t.csv")


def test_lag_has_no_attention_maps_and_names_its_positive_class(tmp_path):
    with pytest.raises(UserError, match=r"request it.*LAG_database_part_1"):
        read(tmp_path, "lag")
    for label in ("non_glaucoma", "suspicious_glaucoma"):
        touch(
            tmp_path / "LAG_database_part_1" / label,
            "image/1.jpg",
            "attention_map/1.jpg",
            "label/1.txt",
        )
    for manifest in (read(tmp_path, "lag"), read(tmp_path / "LAG_database_part_1")):
        assert [sample.path.split("/")[-2] for sample in manifest.samples] == ["image"] * 2
        assert manifest.positive == "suspicious_glaucoma"


def test_aid_and_kylberg(tmp_path):
    touch(tmp_path, "AID/Beach/beach_1.jpg", "AID/Port/port_1.jpg")
    touch(tmp_path, "KTD/rice1.b-p001.png", "KTD/blanket1/blanket1-a-p001-r180.png")
    assert read(tmp_path, "aid").classes == ["Beach", "Port"]
    assert [s[1:3] for s in read(tmp_path, "ktd").samples] == [
        ("blanket1", "blanket1-a"),
        ("rice1", "rice1-b"),
    ]


def test_rotated_digits_regenerated_and_original(tmp_path):
    (tmp_path / "mnist").mkdir()
    for name, count in (("train", 60), ("t10k", 10)):
        images = np.stack([smooth(seed, 28, 28, 1) for seed in range(count)]).tobytes()
        (tmp_path / f"mnist/{name}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(bytes(16) + images)
        )
        (tmp_path / f"mnist/{name}-labels.idx1-ubyte").write_bytes(
            bytes(8) + bytes(range(10)) * (count // 10)
        )
    for name, sizes in (("mnist-rot", [58, 2, 10]), ("mnist-rot-12k", [10, 2, 50])):
        manifest = read(tmp_path, name)
        assert manifest.name == f"{name} (regenerated)"
        assert [
            sum(s.split == split for s in manifest.samples)
            for split in ("train", "validation", "test")
        ] == sizes

    rows = np.column_stack([np.tile(np.linspace(0, 1, 784), (6, 1)), np.arange(6)])
    for part in ("train_valid", "test"):
        np.savetxt(tmp_path / f"mnist_all_rotation_normalized_float_{part}.amat", rows)
    manifest = read(tmp_path, "mnist-rot-12k")
    assert manifest.name == "mnist-rot-12k" and manifest.samples[5][1:4] == ("5", "", "validation")
    pixels = decode(read_bytes(manifest.samples[0].path)).pixels
    np.testing.assert_allclose(pixels.ravel(), rows[0, :-1] * 255, atol=0.51)


def test_a_local_tfds_set_needs_no_network(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    def no_network(*_, **__):
        raise AssertionError("the network was asked")

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    features = {
        "image": tfds.features.Image(),
        "label": tfds.features.ClassLabel(names=["no", "yes"]),
    }
    examples = [(n, {"image": smooth(n), "label": n % 2}) for n in range(4)]
    tfds.dataset_builders.store_as_tfds_dataset(
        "parts",
        "1.0.0",
        tfds.features.FeaturesDict(features),
        {"train": examples[:3], "test": examples[3:]},
        data_dir=tmp_path,
        disable_shuffling=True,
    )
    monkeypatch.setattr(socket.socket, "connect", no_network)
    monkeypatch.setattr(tfds, "builder", no_network)
    samples = read(tmp_path, "tfds:parts").samples
    assert [(s.label, s.split) for s in samples] == [
        ("no", "train"),
        ("yes", "train"),
        ("no", "train"),
        ("yes", "test"),
    ]
    np.testing.assert_array_equal(
        decode(read_bytes(samples[3].path)).pixels, decode(encode(smooth(3), "PNG")).pixels
    )
    with pytest.raises(UserError, match="neither under"):
        read(tmp_path, "tfds:absent")
