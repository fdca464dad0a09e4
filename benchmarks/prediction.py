"""2,000 files to a CSV table, and one image from a cold start, as whole processes.

    python benchmarks/prediction.py --data data RUN

RUN is a default run on ucmerced, such as one that accuracy.py leaves in its scratch folder.
"""

import shutil
import statistics
from pathlib import Path

import harness

FILES = 2000


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path)
    options = parser.parse_args()
    work = harness.fresh(options.work / "prediction")
    images, table, onnx = harness.fresh(work / "images"), work / "answers.csv", work / "model.onnx"
    for file in sorted((options.data / "ucmerced").glob("*/*.jpg"))[:FILES]:
        shutil.copy(file, images)
    harness.recnn("export", options.run, "--format", "onnx", "--out", onnx, cache=work / "cache")

    def ours(model: Path, path: Path) -> float:
        return harness.recnn("predict", model, path, "--csv", table, cache=work / "cache").seconds

    first = next(images.iterdir())
    converting = ours(options.run, first)
    times = {
        "`recnn predict RUN`": ours(options.run, images),
        "`recnn predict model.onnx`": ours(onnx, images),
    }
    for name, turns in (("timm, one pass", 1), ("timm, mean of four turns", 4)):
        times[name] = harness.timm(options, "predict", images, turns, work / "timm.csv").seconds
    one, four = list(times.values())[-2:]
    rows = [(f"{FILES:,} files", "seconds", "rate over timm's one pass", "over timm's four turns")]
    rows += [(name, f"{t:.1f}", f"{one / t:.1f}×", f"{four / t:.1f}×") for name, t in times.items()]
    cold = [
        statistics.median(ours(model, first) for _ in range(3)) for model in (onnx, options.run)
    ]
    start = (
        f"One image from a cold start: {cold[0]:.2f} s with the ONNX file, "
        f"{cold[1]:.2f} s with the run, and {converting:.0f} s in the run's first call."
    )
    harness.publish(options, "prediction", f"{harness.table(rows)}\n\n{start}")


if __name__ == "__main__":
    main()
