"""`recnn upright train`: from a folder of upright photos, with no labels, to a straightener."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import UprightConfig, check_settings
from ..run_folder import RunFolder
from ..training.claim import carry_out
from .recipes import resolve

if TYPE_CHECKING:
    from ..data.dataset import Dataset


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
        **settings: any field of `UprightConfig`, such as `model="6t-cnn"`.
    """
    given = check_settings(
        {"dataset": dataset and Path(dataset).absolute(), **settings}, UprightConfig
    )
    return carry_out(given, out, resume, UprightConfig, resolve, _train)


def _train(config: UprightConfig, run: RunFolder) -> None:
    photos, key = _prepare(config, run)
    from .session import train_prepared  # It needs TensorFlow, which has started by now.

    train_prepared(config, photos, key, run)


def _prepare(config: UprightConfig, run: RunFolder) -> tuple["Dataset", str]:
    from ..data.dataset import open_dataset
    from ..data.reading import Reading
    from ..runtime import start_tensorflow
    from ..training.preparation import record, split
    from .photos import photo_manifest, usual_side
    from .views import working_size

    manifest = photo_manifest(Path(config.dataset), config.photos, config.seed)
    # Small photos are kept at their own size, to be resampled only once.
    size = min(working_size(config.image_size), usual_side(manifest))
    photos = open_dataset(manifest, Reading(size, "disc"), meanwhile=start_tensorflow)
    photos.require_usable(config.skip_unreadable)
    start_tensorflow()
    split(photos, config, classes=1)
    return photos, record(run, config, photos, "upright photos", {})
