"""Chooses a run's folder, settles what `--resume` continues, and locks the folder."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .. import storage
from ..errors import UserError
from ..parallel import worker_index
from ..settings import RunConfig, flag, own_settings, resolve
from ..settings.recipes import Config
from .folder import RunFolder

_RUNS = Path("runs")
_LOCK = ".lock"
# These change nothing that has been learnt. The last four answer questions, and a run whose labels
# they do change is refused for that.
_MAY_CHANGE = (
    "cache_gb",
    "lean",
    "ignore_orientation",
    "layout",
    "class_names",
    "worksheet",
    "group_column",
)


def choose_run(
    kind: type[Config], given: dict[str, Any], out: Path | None, resume: bool
) -> tuple[RunFolder, Config]:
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
        stored = RunFolder(out).config(kind).flat()
        for name, value in given.items():
            if stored[name] != value and name not in _MAY_CHANGE:
                raise UserError(
                    f"The run in {out} has {flag(name)} {stored[name]}, not {value}; "
                    "--resume keeps a run's settings."
                )
        return RunFolder(out), kind.from_flat(stored | given)
    if resume and not given:
        raise UserError(
            f"There is no run to resume in {out}; repeat the whole command to start it."
        )
    config = resolve(_inherited(given) | given, kind)
    return RunFolder(out or new_folder(config.data.dataset)), config


def _inherited(given: dict[str, Any]) -> dict[str, Any]:
    """The settings that come from the run of `--from`."""
    if "from_run" not in given:
        return {}
    if (config := RunFolder.finished_at(given["from_run"]).config()).folds.pooled:
        raise UserError(
            f"The run in {given['from_run']} has learnt from all its images, so it has no test "
            "images to keep; train anew with --folds."
        )
    dropped, points = {"fold", "folds"}, {"sensitivity", "specificity"}
    dropped |= points if points & given.keys() else set()
    return {name: value for name, value in own_settings(config).items() if name not in dropped}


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


@contextmanager
def locked(run: RunFolder, config: RunConfig, resume: bool) -> Iterator[None]:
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
        if not resume and run.orientation_mark.exists() and config.flat().get("pose") == "none":
            storage.remove(run.checkpoint)  # The user has chosen to train anew.
        if not resume and (run.has_progress or run.model_file.exists()):
            raise UserError(
                f"{run.path} holds an unfinished run; add --resume, or choose another --out."
            )
        for partial in list(run.path.rglob(f"{storage.PARTIAL_PREFIX}*")):
            storage.remove(partial)
        if not run.has_progress:
            run.write_config(config, {})
        try:
            yield
        except UserError:
            if not resume and not run.has_progress:
                run.discard()
            raise
    finally:
        lock.release()
        (run.path / _LOCK).unlink(missing_ok=True)
        if not any(run.path.iterdir()):
            run.path.rmdir()
