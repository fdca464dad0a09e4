"""The files of a run. `metrics.json` is written last, so its presence means finished."""

import os
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, overload

from .. import storage
from ..errors import UserError
from ..settings import ClassifierConfig, RunConfig, StraightenerConfig
from ..settings.recipes import Config

FORMAT_VERSION = 3
_KINDS = {kind.TASK: kind for kind in (ClassifierConfig, StraightenerConfig)}
_PACKAGES = ("keras-recnn", "keras", "tensorflow", "numpy", "pillow", "scikit-learn")


def _file(name: str) -> Any:
    return property(lambda run: run.path / name)


def run_name(seed: int, fold: int | None = None) -> str:
    """Of one of several runs that share a folder."""
    return f"seed{seed}-fold{fold}" if fold else f"seed{seed}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    config_file = _file("config.json")
    split_file = _file("split.csv")
    fingerprints_file = _file("fingerprints.npz")
    skipped_file = _file("skipped.csv")
    duplicates_file = _file("duplicates.csv")
    model_file = _file("model.keras")
    saved_model = _file("saved_model")
    metrics_file = _file("metrics.json")
    predictions_file = _file("predictions.csv")
    held_out_file = _file("held_out.npz")
    suspects_file = _file("suspects.csv")
    logs = _file("logs")
    checkpoint = _file("checkpoint")
    orientation_mark = _file("checkpoint/stopped-by-orientation")

    @classmethod
    def finished_at(
        cls, path: str | os.PathLike[str], kind: type[RunConfig] = ClassifierConfig
    ) -> "RunFolder":
        """The finished run in this folder, or in the folder of this `model.keras`."""
        given = Path(path)
        run = cls(given.parent if given.name == "model.keras" else given)
        if not run.config_file.is_file():
            raise UserError(f"{given} is not a run folder, as it has no config.json.")
        run.require(kind)
        if not run.finished:
            raise UserError(
                f"The run in {run.path} is unfinished; continue it with "
                f"`{kind.COMMAND} --resume --out {run.path}`."
            )
        return run

    def require(self, kind: type[RunConfig]) -> None:
        if (own := _KINDS[self.record()["task"]]) is not kind:
            raise UserError(
                f"The run in {self.path} is {own.NOUN}, but this needs {kind.NOUN}, from "
                f"`{kind.COMMAND}`."
            )

    @property
    def has_progress(self) -> bool:
        return any(file.is_file() for file in self.checkpoint.rglob("*"))

    @property
    def finished(self) -> bool:
        return bool(self.metrics_file.is_file())

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def record(self) -> dict[str, Any]:
        """The content of `config.json`, brought to the present version."""
        try:
            record = dict(storage.read_json(self.config_file))
            newer = record["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.config_file} is damaged, or is not a run's.") from error
        if newer:
            raise UserError(f"The run in {self.path} was made by a newer keras-recnn; upgrade it.")
        if record["format_version"] > 1:
            return record
        if (record.get("backbone"), record.get("weights")) == ("vgg16", "imagenet"):
            record["weights"] = "keras"  # Its default was Keras's own file.
        return record | {"task": ClassifierConfig.TASK}

    @overload
    def config(self) -> ClassifierConfig: ...
    @overload
    def config(self, kind: type[Config]) -> Config: ...
    def config(self, kind: type[RunConfig] = ClassifierConfig) -> RunConfig:
        self.require(kind)
        return kind.from_flat(self.record())

    def rows(self, *splits: str) -> list[dict[str, str]]:
        """The rows of `split.csv` that are in these splits, or all of them."""
        rows = storage.read_csv(self.split_file)
        return [row for row in rows if not splits or row["split"] in splits]

    def fold_runs(self) -> list["RunFolder"]:
        """Those that are its test, if it was trained with `--folds`."""
        config = self.config()
        folds = range(1, 1 + config.folds.pooled * (config.folds.folds or 0))
        return [RunFolder(self.path / run_name(config.fit.seed, fold)) for fold in folds]

    def write_config(self, config: RunConfig, data: dict[str, Any]) -> None:
        versions = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
        record = {
            "format_version": FORMAT_VERSION,
            "task": config.TASK,
            **config.flat(),
            "data": data,
            "versions": {name: found and found.version for name, found in versions.items()},
        }
        storage.write_json(self.config_file, record)

    def metrics(self) -> dict[str, Any]:
        return dict(storage.read_json(self.metrics_file))

    def discard(self) -> None:
        """Removes what a run writes before it has learnt anything, and nothing else."""
        for path in (
            self.checkpoint,
            self.logs,
            self.split_file,
            self.fingerprints_file,
            self.skipped_file,
            self.duplicates_file,
            self.config_file,
        ):
            storage.remove(path)

    def __fspath__(self) -> str:
        return str(self.path)
