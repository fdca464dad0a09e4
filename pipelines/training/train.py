"""`recnn train`: from a source of images to a finished run folder."""

import os
from typing import Any

from ..config import Config, check_settings
from ..run_folder import RunFolder
from .claim import carry_out
from .recipes import resolve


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
    return carry_out(given, out, resume, Config, resolve, _train)


def _train(config: Config, run: RunFolder) -> None:
    from .preparation import prepare

    prepared = prepare(config, run)
    from .session import train_prepared  # It needs TensorFlow, which has started by now.

    train_prepared(config, prepared, run)
