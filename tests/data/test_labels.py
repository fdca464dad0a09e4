"""The cells of a table give the right classes, groups and splits, or a question."""

import csv
from collections import Counter

import openpyxl
import pytest
from sources import read, touch

from recnn_pipelines import UserError

ROWS = 60
PETS = ["cat"] * 3 + ["dog"] * 3


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Reads a table of these columns, each of which is repeated to fill it."""
    touch(root := tmp_path_factory.mktemp("set"), *(f"im{n:02d}.jpg" for n in range(ROWS)))

    def of(columns, **options):
        rows = [[f"im{n:02d}.jpg", *(c[n % len(c)] for c in columns.values())] for n in range(ROWS)]
        with (root / "t.csv").open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([["filename", *columns], *rows])
        return read(root / "t.csv", **options)

    return of


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "01", "1.0", "2", "02", "2,0"], 2),
        (["TRUE", "1", "yes", "False", "0", "No"], 2),
        (["no_tumour", "No tumour", "no-tumour", "OK", "ok"], 2),
        (["+", "-", "++"], 3),
        (["A+", "A-", "A", "AB-"], 4),
        (["1.1", "1.10", "1-1", "11"], 4),
        (["✓", "✗"], 2),
        (["dense residential", "residential", "beach"], 3),
        (["none", "crack"], 2),
        ([str(n) for n in range(20)], 20),
    ],
)
def test_spellings_of_one_class_merge_and_other_classes_do_not(labels, classes, table):
    manifest = table({"label": labels})
    assert len(manifest.classes) == classes and not manifest.problems
    assert set(manifest.classes) <= set(labels)


@pytest.mark.parametrize(
    "blank", ["#VALUE!", "#DIV/0!", "#N/A", "<NA>", "??", "--", "n.a.", "NaN", "\\N"]
)
def test_a_placeholder_is_no_class(blank, table):
    manifest = table({"label": [*PETS[:5], blank]})
    assert manifest.classes == ["cat", "dog"] and len(manifest.problems) == 10


@pytest.mark.parametrize(
    "columns",
    [
        {"label": list("aAbB")},
        {"label": ["AaBb", "aabb", "AABB"]},
        {"label": [*PETS, "Unlabeled"]},
        {"label": [*PETS, "-1"]},
        {"label": ["dgo", *PETS * 10]},
        {"label": ["dogs"] * 3 + PETS * 10},
        {"label": ["rust", "scab", "rust scab"]},
        {"label": ["rust", "scab|spot", "spot|rust"]},
        {"label": ["clear road", "haze road water", "clear water", "haze road", "haze water"]},
        {"age": range(40, 55)},
    ],
)
def test_what_may_mean_two_things_is_asked_about(columns, table):
    with pytest.raises(UserError, match="--class-names"):
        table(columns)
    (labels,) = columns.values()
    assert set(table(columns, class_names="all").classes) == set(map(str, labels))


def test_named_classes_settle_the_rest(table):
    manifest = table({"label": ["NA", "EU", "eu", "unknown"]}, class_names="NA, EU")
    assert Counter(s.label for s in manifest.samples) == {"NA": 15, "EU": 30}
    assert "not in --class-names" in manifest.problems[0][1]


def test_one_column_a_class(table):
    ticks = {"cat": [1, 0, 0], "dog": ["0", "1.0", ""], "bird": [False, False, True]}
    assert [s.label for s in table(ticks).samples[:3]] == list(ticks)
    with pytest.raises(UserError, match="--label-column 'grade', or 'cat,dog,bird'"):
        table(ticks | {"grade": ["good", "poor"]})
    assert len(table(ticks | {"grade": ["good", "poor"]}, label_column="cat,dog,bird").classes) == 3
    with pytest.raises(UserError, match="several classes"):
        table(ticks | {"cat": [1, 0, 1]})


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("mouse_id", range(7)),
        ("StudyInstanceUID", [f"1.2.{n}" for n in range(23)]),
        ("Paciente", [n // 3 for n in range(ROWS)]),
        ("Tier", [f"M{n}" for n in range(17)]),
        ("owner", list("abcdefghijkl")),  # Each has one class.
    ],
)
def test_a_column_that_may_tie_images_is_asked_about(header, values, table):
    with pytest.raises(UserError, match=f"{header}.*--group-column"):
        table({"label": PETS, header: values})
    grouped = table({"label": PETS, header: values}, group_column=header)
    assert {sample.group for sample in grouped.samples} == set(map(str, values))


def test_other_columns_raise_no_question(table):
    others = {
        "age": range(40, 53),
        "sex": list("MFF"),
        "class_id": [1] * 3 + [2] * 3,
        "row_id": range(ROWS),
    }
    assert len(table({"label": PETS, **others}).samples) == ROWS


def test_images_in_many_folders_of_one_class_each_are_asked_about(tmp_path):
    touch(tmp_path, *(names := [f"p{n // 4}/{n}.jpg" for n in range(40)]))
    lines = [f"{name},{'ab'[n // 4 % 2]}" for n, name in enumerate(names)]
    (file := tmp_path / "t.csv").write_text("\n".join(["path,label", *lines]))
    with pytest.raises(UserError, match="--group-column folder"):
        read(file)
    assert len({sample.group for sample in read(file, group_column="folder").samples}) == 10


@pytest.mark.parametrize(
    ("header", "values", "held"),
    [
        ("phase", ["Train", "Train", "Test"], "test"),
        ("is_valid", [False, False, True], "validation"),
        ("is_training_image", [1, 1, 0], "test"),
    ],
)
def test_a_split_column_is_known_by_what_it_holds(header, values, held, table):
    manifest = table({"kind": PETS, header: values})
    assert Counter(sample.split for sample in manifest.samples) == {"train": 40, held: 20}


def test_a_column_of_valid_images_is_not_taken_for_the_split(table):
    with pytest.raises(UserError, match="--split-column"):
        table({"label": PETS, "is_valid": [1, 1, 0]})


def test_only_visible_sheets_count_and_rivals_are_asked_about(tmp_path):
    touch(tmp_path, "1.jpg")
    book, file = openpyxl.Workbook(), tmp_path / "t.xlsx"
    for name in ("old", "final"):
        (sheet := book.create_sheet(name)).append(["image", "label"])
        sheet.append(["1.jpg", name])
    book.save(file)
    with pytest.raises(UserError, match="'old', 'final' with --worksheet"):
        read(file)
    assert read(file, worksheet="OLD").classes == ["old"]
    book["old"].sheet_state = "hidden"
    book.save(file)
    assert read(file).classes == ["final"] and "sheet 'final'" in read(file).notes[0]
