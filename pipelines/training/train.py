"""`recnn train`: from a source of images to a finished run folder."""

import os
from pathlib import Path
from typing import Any

from .. import storage
from ..config import check_settings
from ..console import say
from ..run_folder import RunFolder
from .claim import choose, claimed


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
        **settings: any field of `Config`, such as `backbone="resnet50"` or `views=4`.
    """
    given = check_settings({"dataset": dataset, **settings})
    run, config = choose(given, None if out is None else Path(out), resume)
    if resume and run.finished:
        say(f"The run in {run.path} is already finished.")
        storage.remove(run.checkpoint)
        return run
    with claimed(run, config, resume):
        from .preparation import prepare

        prepared = prepare(config, run)
        from .session import train_prepared  # It needs TensorFlow, which has started by now.

        train_prepared(config, prepared, run)
    return run
