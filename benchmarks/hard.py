"""The `auto` recipe beside a MobileNetV3 fine-tune, on sets where mistakes are common.

    python benchmarks/hard.py --data data --seeds 1 [--sets screw idrid]

Each time is a whole process with a cold cache. Both learn from the same images.
"""

import json

import harness
import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

# What `--dataset` is given and the other flags, then the peer's size and its number of examples.
SETS = {
    "screw": ("screw --test-fraction 0.5 --positive defect", 320, 2400),
    "magnetic": ("magnetic.csv --test-fraction 0.4", 320, 3200),
    "blood": ("blood --test-fraction 0.5", 192, 5000),
    "mirabest": ("mirabest --test-fraction 0.4", 160, 4000),
    "idrid": ("idrid", 192, 3200),
    "ucmerced": ("ucmerced --test-fraction 0.5", 192, 5000),
    "acrima": ("acrima --test-fraction 0.5", 192, 2400),
}


def mean_auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return np.mean([roc_auc_score(labels == c, probabilities[:, c]) for c in np.unique(labels)])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    work = harness.fresh(options.work / "hard")
    rows = [
        ("set", "AUC", "area above the curve, ours over timm's", "balanced accuracy", "seconds")
    ]
    for name in options.sets:
        flags, size, examples = SETS[name]
        (source, *others), figures = flags.split(), []
        for seed in range(options.seeds):
            run = work / f"{name}-{seed}"
            data = ("--dataset", options.data / source, *others, "--seed", seed, "--out", run)
            ours = harness.recnn(
                "train", *data, "--recipe", "auto", cache=harness.fresh(work / "cache")
            )
            test = json.loads((run / "metrics.json").read_text())["test"]
            peer = harness.timm(options, "small", run / "split.csv", seed, size, examples)
            labels, scores = map(np.array, json.loads(peer.output).values())
            balanced = balanced_accuracy_score(labels, scores.argmax(1))
            figures.append(
                [
                    (test["auc"], mean_auc(labels, scores)),
                    (test["balanced_accuracy"], balanced),
                    (ours.seconds, peer.seconds),
                ]
            )
            print(name, seed, figures[-1], f"{ours.peak_bytes / 2**30:.1f} GiB", flush=True)
        auc, balanced, seconds = np.mean(figures, 0)
        rows.append(
            (
                name,
                "{:.4f} ({:.4f})".format(*auc),
                f"{(1 - auc[0]) / (1 - auc[1]):.2f}",
                "{:.1%} ({:.1%})".format(*balanced),
                "{:.0f} ({:.0f})".format(*seconds),
            )
        )
    harness.publish(options, "hard", harness.table(rows))


if __name__ == "__main__":
    main()
