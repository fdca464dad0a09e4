"""The figures of docs/paper.md: the studies on ucmerced, and the digits.

    python benchmarks/paper.py --data data [PART ...]

The parts are ablation, rotation, backbones and digits. Runs are kept in the scratch folder, so a
part that is repeated goes on where it stopped.
"""

import argparse
import shutil
from pathlib import Path

import harness

from recnn_pipelines import study
from recnn_pipelines.runs.folder import RunFolder

FOUR_LAYERS = "--pose none --field full --image-size 28 --dropout 0.2 --label-smoothing 0"
# The set, what is trained, its flags, and the paper's error.
DIGITS = (
    ("mnist-rot-12k", "four-layer RE-CNN", f"{FOUR_LAYERS} --epochs 30", "1.92%"),
    ("mnist-rot-12k", "`digits`", "--recipe digits", ""),
    ("mnist-rot", "four-layer RE-CNN", f"{FOUR_LAYERS} --epochs 8", "1.31%"),
    ("mnist-rot", "`digits`", "--recipe digits --epochs 10", ""),
)


def _study(options: argparse.Namespace, name: str, images: Path | None = None) -> None:
    done = study(name, images or options.data / "ucmerced", out=options.work / "studies")
    harness.publish(options, name, f"{done.scale}.\n\n{harness.table(done.rows)}", "paper.md")
    if options.publish and name == "rotation":
        shutil.copy(done.table.with_suffix(".png"), harness.DOCS / "images")


def ablation(options: argparse.Namespace) -> None:
    _study(options, "ablation")


def rotation(options: argparse.Namespace) -> None:
    _study(options, "rotation")


def backbones(options: argparse.Namespace) -> None:
    """On two images of every five, as Swin-T alone would take most of the hour on all."""
    images = options.work / "ucmerced-40"
    for number, file in enumerate(sorted((options.data / "ucmerced").glob("*/*.jpg"))):
        copy = images / file.parent.name / file.name
        if number % 5 < 2 and not copy.exists():  # A new copy would start the study afresh.
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    _study(options, "backbones", images)


def digits(options: argparse.Namespace) -> None:
    rows = [("set", "model", "flags", "test error", "95% interval", "minutes", "paper")]
    for number, (name, model, flags, paper) in enumerate(DIGITS):
        run = RunFolder(options.work / "digits" / str(number))
        clock = run.path.with_suffix(".seconds")
        if not run.finished:
            call = (
                "train",
                "--dataset",
                name,
                "--data-dir",
                options.data,
                "--lean",
                *flags.split(),
            )
            cost = harness.recnn(
                *call, "--out", harness.fresh(run.path), cache=options.work / "cache"
            )
            clock.write_text(str(cost.seconds))
        test = run.metrics()["test"]
        interval = " to ".join(f"{1 - end:.2%}" for end in test["intervals"]["accuracy"][::-1])
        minutes = f"{float(clock.read_text()) / 60:.0f}"
        rows.append(
            (name, model, f"`{flags}`", f"{1 - test['accuracy']:.2%}", interval, minutes, paper)
        )
    harness.publish(options, "digits", harness.table(rows), "paper.md")


if __name__ == "__main__":
    harness.run_parts(__doc__, ablation, rotation, backbones, digits)
