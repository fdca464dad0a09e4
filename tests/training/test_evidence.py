"""The `auto` recipe."""

import shutil

import numpy as np
import pytest
from helpers import probabilities, smooth
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist

from recnn_pipelines import export, load_run, storage, train
from recnn_pipelines.settings import check_settings, resolve
from recnn_pipelines.settings.fields import RECIPES
from recnn_pipelines.training.classifier.evidence import farthest_first
from recnn_pipelines.training.classifier.model import with_novelty

SIDE = 128
CORNERS = [(4, 4), (4, SIDE - 8), (SIDE - 8, 4), (SIDE - 8, SIDE - 8)]


def part(number, spot=None):
    grain = np.random.default_rng(number).integers(30, 110, (SIDE, SIDE, 1), "uint8")
    image = smooth(number, SIDE, SIDE) // 2 + grain
    if spot is not None:
        image[spot[0] : spot[0] + 3, spot[1] : spot[1] + 3] = 0
    return image


@pytest.fixture(scope="module")
def flaws(tmp_path_factory, pretrained):
    """One part in six has a speck, which is nearly lost at the 64 px that the run starts from."""
    root, random = tmp_path_factory.mktemp("flaws"), np.random.default_rng(0)
    for number in range(240):
        folder = root / "parts" / ("good" if number % 6 else "bad")
        folder.mkdir(parents=True, exist_ok=True)
        spot = None if number % 6 else random.integers(SIDE - 4, size=2)
        Image.fromarray(part(number, spot)).save(folder / f"{number}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RECIPES["classifier"]["auto"], "image_size", 64)
        return train(root / "parts", out=root / "run", recipe="auto", positive="bad", epochs=2)


@pytest.fixture(scope="module")
def remembering(flaws, tmp_path_factory):
    """That run with a memory of one good part, since its noise is too wild to earn one."""
    model = load_run(flaws).engine.model
    cells = np.array(model.head.cells(model.trunk(model.pose(np.float32([part(1)])))))
    model = with_novelty(model, cells.reshape(-1, cells.shape[-1]))
    model.head.gains.assign([[1, 1], [0, -0.1]])
    folder = shutil.copytree(flaws.path, tmp_path_factory.mktemp("remembering") / "run")
    model.save(folder / "model.keras")
    return folder


@pytest.mark.download
def test_hard_data_gets_more_pixels_and_its_flaws_are_pointed_at(flaws):
    metrics, predictor = flaws.metrics(), load_run(flaws)
    assert "64 px" in metrics["tried"] and predictor.engine.spec.size == SIDE
    assert metrics["test"]["sensitivity"] >= 0.85 and metrics["test"]["specificity"] >= 0.95
    good, *bad = predictor.predict([part(999, spot) for spot in [None, *CORNERS]])
    assert [answer.label for answer in (good, *bad)] == ["good", *["bad"] * 4]
    for answer, corner in zip(bad, CORNERS, strict=True):
        heat = answer.heat.on_image()
        assert np.abs(np.subtract(np.unravel_index(heat.argmax(), heat.shape), corner)).max() < 16
    page = (flaws.path / "report.html").read_text()
    assert page.index("What does it call bad?") < page.index("Does it answer the same")


@pytest.mark.download
def test_the_stored_model_answers_as_in_its_test_however_it_is_turned(flaws):
    predictor, rows = load_run(flaws), storage.read_csv(flaws.path / "predictions.csv")[::6]
    images = [np.asarray(Image.open(row["path"])) for row in rows]
    upright = probabilities(predictor.predict(images))
    np.testing.assert_allclose(upright[:, 0], [float(row["bad"]) for row in rows], atol=1e-4)
    turned = predictor.predict([np.rot90(image) for image in images])
    np.testing.assert_array_equal(probabilities(turned), upright)


@pytest.mark.download
def test_heat_adds_up_to_the_answer(flaws, remembering):
    for run in (flaws, remembering):
        outputs = load_run(run).engine.runner()[0](np.float32([part(1), part(2, (60, 20))]))
        logits = outputs["logits"]
        expected = logits[[0, 1], outputs["index"]] - logits.mean(1)
        np.testing.assert_allclose(outputs["heat"].sum((1, 2, 3)), expected, atol=1e-3)


@pytest.mark.download
def test_novelty_rests_on_what_the_memory_lacks(remembering):
    model = load_run(remembering).engine.model
    cells = model.head.cells(model.trunk(model.pose(np.float32([part(1)] * 2)))).numpy()
    cells[1, 2, 5] += 3
    known, strange = np.array(model.head.novelty(cells))
    assert known.sum() < 0.1 and strange.sum() > 5 and strange[2, 5] == strange.max()


@pytest.mark.download
@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_exports(remembering, kind, tmp_path):
    """An export checks itself against Keras."""
    assert export(remembering, kind, tmp_path / f"model.{kind}").images_checked > 0


def test_the_users_own_flags_are_not_raised(shapes):
    def limits(**settings):
        model = resolve(check_settings({"dataset": shapes, "recipe": "auto", **settings})).model
        return model.max_image_size, model.max_cached_views, model.max_views

    assert all(limits()) and limits(image_size=96, cached_views=2, views=1) == (0, 0, 0)


@given(st.integers(0, 99))
def test_the_memory_has_a_cell_of_every_cluster_however_small(seed):
    random = np.random.default_rng(seed)
    centres = 10 * random.normal(size=(12, 16))
    points = np.repeat(centres, 2 ** np.arange(12), 0) + random.normal(0, 0.1, (4095, 16))
    memory = farthest_first(random.permutation(points).astype("f"), 150)
    assert len(memory) == 150 and cdist(centres, memory).min(1).max() < 1
