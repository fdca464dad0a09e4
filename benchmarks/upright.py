"""The straighteners: their errors, the two searches, retrieval, and large files.

    python benchmarks/upright.py --data data [PART ...]

The parts are shipped, detectors, retrieval and files. The detectors train on miniplaces/train in
the data folder, and are kept in the scratch folder.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import harness
import numpy as np
from PIL import Image

from recnn_pipelines import evaluate_retrieval, evaluate_upright, load_straightener, train_upright
from recnn_pipelines.commands.retrieve import CURVES
from recnn_pipelines.inference.estimate import decide

SAMPLE = 300
SIDEWAYS = ("100900", "101001", "121401")
ERRORS = ("mean", "median", "within 2°", "within 5°", "within 10°")


def evaluated(options: argparse.Namespace, name: str, *what: Any, **how: Any) -> dict[str, Any]:
    out = harness.fresh(options.work / "upright" / name)
    return evaluate_upright(*what, out=out, **how).metrics["test"]


def errors(found: dict[str, Any]) -> list[str]:
    shares = [f"{found[f'within_{limit}']:.1%}" for limit in (2, 5, 10)]
    return [f"{found['mean_error']:.2f}°", f"{found['median_error']:.2f}°", *shares]


def halved_copies(options: argparse.Namespace, folder: str) -> Path:
    """The control for `halve`: as few pixels, but the marks of turning stay."""
    copies = harness.fresh(options.work / "upright" / f"{folder}-small")
    for file in (options.data / folder).rglob("*.jpg"):
        target = copies / file.relative_to(options.data / folder).with_suffix(".png")
        target.parent.mkdir(exist_ok=True)
        Image.open(file).reduce(2).save(target)
    return copies


def shipped(options: argparse.Namespace) -> None:
    rows = [
        ("photos", *ERRORS, "turned: brought within 5°", "upright: changed", "calibration error")
    ]
    for name, folder, how in (
        ("sun18", "sun18", {}),
        ("sun18, halved and re-saved", "sun18", {"halve": True, "photos": 1000}),
        ("sun18, halved before turning", halved_copies(options, "sun18"), {"photos": 1000}),
        ("holidays300", "holidays300", {}),
        ("holidays300, halved and re-saved", "holidays300", {"halve": True}),
    ):
        found = evaluated(options, name, None, options.data / folder, **how)
        acts = (f"{found['turned_brought_within_5']:.1%}", f"{found['upright_changed']:.2%}")
        rows.append(
            (
                f"{name} ({found['photos']:,})",
                *errors(found),
                *acts,
                f"{found['calibration_error']:.3f}",
            )
        )
    straightener = load_straightener()
    estimates = {
        n: straightener.estimate(options.data / "holidays300" / f"{n}.jpg") for n in SIDEWAYS
    }
    sideways = ", ".join(
        f"{n} {each.angle:+.0f}° ({decide(each)[0]})" for n, each in estimates.items()
    )
    text = f"{harness.table(rows)}\n\nThe Holidays photos that lie sideways: {sideways}."
    harness.publish(options, "shipped", text)
    if options.publish:
        shutil.copy(
            options.work / "upright" / "sun18" / "plots.png",
            harness.DOCS / "images" / "upright.png",
        )


def detectors(options: argparse.Namespace) -> None:
    runs = {
        model: train_upright(
            options.data / "miniplaces" / "train",
            out=options.work / "upright" / f"run-{model}",
            resume=True,
            model=model,
            stretch=1.4,
            test_fraction=0.005,
        )
        for model in ("hog-svm", "3-cnn", "3t-cnn", "6t-cnn")
    }
    rows = [("model", "search", *ERRORS, "evaluations", "ms a photo")]
    cases = [(model, "bayes") for model in runs]
    cases.insert(3, ("3t-cnn", "exhaustive"))
    for model, search in (*cases, ("shipped", "")):
        how = {"photos": SAMPLE, "search": search or "bayes"}
        found = evaluated(
            options, f"{model}-{search}", runs.get(model), options.data / "sun18", **how
        )
        cost = (f"{found['evaluations']:.1f}", f"{1000 * found['seconds_per_photo']:.0f}")
        rows.append((model, search, *errors(found), *cost))
    harness.publish(options, "detectors", harness.table(rows))
    if options.publish:
        shutil.copy(
            options.work / "upright" / "3t-cnn-bayes" / "plots.png",
            harness.DOCS / "images" / "detector.png",
        )


def retrieval(options: argparse.Namespace) -> None:
    out = harness.fresh(options.work / "upright" / "retrieval")
    found = evaluate_retrieval(None, options.data / "holidays300", out=out).metrics
    rows = [
        ("query", "mAP, mean over 12 angles", "of the upright mAP"),
        ("upright", f"{found['upright']:.3f}", ""),
    ]
    rows += [
        (CURVES[n], f"{v:.3f}", f"{v / found['upright']:.1%}") for n, v in found["mean"].items()
    ]
    harness.publish(options, "retrieval", harness.table(rows))
    if options.publish:
        shutil.copy(out / "retrieval.png", harness.DOCS / "images")


def files(options: argparse.Namespace) -> None:
    """Holidays photos, enlarged to 4000×3000 and given grain, to weigh what real ones do."""
    work = harness.fresh(options.work / "upright" / "files")
    grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 3), "int16")
    originals = sorted((options.data / "holidays300").glob("*.jpg"))[5::80][:10]
    rows = [("12-megapixel JPEGs", "files", "seconds", "peak memory", "actions")]
    for name, angle, copies in (
        ("upright", 0, 1),
        ("upright", 0, 10),
        ("sideways", 90, 10),
        ("tilted", 20, 10),
    ):
        photos = harness.fresh(work / "photos")
        for file in originals:
            turned = Image.open(file).convert("RGB").rotate(angle, Image.Resampling.BICUBIC)
            large = np.asarray(turned.resize((4000, 3000))) + grain
            Image.fromarray(large.clip(0, 255).astype("uint8")).save(photos / file.name, quality=92)
            for copy in range(1, copies):
                (photos / f"{copy}-{file.name}").hardlink_to(photos / file.name)
        cost = harness.recnn("straighten", photos, "--out", harness.fresh(work / "out"), cache=work)
        actions = [line.rpartition(",")[2] for line in cost.output.splitlines()[1:]]
        counts = ", ".join(f"{actions.count(each)} {each}" for each in sorted(set(actions)))
        rows.append(
            (name, len(actions), f"{cost.seconds:.1f}", f"{cost.peak_bytes / 1e9:.1f} GB", counts)
        )
    harness.publish(options, "files", harness.table(rows))


if __name__ == "__main__":
    harness.run_parts(__doc__, shipped, detectors, retrieval, files)
