"""The default beside a MobileNetV3 fine-tune in timm, on easy sets and on hard ones.

    python benchmarks/accuracy.py --data data [--sets screw idrid] [--seeds 3]

Each time is a whole process with a cold cache and the weights already downloaded. Ours includes
calibration, the report and the SavedModel; the peer only trains and tests. Both learn from the same
images. The results gather in the scratch folder, so the sets can be run over several calls.
"""

import argparse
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


def measure(options: argparse.Namespace, work: Path, name: str, seed: int) -> dict[str, list]:
    """For each method: its AUC, its balanced accuracy and its seconds."""
    flags, sizes, examples = SETS[name]
    (source, *others), run = flags.split(), harness.fresh(work / f"{name}-{seed}")
    data = ("--dataset", options.data / source, *others, "--seed", seed, "--out", run)
    ours = harness.recnn("train", *data, cache=harness.fresh(work / "cache"))
    test = json.loads((run / "metrics.json").read_text())["test"]
    found = {OURS: [test["auc"], test["balanced_accuracy"], ours.seconds, ours.peak_bytes / 2**30]}
    split, precision = run / "split.csv", {"PEER_FLOAT32": 1} if options.float32 else {}
    for size in sizes[: options.sizes]:
        peer = harness.timm(options, "small", split, seed, size, examples, **precision)
        found[f"MobileNetV3, {size} px{', float32' * options.float32}"] = figures(peer)
    if name in options.resnet:
        found["ResNet-50, 224 px"] = figures(harness.timm(options, "finetune", split, seed))
    return found


def rows(name: str, runs: list[dict[str, list]]) -> list[tuple]:
    """Against the better size of each network, chosen on the test images in the peer's favour."""
    means = {who: np.mean([run[who] for run in runs], 0) for who in runs[0]}
    ours, by_network = means.pop(OURS), dict[str, str]()
    for who in sorted(means, key=lambda who: means[who][0]):
        by_network[who.partition(",")[0]] = who
    return [
        (
            name,
            len(runs),
            who,
            f"{ours[0]:.4f} ({means[who][0]:.4f})",
            f"{(1 - ours[0]) / max(1 - means[who][0], 1e-9):.2f}" if ours[0] < 0.999 else "",
            f"{ours[1]:.1%} ({means[who][1]:.1%})",
            f"{ours[2]:.0f} ({means[who][2]:.0f})",
            f"{ours[3]:.1f} GiB",
        )
        for who in sorted(by_network.values())
    ]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sets", nargs="*", default=list(SETS), choices=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sizes", type=int, default=2, help="how many of its sizes the peer tries")
    parser.add_argument("--resnet", nargs="*", default=["ucmerced"], help="sets for ResNet-50 too")
    parser.add_argument("--float32", action="store_true", help="deny the peer bfloat16")
    options = parser.parse_args()
    work = (options.work / ("accuracy" + "-float32" * options.float32)).absolute()
    file = work / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    for name in options.sets:
        results[name] = [measure(options, work, name, seed) for seed in range(options.seeds)]
        file.write_text(json.dumps(results))
        print(name, results[name], flush=True)
    table = [row for name in SETS if name in results for row in rows(name, results[name])]
    harness.publish(options, work.name, harness.table([HEADER, *table]))


if __name__ == "__main__":
    main()
