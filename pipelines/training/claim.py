"""Chooses the run folder, takes sole use of it, and settles what `--resume` continues."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .. import storage
from ..config import RunOptions, flag
from ..console import say
from ..errors import UserError
from ..run_folder import RunFolder, Settings
from .strategy import worker_index

_RUNS = Path("runs")
_LOCK = ".lock"


def carry_out(
    given: dict[str, Any],
    out: str | os.PathLike[str] | None,
    resume: bool,
    kind: type[Settings],
    resolve: Callable[[dict[str, Any]], Settings],
    work: Callable[[Settings, RunFolder], None],
) -> RunFolder:
    """Does a run's `work` in its folder, unless the run is finished."""
    run, config = choose(given, None if out is None else Path(out), resume, kind, resolve)
    if resume and run.finished:
        say(f"The run in {run.path} is already finished.")
        storage.remove(run.checkpoint)
        return run
    with claimed(run, config, resume):
        work(config, run)
    return run


def choose(
    given: dict[str, Any],
    out: Path | None,
    resume: bool,
    kind: type[Settings],
    resolve: Callable[[dict[str, Any]], Settings],
) -> tuple[RunFolder, Settings]:
    if out is None and worker_index() is not None:
        raise UserError("Training on several machines needs --out, on a disk that they all share.")
    if out is None and resume:
        started = sorted(_RUNS.glob("*/config.json"), key=lambda file: file.stat().st_mtime_ns)
        runs = [RunFolder(file.parent) for file in started]
        unfinished = [r.path for r in runs if not r.finished and r.record()["task"] == kind.TASK]
        if not unfinished:
            raise UserError(f"There is no unfinished run in {_RUNS}; name one with --out.")
        out = unfinished[-1]
    if out is not None and resume and RunFolder(out).config_file.is_file():
        stored = RunFolder(out).settings(kind)
        for name, value in given.items():
            if getattr(stored, name) != value and name != "cache_gb":
                raise UserError(
                    f"The run in {out} has {flag(name)} {getattr(stored, name)}, not {value}; "
                    "--resume keeps a run's settings."
                )
        return RunFolder(out), dataclasses.replace(stored, **given)
    if resume and not given:
        raise UserError(
            f"There is no run to resume in {out}; repeat the whole command to start it."
        )
    config = resolve(given)
    return RunFolder(out or new_folder(config.dataset)), config


def folder_name(dataset: str) -> str:
    return re.sub(r"[^\w-]+", "-", Path(dataset).stem)


def new_folder(dataset: str) -> Path:
    stem = folder_name(dataset)
    _RUNS.mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = _RUNS / (stem if number == 1 else f"{stem}-{number}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path


def has_progress(run: RunFolder) -> bool:
    return any(file.is_file() for file in run.checkpoint.rglob("*"))


@contextmanager
def claimed(run: RunFolder, config: RunOptions, resume: bool) -> Iterator[None]:
    """Holds the folder for the chief. A mistake that comes before any progress leaves no trace."""
    if run.finished:
        raise UserError(
            f"{run.path} holds a finished run, which is never overwritten; choose another --out."
        )
    if worker_index():
        yield
        return
    if run.path.exists() and not run.path.is_dir():
        raise UserError(f"--out needs a folder, but {run.path} is a file.")
    own = (_LOCK, storage.PARTIAL_PREFIX, ".DS_Store")
    if run.config_file.is_file():
        run.record()  # Refuses another program's config.json.
    elif run.path.is_dir() and any(not entry.name.startswith(own) for entry in run.path.iterdir()):
        raise UserError(f"{run.path} holds other files; choose a new or empty folder for --out.")
    run.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.path / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is training in {run.path}.") from None
    try:
        if not resume and (has_progress(run) or run.model_file.exists()):
            raise UserError(
                f"{run.path} holds an unfinished run; add --resume, or choose another --out."
            )
        for partial in list(run.path.rglob(f"{storage.PARTIAL_PREFIX}*")):
            storage.remove(partial)
        if not has_progress(run):
            run.write_config(config, {})
        try:
            yield
        except UserError:
            if not resume and not has_progress(run):
                run.discard()
            raise
    finally:
        lock.release()
        (run.path / _LOCK).unlink(missing_ok=True)
        if not any(run.path.iterdir()):
            run.path.rmdir()
