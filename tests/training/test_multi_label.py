"""Several labels an image, from the table to the exports."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from helpers import TINY, encode, probabilities, shape, smooth
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_recnn import SemanticFusionLoss
from recnn_pipelines import UserError, evaluate, export, load_run, predict, storage, train
from recnn_pipelines.data.sources import read_source
from recnn_pipelines.settings import DataSettings
from recnn_pipelines.training.classifier.discriminant import Rows, discriminants

PLACES = {"bar": (68, 68), "ring": (28, 28)}
LISTS = [["cut, deep"], ["cut, deep", "rust"], [], ["dent", "rust"], ["dent"], ["rust"]]


def picture(number, kinds):
    parts = [np.asarray(shape(kind, number, centre=PLACES[kind])) for kind in kinds]
    return np.max([smooth(number, 96, 96) // 4, *parts], 0)


def cells(join, lists=LISTS):
    return [("image", "labels"), *((n, join(own)) for n, own in enumerate(lists))]


PLAIN = [[name.partition(",")[0] for name in own] for own in LISTS]
NAMES = ["cut, deep", "dent", "rust"]
TABLES = [
    *((cells(mark.join), LISTS) for mark in (";", "|", " ; ", "\n")),
    *((cells(mark.join, PLAIN), PLAIN) for mark in (",", ", ", " ", " + ")),
    (cells(str, PLAIN), PLAIN),
    (
        [("id", *NAMES), *((n, *(int(c in own) for c in NAMES)) for n, own in enumerate(LISTS))],
        LISTS,
    ),
    (
        [("image", "label"), *((n, c) for n, own in enumerate(PLAIN * 2) for c in own or ["none"])],
        PLAIN * 2,
    ),
]


@pytest.mark.parametrize(("rows", "expected"), TABLES)
def test_every_form_of_table_gives_the_same_labels_and_none_is_taken_for_single(
    rows, expected, tmp_path
):
    for number in range(12):
        (tmp_path / f"{number:02d}.png").touch()
    storage.write_csv(table := tmp_path / "labels.csv", rows)
    for source in (table, tmp_path):
        manifest = read_source(DataSettings(dataset=str(source), multi_label=True))
        assert [sample.labels for sample in manifest.samples] == expected and not manifest.problems
    with pytest.raises(UserError, match=r"--multi-label|'none' may be"):
        read_source(DataSettings(dataset=str(table)))


def test_a_finding_with_a_bad_cell_is_not_dropped(tmp_path):
    rows = [(n, n % 2, 1, "yes" if n else "?") for n in range(8)]
    storage.write_csv(table := tmp_path / "labels.csv", [("id", *NAMES), *rows])
    with pytest.raises(UserError, match=r"'rust' has '\?'"):
        read_source(DataSettings(dataset=str(table), multi_label=True))


def test_folders_give_no_lists(shapes):
    with pytest.raises(UserError, match="needs a label table"):
        read_source(DataSettings(dataset=str(shapes), multi_label=True))


def test_the_loss_worked_by_hand():
    logits = np.log(np.float32([[[3, 1 / 3], [1, 1]]]))
    loss = SemanticFusionLoss(alpha=1, multi_label=True)(np.float32([[1, 1]]), logits)
    assert float(loss) == pytest.approx(-np.log(0.75 * 0.25) / 2 + np.log(2))


@given(st.integers(0, 99), st.sampled_from([20, 600]))
def test_each_label_gets_the_direction_of_its_own_discriminant(seed, channels):
    random = np.random.default_rng(seed)
    labels = (random.random((90, 3)) < 0.4).astype(int)
    rows = random.normal(size=(90, channels)) + labels @ random.normal(size=(3, channels))
    (joint,) = discriminants(lambda: [Rows(rows, labels)], 3, channels, 0.3)
    (own,) = discriminants(lambda: [Rows(rows, labels[:, 1])], 2, channels, 0.3)
    assert np.corrcoef(joint.kernel[:, 1], own.kernel[:, 1])[0, 1] > 0.9999


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("findings"), [("image", "findings")]
    for number in range(120):
        kinds = [kind for kind, each in zip(PLACES, (3, 2), strict=True) if number % each == 0]
        Image.fromarray(picture(number, kinds)).save(root / f"{number}.png")
        rows.append((number, "|".join(kinds)))
    storage.write_csv(root / "findings.csv", rows)
    return root / "findings.csv"


@pytest.fixture(scope="module")
def both(table, pretrained):
    return train(
        table, out=table.parent / "run", multi_label=True, image_size=96, epochs=1, cached_views=3
    )


CASES = [[], ["bar"], ["ring"], ["bar", "ring"]]
NEW = [picture(900 + number, kinds) for number, kinds in enumerate(CASES)]


@pytest.mark.download
def test_each_label_is_found_in_its_place(both, tmp_path):
    test, answers = both.metrics()["test"], load_run(both).predict(NEW)
    assert test["accuracy"] >= 0.9 and [own["images"] for own in test["per_class"].values()] == [
        8,
        12,
    ]
    assert [answer.label for answer in answers] == ["", "bar", "ring", "bar;ring"]
    for kind, place in PLACES.items():
        heat = answers[-1].heats[kind].on_image()
        assert np.abs(np.subtract(np.unravel_index(heat.argmax(), heat.shape), place)).max() < 32
    assert {row["truth"] for row in storage.read_csv(both.predictions_file)} == {
        "",
        "bar",
        "ring",
        "bar;ring",
    }
    Image.fromarray(NEW[-1]).save(tmp_path / "a.png")
    predict(both, tmp_path / "a.png", tmp_path / "a.csv", tmp_path / "heat", sensitivity=0.9)
    assert sorted(file.name for file in tmp_path.glob("heat/*")) == [
        "a.png.bar.heat.png",
        "a.png.ring.heat.png",
    ]
    serve = tf.saved_model.load(str(both.saved_model / "1")).signatures["serving_default"]
    served = serve(tf.constant([encode(image, "PNG") for image in NEW]))
    assert served["label"].numpy().tolist() == [b"", b"bar", b"ring", b"bar;ring"]


@pytest.mark.download
@pytest.mark.exhaustive
def test_onnx_and_litert_say_which_are_present(both, tmp_path):
    assert export(both, "tflite", tmp_path / "model.tflite", heatmap=True).images_checked
    file = export(both, "onnx", tmp_path / "model.onnx", heatmap=True).path
    present, heat = onnxruntime.InferenceSession(file).run(
        ["present", "heatmap"], {"images": np.float32(NEW)}
    )
    assert present.tolist() == [[kind in own for kind in PLACES] for own in CASES]
    assert heat.shape == (4, 64, 64, 2)
    answers = [load_run(each).predict(NEW) for each in (file, both)]
    np.testing.assert_allclose(*map(probabilities, answers), atol=1e-4)


@pytest.mark.download
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "fast", "image_size": 96},
        TINY | {"image_size": 32, "epochs": 25},
        {"image_size": 96, "time_limit": 900, "val_fraction": 0.35, "cached_views": 1, "epochs": 1},
    ],
    ids=["fast", "finetune", "tuned"],
)
def test_every_recipe_learns_them(settings, table, tmp_path):
    run = train(table, out=tmp_path / "run", multi_label=True, lean=True, **settings)
    assert run.metrics()["test"]["auc"] > 0.9 and ("tuning_history" in run.metrics()) == (
        "time_limit" in settings
    )
    assert evaluate(run, angle_images=2).metrics["test"] == run.metrics()["test"]
