"""Accuracy against time, for keras-recnn and its peers on the same splits.

    python benchmarks/accuracy.py --data data --sets ucmerced:3 acrima:3 AID:1

Each time is a whole process with a cold cache and the weights already downloaded. Ours includes
calibration, the report and the SavedModel; the peers only train and test. Half of each set is for
testing, and the peers train on the images that we train on.
"""

import json
from collections import defaultdict
from pathlib import Path

import harness
import numpy as np
from matplotlib.figure import Figure

OURS, TIMM = "keras-recnn", "timm fine-tune"


def right_answers(table: Path) -> list[bool]:
    return [row["label"] == row["truth"] for row in harness.read_csv(table)]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--sets", nargs="+", default=["ucmerced:3", "acrima:3", "AID:1"], metavar="NAME:SEEDS"
    )
    parser.add_argument(
        "--keras-on", nargs="*", default=["acrima"], help="sets for the slow stock Keras, one seed"
    )
    options = parser.parse_args()
    work = harness.fresh(options.work / "accuracy")
    results: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for name, seeds in (each.split(":") for each in options.sets):
        for seed in range(int(seeds)):
            run, cache = work / f"{name}-{seed}", harness.fresh(work / "cache")

            def note(who: str, seconds: float, right: list[bool], name: str = name) -> None:
                results[name][who].append((seconds, right))
                (work / "results.json").write_text(json.dumps(results))
                print(f"{name}, {who}: {np.mean(right):.2%} in {seconds:.1f} s", flush=True)

            data = ("--dataset", options.data / name, "--test-fraction", 0.5, "--seed", seed)
            cost = harness.recnn("train", *data, "--out", run, cache=cache)
            note(OURS, cost.seconds, right_answers(run / "predictions.csv"))
            split = run / "split.csv"
            peers = {
                TIMM: harness.timm(options, "finetune", split, seed, work / "timm.pt"),
                "timm frozen + logistic regression": harness.timm(options, "frozen", split),
            }
            if name in options.keras_on and seed == 0:
                peers["stock Keras fine-tune"] = harness.stock_keras("finetune", split, seed)
            for who, peer in peers.items():
                note(who, peer.seconds, json.loads(peer.output)["right"])
            again = harness.recnn("evaluate", run, "--views", 4, cache=cache)
            four = right_answers(run / "evaluations" / "views-4" / "predictions.csv")
            note(f"{OURS}, then `evaluate --views 4`", cost.seconds + again.seconds, four)
    harness.publish(options, "accuracy", harness.table(rows(results)))
    plot(results, (harness.DOCS / "images" if options.publish else work) / "accuracy-time.png")


def rows(results: dict) -> list[tuple]:
    lines = [
        (
            "set",
            "method",
            "seeds",
            "accuracy",
            "points over timm (95% interval)",
            "seconds",
            "timm's time over this",
        )
    ]
    for name, methods in results.items():
        for who, runs in methods.items():
            peer = methods[TIMM][: len(runs)]
            seconds, theirs = (np.mean([time for time, _ in each]) for each in (runs, peer))
            gaps = [np.subtract(a, b, dtype=int) for (_, a), (_, b) in zip(runs, peer, strict=True)]
            gap = 100 * np.mean([each.mean() for each in gaps])
            # Seeds share test images, so count each set's images once and not once a seed.
            error = 196 * np.concatenate(gaps).std() / np.sqrt(min(2, len(runs)) * len(gaps[0]))
            paired = "" if who == TIMM else f"{gap:+.2f} ({gap - error:+.2f} to {gap + error:+.2f})"
            accuracy = np.mean([np.mean(right) for _, right in runs])
            lines.append(
                (
                    name,
                    who,
                    len(runs),
                    f"{accuracy:.2%}",
                    paired,
                    f"{seconds:.0f}",
                    f"{theirs / seconds:.1f}×",
                )
            )
    return lines


def plot(results: dict, file: Path) -> None:
    figure, colours = Figure((3.4 * len(results), 3.8), 110, layout="constrained"), {}
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (name, methods) in zip(panels, results.items(), strict=True):
        for who, runs in methods.items():
            label = None if who in colours else who.replace("`", "")
            colour = colours.setdefault(who, f"C{len(colours)}")
            points = [(seconds, 100 * np.mean(right)) for seconds, right in runs]
            axes.scatter(*zip(*points, strict=True), color=colour, label=label)
        axes.set(title=name, xlabel="seconds, whole process", ylabel="test accuracy (%)", xlim=0)
        axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    file.parent.mkdir(exist_ok=True)
    figure.savefig(file)


if __name__ == "__main__":
    main()
