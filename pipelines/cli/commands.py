"""One function a command. Each imports its pipeline only when it is called."""

import os
import re
import shlex
import shutil
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from ..config import backbone_catalogue, check_settings
from ..console import human_bytes, printable, say, table
from ..errors import UserError
from ..run_folder import RunFolder

_LISTED = 20


def _show(text: str = "") -> None:
    print(printable(text))


def _program(name: str, module: str) -> str:
    """How to start a program from here, where the environment may not be activated."""
    beside = Path(sys.executable).with_name(name)
    if shutil.which(name) == str(beside):
        return name
    start = [beside] if beside.is_file() else [Path(sys.executable), "-m", module]
    return shlex.join(str(part).removeprefix(f"{Path.cwd()}{os.sep}") for part in start)


def _show_scores(test: dict[str, Any]) -> None:
    from ..evaluation.report import headline

    _show(table([(f"On {test['images']:,} test images", "", "95% interval"), *headline(test)]))
    if len(test["per_class"]) == 2 and "positive_class" not in test:
        _show("For sensitivity and specificity, name the positive class with --positive.")


def train(protocol: str | None, repeats: int | None, **options: Any) -> None:
    from ..evaluation.protocols import REQUEST_FILE
    from ..training.train import train

    if (
        protocol
        or repeats is not None
        or (options["folds"] and not options["fold"])
        or (options["out"] and Path(options["out"], REQUEST_FILE).is_file())
    ):
        return _train_several(protocol=protocol, repeats=repeats, **options)
    start = time.monotonic()
    run = train(**options)
    if not run.finished:  # A worker other than the chief.
        return None
    _show()
    _show_scores(run.metrics()["test"])
    folder, program = shlex.quote(str(run.path)), _program("recnn", __name__.partition(".")[0])
    example = run.test_rows()[0]
    report = "" if run.config().lean else f"The report is {run.path / 'report.html'}. "
    _show(f"\nFinished in {time.monotonic() - start:.0f} s. {report}Next:")
    _show(f"  {program} predict {folder} {shlex.quote(example['path'])}")
    _show(f"  {program} evaluate {folder} --angles")
    _show(f"  {_program('tensorboard', 'tensorboard.main')} --logdir {shlex.quote(str(run.logs))}")
    return None


def _train_several(**options: Any) -> None:
    from ..evaluation.protocols import plus_minus, run_protocol

    summary = run_protocol(**options)
    for name, figures in summary.results.items():
        rows = [
            (figure, plus_minus(each["mean"], each["deviation"], 1, 4))
            for figure, each in figures.items()
        ]
        _show("\n" + table([(name, "mean ± deviation"), *rows]))
    _show(f"\nThe runs and summary.json are in {summary.folder}.")


def study(name: str | None, **options: Any) -> None:
    from ..studies.design import catalogue
    from ..studies.study import study

    if name is None:
        for each, entry in catalogue()["studies"].items():
            _show(f"{each:16}{entry['title']}")
        return
    done = study(name, **options)
    _show(f"\n{done.scale}\n{table(done.rows)}")
    _show(f"\nWrote {done.table} and {done.table.with_suffix('.png')}.")


def evaluate(runs: list[str], **options: Any) -> None:
    if len(runs) > 1:
        return _compare(runs, **options)
    from ..evaluation.evaluate import evaluate

    evaluation = evaluate(runs[0], **options)
    test = evaluation.metrics["test"]
    figures = ("recall", "precision", "f1", "auc")
    rows = [
        (name, own["images"], *("n/a" if own[f] is None else f"{own[f]:.3f}" for f in figures))
        for name, own in test["per_class"].items()
    ]
    _show(table([("class", "images", *figures), *rows]) + "\n")
    _show_scores(test)
    if options["angles"] or options["angle_images"]:
        _show_sweep(evaluation.metrics["angles"])
    _show(f"\nThe report is {evaluation.folder / 'report.html'}.")
    return None


def _show_sweep(sweep: dict[str, Any]) -> None:
    from ..evaluation.angles import sweep_rows
    from ..evaluation.report import CHANGES

    header, *rows = sweep_rows(sweep)
    _show("\n" + table([header, *([f"{row[0]}°", *(f"{v:.2%}" for v in row[1:])] for row in rows)]))
    posed, unposed = sweep["with_pose"], sweep["without_pose"]
    lines = [
        (
            name,
            *(
                f"{v:.2%}"
                for v in (posed[key]["accuracy"], posed[key]["changed"], unposed[key]["changed"])
            ),
        )
        for key, name in CHANGES.items()
        if key in posed
    ]
    _show("\n" + table([("change", "accuracy", "changed", "without pose"), *lines]))


def _compare(
    runs: list[str], angles: bool, angle_images: int | None, positive: str | None, **options: Any
) -> None:
    from ..evaluation.compare import compare

    if angles or angle_images or positive:
        raise UserError("--angles and --positive take one run at a time.")
    first, *others = compare(runs, **options)
    rows = [(first["run"], f"{first['accuracy']:.2%}", "", "", "")]
    for other in others:
        interval = " to ".join(f"{100 * end:+.2f}" for end in other["interval"])
        difference = f"{100 * other['difference']:+.2f}"
        rows.append(
            (
                other["run"],
                f"{other['accuracy']:.2%}",
                difference,
                interval,
                f"{other['p_value']:.3g}",
            )
        )
    _show(
        table(
            [(f"On {first['images']:,} images", "accuracy", "points", "95% interval", "p"), *rows]
        )
    )


