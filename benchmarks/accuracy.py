"""The default beside a MobileNetV3 fine-tune in timm, on easy sets and on hard ones.

    python benchmarks/accuracy.py --data data [--sets screw idrid] [--seeds 3]

Each time is a whole process with a cold cache and the weights already downloaded. Ours includes
calibration, the report and the SavedModel; the peer only trains and tests. Both learn from the same
images. The results gather in accuracy.json beside this script, and a later call measures only what
is missing there, so remove what a change outdates.
"""

import argparse
import itertools
import json
from pathlib import Path

import harness
import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from recnn_pipelines.runs.folder import RunFolder
from recnn_pipelines.settings import check_settings, resolve
from recnn_pipelines.training.prepare import prepare

# The source and our other settings, then the peer's sizes and its number of examples.
SETS = {
    "screw": ("screw", {"test_fraction": 0.5, "positive": "defect"}, (320, 192), 2400),
    "magnetic": ("magnetic.csv", {"test_fraction": 0.4}, (320, 192), 3200),
    "blood": ("blood", {"test_fraction": 0.5}, (192, 320), 5000),
    "mirabest": ("mirabest", {"test_fraction": 0.4}, (160, 224), 4000),
    "idrid": ("idrid", {}, (320, 192), 3200),
    "ucmerced": ("ucmerced", {"test_fraction": 0.5}, (192, 256), 5000),
    "acrima": ("acrima", {"test_fraction": 0.5}, (192, 256), 2400),
    "AID": ("AID", {"test_fraction": 0.5}, (192, 160), 20_000),
}
OURS, RESNET = "keras-recnn", "ResNet-50, 224 px"
HEADER = ("set", "seeds", "peer", "AUC", "ratio", "balanced accuracy", "seconds", "our peak memory")


def figures(peer: harness.Cost) -> list[float]:
    labels, scores = map(np.array, json.loads(peer.output).values())
    auc = np.mean([roc_auc_score(labels == c, scores[:, c]) for c in np.unique(labels)])
    return [float(auc), balanced_accuracy_score(labels, scores.argmax(1)), peer.seconds]


def train_ours(options: argparse.Namespace, work: Path, name: str, seed: int) -> list[float]:
    source, settings, _, _ = SETS[name]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    run = harness.fresh(work / f"{name}-{seed}")
    data = ("--dataset", options.data / source, *flags, "--seed", seed, "--out", run)
    cost = harness.recnn("train", *data, cache=harness.fresh(work / "cache"))
    test = json.loads((run / "metrics.json").read_text())["test"]
    return [test["auc"], test["balanced_accuracy"], cost.seconds, cost.peak_bytes / 2**30]


def write_split(options: argparse.Namespace, work: Path, name: str, seed: int) -> Path:
    """The split that our run with this seed has."""
    source, settings, _, _ = SETS[name]
    given = check_settings({"dataset": options.data / source, "seed": seed, **settings})
    prepare(resolve(given), run := RunFolder(harness.fresh(work / "split")), lambda: None)
    return run.split_file


def measure(
    options: argparse.Namespace, work: Path, name: str, seed: int, runs: list[dict]
) -> None:
    """Adds each method's AUC, balanced accuracy and seconds to `runs[seed]`.

    The peer tries both sizes on the first seed, and keeps the one that tested better.
    """
    (_, _, sizes, examples), found = SETS[name], runs[seed]
    if OURS not in found and "ours" in options.methods:
        found[OURS] = train_ours(options, work, name, seed)
    peers = {f"MobileNetV3, {size} px": size for size in sizes}
    if not found.keys() & peers.keys() and "peer" in options.methods:
        split, chosen = write_split(options, work, name, seed), runs[0].keys() & peers.keys()
        tested = {
            who: figures(harness.timm(options, "small", split, seed, peers[who], examples))
            for who in chosen or peers
        }
        found |= [max(tested.items(), key=lambda each: each[1][0])]
    if RESNET not in found and name in options.resnet and not seed:
        split = write_split(options, work, name, seed)
        found[RESNET] = figures(harness.timm(options, "finetune", split, seed))


def row(name: str, runs: list[dict], who: str) -> tuple:
    runs = [run for run in runs if who in run and OURS in run]
    ours, peer = (np.mean([run[each] for run in runs], 0) for each in (OURS, who))
    first = runs[0]  # Only this seed is timed, so the others may share the machine.
    return (
        name,
        len(runs),
        who,
        f"{ours[0]:.4f} ({peer[0]:.4f})",
        f"{(1 - ours[0]) / (1 - peer[0]):.2f}" if peer[0] < 0.998 else "",
        f"{ours[1]:.1%} ({peer[1]:.1%})",
        f"{first[OURS][2]:.0f} ({first[who][2]:.0f})",
        f"{ours[3]:.1f} GiB",
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sets", nargs="*", default=list(SETS), choices=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--resnet", nargs="*", default=["ucmerced"], help="sets for ResNet-50 too")
    parser.add_argument("--methods", nargs="*", default=["ours", "peer"], choices=("ours", "peer"))
    options = parser.parse_args()
    work, file = (options.work / "accuracy").absolute(), harness.HERE / "accuracy.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    for seed, name in itertools.product(range(options.seeds), options.sets):
        if len(runs := results.setdefault(name, [])) == seed:
            runs.append({})
        measure(options, work, name, seed, runs)
        file.write_text(json.dumps(results, indent=1))
        print(name, seed, runs[seed], flush=True)
    firsts = {name: results[name][0] for name in SETS if name in results}
    pairs = [(name, who) for name, first in firsts.items() if OURS in first for who in first]
    table = [row(name, results[name], who) for name, who in pairs if who != OURS]
    harness.publish(options, "accuracy", harness.table([HEADER, *table]))


if __name__ == "__main__":
    main()
