"""The way into any run. It loads nothing heavy until the settings and the folder are sound."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import storage
from ..console import say
from ..runs.folder import RunFolder
from ..runs.lock import choose_run, locked
from ..settings import RunConfig, check_settings


def train_run(
    kind: type[RunConfig],
    settings: dict[str, Any],
    out: str | os.PathLike[str] | None,
    resume: bool,
) -> RunFolder:
    started = time.monotonic()
    given = check_settings(settings, kind)
    if given.get("ignore_orientation") and out and RunFolder(Path(out)).orientation_mark.exists():
        resume = True  # The same command with this flag added goes on from the check.
    run, config = choose_run(kind, given, None if out is None else Path(out), resume)
    if resume and run.finished:
        say(f"The run in {run.path} is already finished.")
        storage.remove(run.checkpoint)
        return run
    with locked(run, config, resume):
        from .prepare import prepare

        dataset = prepare(config, run, meanwhile=_load_steps)
        _load_steps()(config, dataset, run, started)
    return run


def _load_steps() -> Callable[..., None]:
    """This loads TensorFlow, which takes seconds. The images can be decoded in that time."""
    from .steps import train_prepared

    return train_prepared
