"""The `auto` recipe."""

import numpy as np
import pytest
from helpers import assert_heat_adds_up, cases, probabilities, shape, smooth, write_shapes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.linalg import null_space
from scipy.spatial.distance import cdist

from keras_recnn.models import EvidenceHead, KeyInstances, Novelty, PoolHead
from recnn_pipelines import export, load_run, storage, train
from recnn_pipelines.settings import check_settings, resolve
from recnn_pipelines.settings.fields import RECIPES
from recnn_pipelines.training.classifier import evidence
from recnn_pipelines.training.classifier.calibration import fit_share
from recnn_pipelines.training.classifier.memory import farthest_first
from recnn_pipelines.training.fit import State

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
        patch.setitem(RECIPES["classifier"]["auto"], "tuning_passes", 0)
        return train(root / "parts", out=root / "run", positive="bad", epochs=2)


@pytest.fixture(scope="module", params=cases(["whole", "middle"], ["whole"]))
def tuned(request, tmp_path_factory, pretrained):
    """One label in ten is wrong, so every step leaves mistakes. It is stopped while it tunes."""
    root = tmp_path_factory.mktemp("tuned")
    write_shapes(root / "shapes", {"cross": 80, "bar": 80})
    for file in sorted(root.glob("shapes/*/*"))[::10]:
        file.rename(
            root / "shapes" / {"bar": "cross", "cross": "bar"}[file.parent.name] / file.name
        )
    settings = {"image_size": 64, "views": 2, "cached_views": 1, "epochs": 1, "val_fraction": 0.3}
    real = State.save

    def stop_while_tuning(state, folder):
        real(state, folder)
        if folder.name == "tuning":
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(State, "save", stop_while_tuning)
        patch.setattr(evidence, "_ZOOM_SHARE", -1 if request.param == "middle" else 1)
        train(root / "shapes", out=root / "run", ignore_orientation=True, lean=True, **settings)
    (first,) = State.load(root / "run" / "checkpoint" / "tuning").history
    return train(out=root / "run", resume=True), first, request.param == "middle"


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
def test_mistakes_lead_to_tuning_which_resumes(tuned, tmp_path):
    run, first_epoch, zoomed = tuned
    metrics, predictor = run.metrics(), load_run(run)
    first, second = metrics["tuning_history"]
    assert first == first_epoch and second["loss"] < first["loss"]
    assert "tuning the later blocks" in metrics["tried"] and metrics["evidence"]["tuned"] > 0
    kinds = ["cross", "bar"] * 10
    answers = predictor.predict([shape(kind, 900 + n) for n, kind in enumerate(kinds)])
    assert np.mean([a.label == kind for a, kind in zip(answers, kinds, strict=True)]) >= 0.9
    rows = storage.read_csv(run.path / "predictions.csv")
    stored = probabilities(predictor.predict([row["path"] for row in rows]))[:, 0]
    np.testing.assert_allclose(stored, [float(row["bar"]) for row in rows], atol=1e-4)
    assert_heat_adds_up(predictor, np.float32([shape("bar", 1, 64), shape("cross", 2, 64)]))
    assert ("on the middle" in metrics["tried"]) == predictor.engine.model.head.zoomed == zoomed
    for kind in ("onnx", "tflite") * zoomed:  # An export checks itself against Keras.
        assert export(run, kind, tmp_path / f"model.{kind}").images_checked


def test_the_heat_of_zoomed_blocks_lies_in_the_middle():
    head = EvidenceHead(KeyInstances([PoolHead(2)]), 3, tuned=PoolHead(2, 1), zoomed=True)
    random = np.random.default_rng(0)
    maps = [random.normal(size=(1, side, 2 * side, 3)).astype("f") for side in (3, 6, 3)]
    head.build([each.shape for each in maps])
    head.gains.assign(np.eye(3, 1, -2) * [1, 1])
    shares = np.asarray(head.shares(maps))[0]
    assert np.array_equal(shares.any(-1), np.pad(np.ones((4, 6), bool), ((1, 1), (3, 3))))
    np.testing.assert_allclose(shares.sum((0, 1)), head(maps)[0, 0], atol=1e-5)


@pytest.mark.download
def test_heat_adds_up_to_the_answer(flaws):
    assert_heat_adds_up(load_run(flaws), np.float32([part(1), part(2, (60, 20))]))


@given(st.integers(0, 99))
def test_novelty_allows_for_a_blend_of_known_cells_and_rests_on_what_is_new(seed):
    random = np.random.default_rng(seed)
    memory = random.normal(size=(20, 64)).astype("f")
    cells = (random.dirichlet(np.ones(20), (2, 4, 5)) @ memory).astype("f")
    cells[1, 2, 3] = memory[0] + 3 * null_space(memory)[:, 0]
    blends, strange = np.array(Novelty.against(cells, memory))
    assert blends.sum() < 0.3 * cdist(cells[0].reshape(20, 64), memory).min()
    assert strange.sum() > 1 and strange[2, 3] == strange.max()


@given(st.sampled_from([0.2, 0.35, 0.65, 0.8]))
def test_a_mix_is_even_unless_many_images_show_otherwise(share):
    random = np.random.default_rng(0)
    first, second = 2 * random.normal(size=(2, 4000, 3))
    labels = np.argmax((1 - share) * first + share * second + random.gumbel(size=first.shape), 1)
    assert fit_share(first, second, labels, np.ones(4000)) == share
    assert fit_share(first[:1], second[:1], labels[:1], np.ones(1)) == 0.5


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
