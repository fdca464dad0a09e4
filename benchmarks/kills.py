"""Kills a run with SIGKILL at random moments, and checks that it resumes to the same result.

    python benchmarks/kills.py --data data

Each start is killed at a moment drawn over the length of an unbroken run, until one finishes. New
runs, each with a cold cache, follow until there have been enough kills.
"""

import os
import random
import subprocess
import sys

import harness


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    work, moments = harness.fresh(options.work / "kills"), random.Random(0)
    train = ["train", "--dataset", str(options.data / "kylberg6"), "--image-size", "96"]
    length = harness.recnn(*train, "--out", work / "unbroken", cache=work / "cache").seconds
    kills = runs = 0
    while kills < options.kills:
        run, runs = work / f"run-{runs}", runs + 1
        command = [sys.executable, "-m", "recnn_pipelines", *train, "--out", str(run), "--resume"]
        environment = os.environ | {"RECNN_CACHE_DIR": f"{run}-cache"}
        while True:
            limit = moments.uniform(0, length) if kills < options.kills else None
            try:
                subprocess.run(
                    command, env=environment, timeout=limit, check=True, capture_output=True
                )
                break
            except subprocess.TimeoutExpired:
                kills += 1
        for name in ("metrics.json", "predictions.csv"):
            if (run / name).read_bytes() != (work / "unbroken" / name).read_bytes():
                raise SystemExit(f"{run / name} differs from the unbroken run's.")
    result = (
        f"{kills} kills over {runs} runs: each run ended with the unbroken run's "
        "metrics and predictions, byte for byte."
    )
    harness.publish(options, "kills", result)


if __name__ == "__main__":
    main()
