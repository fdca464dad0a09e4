"""Small flaws: planted ones on textures, and real ones on screws.

    python benchmarks/defects.py --data data [planted] [screws]

One texture image in twenty gets one defect, anywhere up to the corners. Crops of one source patch
form a group, so the test textures are unseen.
"""

import argparse
import csv
import json
from pathlib import Path

import harness
import numpy as np
from PIL import Image, ImageDraw

from recnn_pipelines import load_run

SIDE, IMAGES = 224, 2000
# The grey levels that a defect may have. Every defect is a spot 8 to 14 px wide or a scratch 3 px
# wide and 16 to 28 px long, so at most 0.3% of the image.
KINDS = {"dark": (20,), "dark or bright": (20, 235)}


def plant(textures: Path, folder: Path, greys: tuple[int, ...], seed: int) -> Path:
    """Writes the images and returns their label table."""
    random, sources = np.random.default_rng(seed), sorted(textures.glob("*/*"))
    folder.mkdir(parents=True, exist_ok=True)
    rows = [("image", "label", "group")]
    for number, order in enumerate(random.permutation(IMAGES)):
        source = sources[number % len(sources)]
        image = Image.open(source).convert("L").rotate(90 * int(random.integers(4)))
        left, top = random.integers(image.width - SIDE, size=2).tolist()
        image = image.crop((left, top, left + SIDE, top + SIDE))
        place, bad = random.uniform(8, SIDE - 8, 2), order < IMAGES // 20
        if bad:
            pen, grey = ImageDraw.Draw(image), int(random.choice(greys))
            if random.random() < 0.5:
                radius = random.uniform(4, 7)
                pen.ellipse((*(place - radius), *(place + radius)), grey)
            else:
                angle = random.uniform(0, np.pi)
                half = random.uniform(8, 14) * np.array([np.cos(angle), np.sin(angle)])
                pen.line((*(place - half), *(place + half)), grey, 3)
        image.save(folder / f"{number}.png", compress_level=1)
        rows.append((str(number), "defect" if bad else "good", source.name))
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "labels.csv"


def planted(options: argparse.Namespace) -> None:
    """The default, and `--head pool`, on the planted defects and on half of the screws."""
    work = harness.fresh(options.work / "defects")
    sets = {
        kind: plant(options.data / "kylberg6", work / kind, greys, seed=1)
        for kind, greys in KINDS.items()
    }
    rows = [("flaws", "head", "AUC", "recall at 2% false alarms", "log loss of the head alone")]
    for name, source in (sets | {"screws": options.data / "screw"}).items():
        for head in ("recnn", "pool"):
            run, data = work / f"{name}-{head}", ("--dataset", source, "--test-fraction", 0.5)
            settings = ("--positive", "defect", "--head", head, "--lean", "--out", run)
            harness.recnn("train", *data, *settings, cache=work / "cache")
            answers = harness.read_csv(run / "predictions.csv")
            scores = np.array([float(row["defect"]) for row in answers])
            bad = np.array([row["truth"] == "defect" for row in answers])
            recall = np.mean(scores[bad] > np.quantile(scores[~bad], 0.98))
            metrics = json.loads((run / "metrics.json").read_text())
            alone = min(epoch["val_log_loss"] for epoch in metrics["history"])
            figures = f"{metrics['test']['auc']:.3f}", f"{recall:.0%} of {bad.sum()}"
            rows.append((name, head, *figures, f"{alone:.2f}"))
            print(*rows[-1], metrics["tried"], flush=True)
    harness.publish(options, "defects", harness.table(rows))


def pointing(run: Path, masks: Path) -> float:
    """The share of test flaws whose heat peaks within 3% of the side from their mask."""
    flawed = [row for row in harness.read_csv(run / "predictions.csv") if row["truth"] != "good"]
    paths, hits = [Path(row["path"]) for row in flawed], []
    for path, answer in zip(paths, load_run(run).stream(paths), strict=True):
        heat = answer.heat.on_image() * (-1 if answer.label == "good" else 1)
        peak = np.unravel_index(heat.argmax(), heat.shape)
        flaw = np.argwhere(np.asarray(Image.open(masks / path.name)))
        hits.append(np.hypot(*(flaw - peak).T).min() <= 0.03 * len(heat))
    return float(np.mean(hits))


def screws(options: argparse.Namespace) -> None:
    """MVTec's own split, whose training part is all good, with a few of its flawed parts moved in.

    The ten that may move are never tested on.
    """
    work, files = harness.fresh(options.work / "screws"), sorted(options.data.glob("screw/*/*"))
    flawed = [file for file in files if file.parent.name != "good"]
    movable = np.random.default_rng(0).permutation(np.array(flawed))[:10].tolist()
    rows = [("training", "AUC", "flaws caught", "false alarms", "heat on the flaw")]

    def add(name: str, run: Path) -> None:
        test = json.loads((run / "metrics.json").read_text())["test"]
        on_flaw = pointing(run, options.data / "screw-masks/defect")
        rates = test["sensitivity"], 1 - test["specificity"], on_flaw
        rows.append((name, f"{test['auc']:.3f}", *(f"{rate:.0%}" for rate in rates)))
        print(*rows[-1], flush=True)

    if (half := options.work / "accuracy/screw-0").exists():
        add("half of all, `--positive defect`", half)
    for count in (0, 3, 10):
        with (table := work / f"{count}.csv").open("w", newline="") as stream:
            (writer := csv.writer(stream)).writerow(("path", "label", "split"))
            for file in sorted(set(files) - set(movable[count:])):
                split = "train" if file in movable or file.name.startswith("train") else "test"
                writer.writerow((file.absolute(), file.parent.name, split))
        arguments = ("--dataset", table, "--normal", "good", "--lean", "--out", work / f"{count}")
        harness.recnn("train", *arguments, cache=work / "cache")
        add(f"320 good and {count} flawed, `--normal good`", work / f"{count}")
    harness.publish(options, "screws", harness.table(rows))


if __name__ == "__main__":
    harness.run_parts(__doc__, planted, screws)