def predict(**options: Any) -> int:
    check_settings({"views": options["views"]})
    if not Path(options["run"]).is_file():
        RunFolder.finished_at(options["run"])
    from ..inference.predict import predict

    tally = predict(**options)
    where = f", written to {options['csv']}" if options["csv"] else ""
    say(f"{tally.answered:,} classified, {tally.unfamiliar:,} of them unfamiliar{where}.")
    if tally.failed:
        say(f"recnn: {tally.failed:,} could not be read; the `error` column gives the cause.")
    return 2 if tally.failed else 0


def export(**options: Any) -> None:
    from ..inference.export import export

    done = export(**options)
    _show(
        f"Wrote {done.path}. On {done.images_checked} images it gives the Keras model's labels, "
        f"and its probabilities within {done.largest_difference:.1e}."
    )


def inspect(dataset: str, sheet: str | None, **options: Any) -> int:
    check_settings({"dataset": dataset, **options})
    from ..data.inspection import inspect
    from ..data.manifest import SPLITS

    stem = re.sub(r"[^\w-]+", "-", Path(dataset).resolve().stem)
    found = inspect(dataset, sheet or f"{stem}-contact-sheet.jpg", **options)
    counts = {**found.counts, "(all)": sum(found.counts.values(), Counter())}
    rows = [
        (name, each.total(), *(each[split] for split in SPLITS)) for name, each in counts.items()
    ]
    _show(table([(found.name, "images", *SPLITS), *rows]) + "\n")
    if found.groups:
        _show(f"Groups: {found.groups:,}")
    by_area = sorted(found.sizes.elements(), key=lambda size: size[0] * size[1])
    least, middle, most = (f"{by_area[i][0]}×{by_area[i][1]}" for i in (0, len(by_area) // 2, -1))
    _show(
        f"Sizes: all {least}"
        if len(found.sizes) == 1
        else f"Sizes: {least} to {most}, median {middle}"
    )
    for (form, bands, depth), count in sorted(found.kinds.items()):
        _show(f"Kind: {count:,} {form}, {bands} band{'s' * (bands > 1)}, {depth}")
    _show(f"Duplicates: {len(found.duplicates):,} sets")
    for copies in found.duplicates[:_LISTED]:
        _show(f"  {' = '.join(copies)}")
    _show(f"Problems: {len(found.problems):,}")
    for where, cause in found.problems:
        _show(f"  {where}: {cause}")
    for note in found.notes:
        _show(f"Note: {note}")
    _show(f"Contact sheet: {found.sheet}")
    return 2 if found.problems else 0


def map_scene(**options: Any) -> None:
    from ..inference.scene import classify_scene

    counts = classify_scene(**options)
    _show(table([("class", "cells"), *counts.items()]))
    _show(f"Wrote {options['out']}.")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def straighten(**options: Any) -> int:
    from ..upright.straighten import straighten

    done = straighten(**_given(options))
    say(", ".join(f"{count:,} {action}" for action, count in done.actions.most_common()) + ".")
    if done.actions["exists"]:
        say(f"Photos marked `exists` were skipped, as {options['out']} has a file of that name.")
    if done.page:
        say(f"Review them in {done.page}.")
    elif not options["out"]:
        say("No photo was written; add --out DIR for that.")
    return 2 if done.actions["error"] else 0


def _show_errors(test: dict[str, Any], folder: Path) -> None:
    from ..upright.report import headline

    _show(table([(f"On {test['photos']:,} turned photos", ""), *headline(test)]))
    _show(f"\nThe report is {folder / 'report.html'}.")


def train_upright(**options: Any) -> None:
    from ..upright.train import train_upright

    if (run := train_upright(**options)).finished:
        _show_errors(run.metrics()["test"], run.path)


def evaluate_upright(**options: Any) -> None:
    from ..upright.evaluate import evaluate_upright

    done = evaluate_upright(**_given(options))
    _show_errors(done.metrics["test"], done.folder)


def evaluate_retrieval(**options: Any) -> None:
    from ..upright.retrieval import CURVES, evaluate_retrieval

    done = evaluate_retrieval(**_given(options))
    upright, means = done.metrics["upright"], done.metrics["mean"]
    rows = [(CURVES[name], f"{mean:.3f}", f"{mean / upright:.1%}") for name, mean in means.items()]
    header = (f"{done.metrics['queries']} queries, mean over angles", "mAP", "of upright")
    _show(table([header, ("upright query", f"{upright:.3f}", ""), *rows]))
    _show(f"\nThe plot is {done.folder / 'retrieval.png'}.")


def export_upright(**options: Any) -> None:
    from ..upright.export import export_upright

    _show(f"Wrote {export_upright(**options)}.")


def cache(action: str) -> None:
    from ..data import cache

    if action == "clear":
        _show(f"Freed {human_bytes(cache.clear())} in {cache.cache_root()}.")
        return
    entries = cache.entries()
    rows = [(entry.description, human_bytes(entry.bytes)) for entry in entries]
    _show(
        table(
            [*rows, (f"All, in {cache.cache_root()}", human_bytes(sum(e.bytes for e in entries)))]
        )
    )


def backbones() -> None:
    _show(f"{'name':21}{'parameters':>11}  {'weights':40}licence")
    for name, entry in sorted(backbone_catalogue().items()):
        own = "Keras's own file" if "application" in entry else "none"
        weights = entry.get("hub") or (f"a local {entry['file']}" if "file" in entry else own)
        size = f"{entry['parameters'] / 1e6:.2f} M"
        _show(f"{name:21}{size:>11}  {weights:40}{entry.get('licence', '')}".rstrip())
