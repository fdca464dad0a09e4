"""`recnn train` and `recnn upright train`: from images to a finished run folder."""

import inspect
import os
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..console import show
from ..data.manifest import PathLike
from ..evaluation.report import results_text, summary
from ..runs.folder import RunFolder
from ..settings import ClassifierConfig, StraightenerConfig
from ..training.train import train_run
from . import protocol


def train(
    dataset: PathLike | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    data_dir: PathLike | None = None,
    layout: str | None = None,
    class_names: str | Sequence[str] | None = None,
    multi_label: bool | None = None,
    worksheet: str | None = None,
    images: PathLike | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    bands: str | Sequence[int] | None = None,
    nodata: float | None = None,
    skip_unreadable: bool | None = None,
    recipe: str | None = None,
    from_run: PathLike | None = None,
    backbone: str | None = None,
    weights: PathLike | None = None,
    image_size: int | None = None,
    frame: str | None = None,
    time_limit: float | None = None,
    grid: int | None = None,
    norm: str | None = None,
    dropout: float | None = None,
    field: str | None = None,
    pose: str | None = None,
    straightener: PathLike | None = None,
    augment: str | None = None,
    distort: float | None = None,
    ignore_orientation: bool | None = None,
    mirror: bool | None = None,
    views: int | None = None,
    positive: str | Sequence[str] | None = None,
    grades: str | Sequence[str] | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    normal: str | None = None,
    class_weights: str | None = None,
    label_smoothing: float | None = None,
    test_fraction: float | None = None,
    val_fraction: float | None = None,
    folds: int | None = None,
    fold: int | None = None,
    ignore_groups: bool | None = None,
    lean: bool | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    schedule: str | None = None,
    optimizer: str | None = None,
    weight_decay: float | None = None,
    l2: float | None = None,
    precision: str | None = None,
    cached_views: int | None = None,
    cache_gb: float | None = None,
    seed: int | None = None,
    head: str | None = None,
    alpha: float | None = None,
    angle_step: float | None = None,
    modules: str | None = None,
    loss: str | None = None,
    init_deviation: float | None = None,
    ti_pooling: int | None = None,
) -> RunFolder:
    """Trains, calibrates, tests and exports a classifier, and returns its run folder.

    Each keyword is the flag of `recnn train` with that name, and `from_run` is `--from`. One that
    is left out gets its value from the recipe.

    Args:
        dataset: class folders, a label table, a named set or `tfds:NAME`; the demo if None.
        out: the run folder; a new one under `runs/` if None.
        resume: continue the run in `out`, or the latest unfinished one, with its own settings.
    """
    settings = {name: value for name, value in locals().items() if name not in ("out", "resume")}
    if _is_several(out, folds, fold):
        return RunFolder(protocol.run_protocol(out=out, resume=resume, **settings).folder)
    return train_run(ClassifierConfig, settings, out, resume)


train.__doc__ = inspect.cleandoc(train.__doc__ or "") + "".join(
    f"\n    {name}: {field.metadata['help']}."
    for name, field in ClassifierConfig.flags().items()
    if name != "dataset"
)


def _is_several(out: PathLike | None, folds: int | None, fold: int | None) -> bool:
    return bool((folds and not fold) or (out and Path(out, protocol.REQUEST_FILE).is_file()))


def train_upright(
    dataset: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> RunFolder:
    """Trains, calibrates and tests a straightener, and returns its run folder.

    Args:
        dataset: a folder of upright photos, at any depth.
        out, resume: as for `train`.
        **settings: any flag of `recnn upright train`, such as `model="6t-cnn"`.
    """
    settings["dataset"] = dataset and Path(dataset).absolute()
    return train_run(StraightenerConfig, settings, out, resume)


def main(**options: Any) -> None:
    several = {name: options.pop(name) for name in ("protocol", "repeats")}
    start, folds = time.monotonic(), (options["out"], options["folds"], options["fold"])
    if any(value is not None for value in several.values()) or _is_several(*folds):
        protocol.show_spread(summary_of_runs := protocol.run_protocol(**several, **options))
        run = RunFolder(summary_of_runs.folder)
    else:
        run = train(**options)
    if not run.finished:  # A worker other than the chief, or runs with no final model.
        return
    show("\n" + results_text(metrics := run.metrics()))
    if wanted := (metrics.get("operating_point") or {}).get("specificity"):
        show(f"The threshold is set for {1 - wanted:.1%} false alarms or fewer, on average.")
    folder, program = shlex.quote(str(run.path)), _program("recnn", __name__.partition(".")[0])
    example = (run.rows("test") or run.rows())[0]
    report = f"The report is {page}. " if (page := run.path / "report.html").exists() else ""
    show(f"\nFinished in {time.monotonic() - start:.0f} s. {report}Next:")
    show(f"  {program} predict {folder} {shlex.quote(example['path'])}")
    show(f"  {program} evaluate {folder} {'--angles' if 'test' in metrics else '--dataset OTHER'}")
    show(f"  {_program('tensorboard', 'tensorboard.main')} --logdir {shlex.quote(str(run.logs))}")


def main_upright(**options: Any) -> None:
    if (run := train_upright(**options)).finished:
        show(f"{summary(run.metrics()['test'])}\n\nThe report is {run.path / 'report.html'}.")


def _program(name: str, module: str) -> str:
    """How to start a program from here, where the environment may not be activated."""
    beside = Path(sys.executable).with_name(name)
    if shutil.which(name) == str(beside):
        return name
    start = [beside] if beside.is_file() else [Path(sys.executable), "-m", module]
    return shlex.join(str(part).removeprefix(f"{Path.cwd()}{os.sep}") for part in start)
