"""`recnn train` and `recnn upright train`: from images to a finished run folder."""

import os
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from ..console import show
from ..evaluation.report import summary
from ..runs.folder import RunFolder
from ..settings import ClassifierConfig, StraightenerConfig
from ..training.train import train_run
from . import protocol


def train(
    dataset: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> RunFolder:
    """Trains, calibrates, tests and exports a classifier, and returns its run folder.

    Args:
        dataset: class folders, a label table, a named set or `tfds:NAME`; the demo if None.
        out: the run folder; a new one under `runs/` if None.
        resume: continue the run in `out`, or the latest unfinished one, with its own settings.
        **settings: any flag of `recnn train`, such as `backbone="resnet50"` or `views=4`.
    """
    return train_run(ClassifierConfig, {"dataset": dataset, **settings}, out, resume)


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
    if (
        any(value is not None for value in several.values())
        or (options["folds"] and not options["fold"])
        or (options["out"] and Path(options["out"], protocol.REQUEST_FILE).is_file())
    ):
        return protocol.main(**several, **options)
    start = time.monotonic()
    run = train(**options)
    if not run.finished:  # A worker other than the chief.
        return None
    show("\n" + summary((metrics := run.metrics())["test"]))
    if wanted := (metrics.get("operating_point") or {}).get("specificity"):
        show(f"The threshold is set for {1 - wanted:.1%} false alarms or fewer, on average.")
    folder, program = shlex.quote(str(run.path)), _program("recnn", __name__.partition(".")[0])
    example = run.rows("test")[0]
    report = "" if run.config().folds.lean else f"The report is {run.path / 'report.html'}. "
    show(f"\nFinished in {time.monotonic() - start:.0f} s. {report}Next:")
    show(f"  {program} predict {folder} {shlex.quote(example['path'])}")
    show(f"  {program} evaluate {folder} --angles")
    show(f"  {_program('tensorboard', 'tensorboard.main')} --logdir {shlex.quote(str(run.logs))}")
    return None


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
