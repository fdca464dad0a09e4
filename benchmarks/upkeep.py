"""What comes after the first run: an update, folds, wrong labels and unknown classes.

    python benchmarks/upkeep.py --data data [update] [folds] [suspects] [unknown]

Times are of whole processes, and the first run of each pair has a cold cache.
"""

import argparse
import csv
import json
import os
from pathlib import Path

import harness
import numpy as np
from sklearn.metrics import roc_auc_score

from recnn_pipelines import load_run, train


def write_table(file: Path, labels: dict[Path, str]) -> Path:
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("path", "label"), *labels.items()])
    return file


def scenes(options: argparse.Namespace, name: str = "ucmerced") -> dict[Path, str]:
    return {file: file.parent.name for file in sorted(options.data.absolute().glob(f"{name}/*/*"))}


def accuracy(run: Path) -> str:
    return f"{json.loads((run / 'metrics.json').read_text())['test']['accuracy']:.1%}"


def update(options: argparse.Namespace) -> None:
    rows = [("set", "run", "images", "seconds", "test accuracy")]
    for data_name in ("ucmerced", "AID"):
        work, labels = harness.fresh(options.work / "update"), scenes(options, data_name)
        fewer = {file: label for n, (file, label) in enumerate(labels.items()) if n % 11}
        for name, own, more in (
            ("first", fewer, ()),
            ("update", labels, ("--from", work / "first")),
        ):
            data = ("--dataset", write_table(work / f"{name}.csv", own), "--out", work / name)
            cost = harness.recnn("train", *data, *more, cache=work / "cache")
            figures = f"{len(own):,}", f"{cost.seconds:.0f}", accuracy(work / name)
            rows.append((data_name, name, *figures))
    harness.publish(options, "update", harness.table(rows))


def folds(options: argparse.Namespace) -> None:
    rows = [("ACRIMA", "seconds", "accuracy")]
    for name, more in (("one run", ()), ("`--folds 5`", ("--folds", 5))):
        work = harness.fresh(options.work / "folds")
        data = ("--dataset", options.data / "acrima", "--out", work / "run")
        cost = harness.recnn("train", *data, *more, cache=work / "cache")
        rows.append((name, f"{cost.seconds:.0f}", accuracy(work / "run")))
    harness.publish(options, "folds", harness.table(rows))


def suspects(options: argparse.Namespace) -> None:
    work, labels = harness.fresh(options.work / "suspects"), scenes(options)
    random, classes = np.random.default_rng(0), sorted(set(labels.values()))
    swapped = random.permutation(np.array(list(labels)))[: len(labels) // 20].tolist()
    for file in swapped:
        labels[file] = random.choice([name for name in classes if name != labels[file]])
    data = ("--dataset", write_table(work / "labels.csv", labels), "--out", work / "run")
    harness.recnn("train", *data, cache=work / "cache")
    top = harness.read_csv(work / "run" / "suspects.csv")[: len(swapped)]
    found = [row for row in top if Path(row["path"]) in swapped]
    mended = sum(row["suggestion"] == Path(row["path"]).parent.name for row in found)
    harness.publish(
        options,
        "suspects",
        f"Of {len(swapped)} swapped labels, {len(found)} are among the first {len(swapped)} "
        f"suspects, and {mended} of those have their true label as the suggestion.",
    )


def unknown(options: argparse.Namespace) -> None:
    work, labels = harness.fresh(options.work / "unknown"), scenes(options)
    os.environ["RECNN_CACHE_DIR"] = str(work / "cache")
    random, figures = np.random.default_rng(2027), []
    rows = [("left out", "AUROC", "of them flagged", "of test images flagged")]
    for draw in range(5):
        left_out = sorted(random.permutation(sorted(set(labels.values())))[:5].tolist())
        known = {file: label for file, label in labels.items() if label not in left_out}
        table = write_table(work / f"{draw}.csv", known)
        run = train(table, out=work / f"{draw}", test_fraction=0.5, lean=True)
        tests = harness.read_csv(run.predictions_file)
        answers = load_run(run).predict([file for file in labels if file not in known])
        scores = [float(row["unfamiliar_score"]) for row in tests]
        scores += [answer.unfamiliar_score for answer in answers]
        auroc = roc_auc_score(np.arange(len(scores)) >= len(tests), scores)
        flagged = np.mean([answer.unfamiliar for answer in answers])
        figures.append(
            (", ".join(left_out), auroc, flagged, run.metrics()["test"]["unfamiliar_share"])
        )
    figures.append(("mean", *np.mean([each[1:] for each in figures], 0)))
    rows += [(name, f"{a:.3f}", f"{b:.0%}", f"{c:.1%}") for name, a, b, c in figures]
    harness.publish(options, "unknown", harness.table(rows))


if __name__ == "__main__":
    harness.run_parts(__doc__, update, folds, suspects, unknown)
