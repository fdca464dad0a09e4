"""Folds, repeats, the paper's protocols and its studies."""

import json
from collections import Counter

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made import TINY, flags, smooth, write_shapes
from PIL import Image

from keras_recnn.models import AblatedHead
from keras_recnn.models.ablation import MODULES
from recnn_pipelines import UserError, run_protocol, study
from recnn_pipelines.cli import main
from recnn_pipelines.config import check_settings
from recnn_pipelines.data.manifest import Sample
from recnn_pipelines.data.split import assign_splits
from recnn_pipelines.evaluation.protocols import plans_for
from recnn_pipelines.storage import read_csv
from recnn_pipelines.studies.design import arms_of, catalogue
from recnn_pipelines.studies.tables import difference
from recnn_pipelines.training.recipes import resolve

STUDIES = catalogue()["studies"]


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


@pytest.mark.parametrize(
    ("name", "runs"), [("aid", [10]), ("lag", [5]), ("ktd", [5, 4]), ("mnist-rot-12k", [5])]
)
def test_the_papers_protocols(name, runs):
    plans = plans_for({"dataset": name}, "paper", None)
    assert [len(plan.runs({})) for plan in plans] == runs
    first = next(iter(plans[0].runs({}).values()))
    assert first.get("test_fraction") == (0.5 if name == "aid" else None)
    assert (
        first.get("ignore_groups", False)
        == ("ungrouped" in plans[0].name)
        == (name in ("lag", "ktd"))
    )


@pytest.mark.slow
def test_ktd_is_folded_both_ways(tmp_path, capsys):
    (tmp_path / "KTD").mkdir()
    for number, (label, photo, patch) in enumerate(
        (c, p, n) for c in ("rice1", "wall1") for p in "abcd" for n in range(3)
    ):
        Image.fromarray(smooth(number)).save(tmp_path / "KTD" / f"{label}-{photo}-p00{patch}.png")
    out, settings = (
        tmp_path / "runs",
        flags(TINY | {"epochs": 1, "pose": "none", "data_dir": tmp_path}),
    )
    assert (
        main(
            [
                "train",
                "--dataset",
                "ktd",
                "--protocol",
                "paper",
                "--lean",
                "--out",
                str(out),
                *settings,
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert "ungrouped" in printed and "by source photo" in printed and "±" in printed
    summary = json.loads((out / "summary.json").read_text())
    accuracies = [float(row["accuracy"]) for row in read_csv(out / "runs.csv")]
    assert summary["four folds by source photo"]["accuracy"]["mean"] == pytest.approx(
        np.mean(accuracies[5:])
    )
    held = [
        row for row in read_csv(out / "4fold-seed0-fold1" / "split.csv") if row["split"] == "test"
    ]
    assert len(held) == 6 and len({row["group"] for row in held}) == 2

    stamp = (out / "5fold-seed0-fold1" / "model.keras").stat().st_mtime_ns
    assert main(["train", "--resume", "--out", str(out)]) == 0
    assert (out / "5fold-seed0-fold1" / "model.keras").stat().st_mtime_ns == stamp
    with pytest.raises(UserError, match="other settings"):
        run_protocol(out=out, resume=True, epochs=3)
    with pytest.raises(UserError, match="--resume"):
        run_protocol(out=out, repeats=2)


@pytest.mark.parametrize(
    "arguments",
    ["--protocol paper", "--repeats 0", "--fold 2", "--folds 3 --fold 4", "--repeats 2 --fold 1"],
)
def test_mistaken_protocols_leave_nothing(arguments, tmp_path):
    assert main(["train", *arguments.split(), "--out", str(tmp_path / "runs")]) == 2
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("modules", MODULES)
def test_an_ablated_heads_shares_and_start_give_its_logits(modules):
    random = np.random.default_rng(0)
    maps = random.normal(size=(2, 5, 5, 6)).astype("float32")
    (head := AblatedHead(3, modules, stddev=1e-9)).build(maps.shape)
    kernel, bias = random.normal(size=(6, 3)), random.normal(size=3)
    head.start_from(np.zeros(6), np.ones(6), kernel, bias)
    np.testing.assert_allclose(
        head(maps)[:, 0], np.asarray(head.embed(maps)) @ kernel + bias, atol=1e-4
    )
    for weight in (head.selection.copy_kernel, head.selection.sum_kernel):
        weight.assign(random.normal(size=3) * 5)
    logits = np.asarray(head(maps))
    np.testing.assert_allclose(keras.ops.sum(head.shares(maps), (1, 2)), logits[:, 0], atol=1e-4)
    assert logits[:, 1].any() == ("sf" in modules)


def test_a_difference_within_the_spread_is_inconclusive():
    assert difference([0.9, 0.8, 0.7], [0.88, 0.79, 0.685], 1000)["verdict"] == "better"
    assert difference([0.9, 0.8, 0.7], [0.85, 0.83, 0.68], 1000)["verdict"] == "inconclusive"
    assert difference([0.9], [0.1], 1000)["verdict"] == "inconclusive"
    assert difference([0.9, 0.8, 0.7], [0.89, 0.79, 0.69], 100)["verdict"] == "inconclusive"


@pytest.mark.parametrize("scale", catalogue()["scales"])
@pytest.mark.parametrize("name", STUDIES)
def test_the_arms_of_a_study_all_differ(name, scale):
    arms = arms_of(name, scale, check_settings({"dataset": "aid"}), None)
    configs = [resolve(arm.settings) for arm in arms if not arm.untrained]
    assert len(set(configs)) == len(configs) > 1
    assert {arm.against for arm in arms} <= {None, *(arm.name for arm in arms)}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return write_shapes(folder / "images", {"ring": 8, "bar": 8}), folder / "out"


SOME = {
    "ablation": ["pooling", "TL + KIS", "RE-CNN"],
    "backbones": ["ResNet-18", "ResNet-18 + head", "Inception-V2"],
    "angle-step": ["45°", "75°"],
    "alpha": ["5e-2", "5e-4"],
    "initialisation": ["1e-2"],
    "optimiser": ["SGD with momentum, 20× the rate", "Adam"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_every_study_runs(name, tiny, pretrained):
    images, out = tiny
    options = {"out": out, "repeats": 1, "epochs": 1, "image_size": 32, "arms": SOME.get(name)}
    done = study(name, images, **options)
    assert done.table.with_suffix(".png").stat().st_size and len(read_csv(done.table)) == len(
        done.results
    )
    assert all(0 <= arm["accuracy"]["mean"] <= 1 for arm in done.results if not arm["untrained"])
    assert any("paper" in title for title in done.rows[0])
    by_name = {arm["name"]: arm for arm in done.results}
    if name == "rotation":
        for arm in ("P4", "TI-pooling", "RE-CNN with our pose and views"):
            assert by_name[arm]["fixed"]["0"] == by_name[arm]["fixed"]["90"]
        assert "accuracy" not in by_name["ORN"]
    if name == "backbones":
        assert by_name["ResNet-18 + head"]["parameters"] == by_name["ResNet-18"]["parameters"] + 4
        assert (
            by_name["Inception-V2"]["speed"] > 0 and "needs" in by_name["Inception-V2"]["untrained"]
        )
    if name == "ablation":
        runs = set((out / "runs").iterdir())
        assert (
            study(name, images, **options).rows == done.rows
            and set((out / "runs").iterdir()) == runs
        )
