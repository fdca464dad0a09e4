"""How well `--time-limit` is held, and what the time buys.

python benchmarks/limits.py --data data ucmerced:30 ucmerced:300 blood:60
"""

import json

import harness


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("runs", nargs="+", metavar="SET:SECONDS")
    options = parser.parse_args()
    rows = [("set", "limit", "seconds", "accuracy", "AUC")]
    for name, limit in (each.split(":") for each in options.runs):
        work = harness.fresh(options.work / "limits")
        data = ("--dataset", options.data / name, "--test-fraction", 0.5, "--out", work / "run")
        cost = harness.recnn("train", *data, "--time-limit", limit, cache=work / "cache")
        metrics = json.loads((work / "run" / "metrics.json").read_text())
        accuracy, auc = metrics["test"]["accuracy"], metrics["test"]["auc"]
        rows.append((name, limit, f"{cost.seconds:.0f}", f"{accuracy:.1%}", f"{auc:.4f}"))
        print(*rows[-1], metrics["tried"], flush=True)
    harness.publish(options, "limits", harness.table(rows))


if __name__ == "__main__":
    main()
