"""The default beside a MobileNetV3 fine-tune in timm, on easy sets and on hard ones.

    python benchmarks/accuracy.py --data data [--sets screw idrid] [--seeds 3]

Each time is a whole process with a cold cache and the weights already downloaded. Ours includes
calibration, the report and the SavedModel; the peer only trains and tests. Both learn from the same
images. The results gather in the scratch folder, and a later call measures only what is missing.
"""

import argparse
import itertools
import json
from pathlib import Path

import harness
import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

# What `--dataset` is given and the other flags, then the peer's sizes and its number of examples.
SETS = {
    "screw": ("screw --test-fraction 0.5 --positive defect", (320, 192), 2400),
    "magnetic": ("magnetic.csv --test-fraction 0.4", (320, 192), 3200),
    "blood": ("blood --test-fraction 0.5", (192, 320), 5000),
    "mirabest": ("mirabest --test-fraction 0.4", (160, 224), 4000),
    "idrid": ("idrid", (320, 192), 3200),
    "ucmerced": ("ucmerced --test-fraction 0.5", (192, 256), 5000),
    "acrima": ("acrima --test-fraction 0.5", (192, 256), 2400),
    "AID": ("AID --test-fraction 0.5", (192, 160), 20_000),
}
OURS = "keras-recnn"
HEADER = ("set", "seeds", "peer", "AUC", "ratio", "balanced accuracy", "seconds", "our peak memory")


def figures(peer: harness.Cost) -> list[float]:
    labels, scores = map(np.array, json.loads(peer.output).values())
    auc = np.mean([roc_auc_score(labels == c, scores[:, c]) for c in np.unique(labels)])
    return [auc, balanced_accuracy_score(labels, scores.argmax(1)), peer.seconds]


def measure(options: argparse.Namespace, work: Path, name: str, earlier: list[dict]) -> dict:
    """For each method, on the next seed: its AUC, its balanced accuracy and its seconds.

    The peer tries both sizes on the first seed, and keeps the one that tested better.
    """
    (flags, sizes, examples), seed = SETS[name], len(earlier)
    (source, *others), run = flags.split(), harness.fresh(work / f"{name}-{seed}")
    data = ("--dataset", options.data / source, *others, "--seed", seed, "--out", run)
    ours = harness.recnn("train", *data, cache=harness.fresh(work / "cache"))
    test = json.loads((run / "metrics.json").read_text())["test"]
    found = {OURS: [test["auc"], test["balanced_accuracy"], ours.seconds, ours.peak_bytes / 2**30]}
    split, peers = run / "split.csv", {f"MobileNetV3, {size} px": size for size in sizes}
    tested = {
        who: figures(harness.timm(options, "small", split, seed, size, examples))
        for who, size in peers.items()
        if not earlier or who in earlier[0]
    }
    found |= [max(tested.items(), key=lambda each: each[1][0])]
    if name in options.resnet and not earlier:
        found["ResNet-50, 224 px"] = figures(harness.timm(options, "finetune", split, seed))
    return found


def row(name: str, runs: list[dict], who: str) -> tuple:
    runs = [run for run in runs if who in run]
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
    options = parser.parse_args()
    work = (options.work / "accuracy").absolute()
    file = work / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    for seed, name in itertools.product(range(options.seeds), options.sets):
        if len(earlier := results.get(name, [])) == seed:
            results[name] = [*earlier, measure(options, work, name, earlier)]
            file.write_text(json.dumps(results))
            print(name, seed, results[name][-1], flush=True)
    pairs = [(name, who) for name in SETS if name in results for who in results[name][0]]
    table = [row(name, results[name], who) for name, who in pairs if who != OURS]
    harness.publish(options, "accuracy", harness.table([HEADER, *table]))


if __name__ == "__main__":
    main()
