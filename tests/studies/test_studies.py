"""Folds, repeats, the paper's protocols and its studies."""

import json

import numpy as np
import pytest
from helpers import TINY, cases, flags, smooth, write_shapes
from PIL import Image

from recnn_pipelines import UserError, run_protocol, study
from recnn_pipelines.cli import main
from recnn_pipelines.settings import check_settings, resolve
from recnn_pipelines.storage import read_csv
from recnn_pipelines.studies.design import arms_of, catalogue
from recnn_pipelines.studies.protocols import plans_for
from recnn_pipelines.studies.tables import difference

STUDIES = catalogue()["studies"]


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
@pytest.mark.exhaustive
def test_ktd_is_folded_both_ways(tmp_path, capsys):
    (tmp_path / "KTD").mkdir()
    for number, (label, photo, patch) in enumerate(
        (c, p, n) for c in ("rice1", "wall1") for p in "abcd" for n in range(3)
    ):
        Image.fromarray(smooth(number)).save(tmp_path / "KTD" / f"{label}-{photo}-p00{patch}.png")
    out = tmp_path / "runs"
    settings = flags(TINY | {"epochs": 1, "pose": "none", "data_dir": tmp_path})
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
@pytest.mark.parametrize("name", cases(STUDIES, ["ablation", "alpha"]))
def test_every_study_runs(name, tiny, pretrained):
    images, out = tiny
    options = {"out": out, "repeats": 1, "epochs": 1, "image_size": 32, "arms": SOME.get(name)}
    done = study(name, images, **options)
    assert done.table.with_suffix(".png").stat().st_size and len(read_csv(done.table)) == len(
        done.results
    )
    trained = [arm for arm in done.results if not arm["untrained"]]
    assert len({arm["runs"][0] for arm in trained}) == len(trained) > 0
    for arm in trained:
        rows = read_csv(out / "runs" / arm["runs"][0] / "predictions.csv")
        assert arm["accuracy"]["mean"] == np.mean([row["label"] == row["truth"] for row in rows])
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
