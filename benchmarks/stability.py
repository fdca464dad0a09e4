"""How often answers change when the original image is turned, re-saved or shifted.

    python benchmarks/stability.py --data data

Both fields are trained with seed 0 and half of each set for testing. The fixed angles run from 0°
to 75°, as the model repeats itself every 90°; `recnn evaluate --angles` measures the whole circle.
"""

import os

import harness

from recnn_pipelines import load_run, train
from recnn_pipelines.evaluation import angles, selection
from recnn_pipelines.runs.folder import RunFolder

CHANGES = ("quarter_turn", "random_reflect", "random_black", "resave", "shift")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=["ucmerced", "acrima"])
    options = parser.parse_args()
    work = harness.fresh(options.work / "stability")
    os.environ["RECNN_CACHE_DIR"] = str(work / "cache")
    header = ("set", "field", "accuracy", "at the worst angle, reflected / black corners")
    rows = [(*header, "quarter turn", "random, reflected", "random, black", "re-save", "shift")]
    for name in options.sets:
        for field in ("full", "disc"):
            run = RunFolder(options.work / "accuracy" / f"{name}-0")
            if field == "disc" or not run.finished:
                run = train(
                    options.data / name,
                    out=work / f"{name}-{field}",
                    field=field,
                    test_fraction=0.5,
                )
            model = load_run(run)
            test = selection.usable(
                selection.own_manifest(run), run, model.engine, skip=False, own=True
            )
            fills = ["reflect", "black"] if field == "full" else ["black"]
            sweep = angles.fixed_angles(model, test, None, range(0, 90, 15), fills)["angles"]
            worst = " / ".join(
                f"{min(row[fill]['accuracy'] for row in sweep):.1%}" for fill in fills
            )
            posed, unposed = angles.stability(model, test).values()
            changed = [f"{posed[c]['changed']:.2%} ({unposed[c]['changed']:.2%})" for c in CHANGES]
            rows.append((name, field, f"{posed['upright']['accuracy']:.1%}", worst, *changed))
    harness.publish(options, "stability", harness.table(rows))


if __name__ == "__main__":
    main()
