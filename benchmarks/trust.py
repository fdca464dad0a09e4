"""Calibration, the unfamiliar score, and the three exports on every test image.

    python benchmarks/trust.py --data data RUN

RUN is a default run on ucmerced, such as one that accuracy.py leaves in its scratch folder.
"""

import os
from pathlib import Path

import harness
import numpy as np
from sklearn.metrics import roc_auc_score

from recnn_pipelines import export, load_run
from recnn_pipelines.runs.folder import RunFolder


def separation(run: RunFolder, strays: list[Path]) -> str:
    known = harness.read_csv(run.path / "predictions.csv")
    answers = load_run(run).predict(strays)
    scores = [float(row["unfamiliar_score"]) for row in known] + [
        a.unfamiliar_score for a in answers
    ]
    auroc = roc_auc_score(np.arange(len(scores)) >= len(known), scores)
    flagged = np.mean([a.unfamiliar for a in answers])
    alarms = run.metrics()["test"]["unfamiliar_share"]
    return (
        f"AUROC {auroc:.3f}; the flag marks {flagged:.0%} of them and {alarms:.1%} of test images"
    )


def export_lines(run: RunFolder, work: Path) -> list[str]:
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    paths, model = [row["path"] for row in run.rows("test")], load_run(run)
    onnx = load_run(export(run, "onnx", work / "model.onnx").path)
    litert = Interpreter(
        str(export(run, "tflite", work / "model.tflite").path)
    ).get_signature_runner()
    serve = tf.saved_model.load(str(run.saved_model / "1")).signatures["serving_default"]

    def with_litert(image: np.ndarray) -> np.ndarray:
        array = model.reading.prepare(model.reading.open(image)).astype("float32")
        return litert(images=array[None])["probabilities"][0]

    runtimes = {
        "SavedModel": lambda image: serve(tf.io.encode_png(image)[None])["probabilities"][
            0
        ].numpy(),
        "ONNX": lambda image: np.array(list(onnx.predict(image).probabilities.values())),
        "LiteRT": with_litert,
    }
    expected = np.array([list(answer.probabilities.values()) for answer in model.predict(paths)])
    originals, lines = [model.reading.open(path).pixels for path in paths], []
    for name, answer in runtimes.items():
        got = np.array([answer(image) for image in originals])
        turned = np.array(
            [answer(np.rot90(image, 1 + n % 3)) for n, image in enumerate(originals[::10])]
        )
        lines.append(
            f"{name}: Keras's label on {(got.argmax(1) == expected.argmax(1)).sum():,} of "
            f"{len(paths):,} test images, probabilities within {np.abs(got - expected).max():.0e}; "
            f"a quarter turn of every tenth moves them by at most "
            f"{np.abs(turned - got[::10]).max():.0e}."
        )
    return lines


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=RunFolder.finished_at)
    options = parser.parse_args()
    work, run = harness.fresh(options.work / "trust"), options.run
    os.environ["RECNN_CACHE_DIR"] = str(work / "cache")
    test, photos = run.metrics()["test"], sorted((options.data / "sun18").glob("*/*"))[::4]
    lines = [
        f"Test log loss {test['log_loss']:.3f}, calibration error {test['calibration_error']:.1%}.",
        f"Unfamiliar, against every fourth sun18 photo: {separation(run, photos)}.",
    ]
    harness.publish(
        options, "trust", "\n".join(f"- {line}" for line in lines + export_lines(run, work))
    )


if __name__ == "__main__":
    main()
