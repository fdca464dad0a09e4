"""Which runs a call asks for, over folds and seeds, and their mean and deviation."""

import gc
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UserError, match_name
from ..parallel import worker_index
from ..runs.folder import RunFolder, run_name
from ..settings import ClassifierConfig, DataSettings, FitSettings, named_set
from ..training.train import train_run

_MOST_REPEATS = 1000


@dataclass(frozen=True)
class Plan:
    name: str
    repeats: int = 1
    folds: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def runs(self, given: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Each run's name and settings. A repeat takes the next seed."""
        first, runs = given.get("seed", FitSettings.seed), {}
        for seed in range(first, first + self.repeats):
            settings = given | self.settings | {"seed": seed}
            if self.folds is None:
                runs[run_name(seed)] = settings
            for fold in range(1, 1 + (self.folds or 0)):
                runs[run_name(seed, fold)] = settings | {"folds": self.folds, "fold": fold}
        return runs


_UNGROUPED = Plan("five folds, ungrouped as in the paper", 1, 5, {"ignore_groups": True})
_FIXED = Plan("five runs on the fixed split", 5)
_PAPER = {
    "aid": [Plan("ten runs, half for testing", 10, None, {"test_fraction": 0.5})],
    "lag": [_UNGROUPED],
    "ktd": [_UNGROUPED, Plan("four folds by source photo", 1, 4)],
    "mnist-rot": [_FIXED],
    "mnist-rot-12k": [_FIXED],
}


def plans_for(given: dict[str, Any], protocol: str | None, repeats: int | None) -> list[Plan]:
    """The plans that a call asks for. `given` has passed `check_settings`."""
    folds = given.get("folds")
    if "fold" in given:
        raise UserError("--fold trains one run, so it takes neither --repeats nor --protocol.")
    if worker_index() is not None:
        raise UserError("Several machines train one run at a time; use --folds with --fold.")
    if repeats is not None and not 1 <= repeats <= _MOST_REPEATS:
        raise UserError(f"--repeats needs 1 to {_MOST_REPEATS:,}, but got {repeats}.")
    if protocol is None:
        counts = [f"{n} {what}" for n, what in ((folds, "folds"), (repeats, "seeds")) if n]
        return [Plan(" with ".join(counts) or "one run", repeats or 1, folds)]
    match_name(protocol, ["paper"], "protocol")
    if repeats or given.keys() & {"folds", "test_fraction"}:
        raise UserError("--protocol sets --folds, --repeats and --test-fraction itself.")
    if (name := named_set(given.get("dataset", DataSettings.dataset))) not in _PAPER:
        raise UserError(
            f"The paper has protocols for {', '.join(_PAPER)}; for other data use --folds or "
            "--repeats."
        )
    return _PAPER[name]


def finished_run(folder: Path, settings: dict[str, Any]) -> RunFolder:
    """The run in `folder`, trained or continued if it has to be."""
    if not (run := RunFolder(folder)).finished:
        train_run(ClassifierConfig, settings, folder, resume=run.config_file.is_file())
        sys.modules["keras"].backend.clear_session()  # Or graphs pile up from run to run.
        gc.collect()
    return run


def spread(values: Sequence[float]) -> dict[str, Any]:
    """The mean, and the sample standard deviation if there is more than one value."""
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "deviation": deviation, "values": list(values)}


def plus_minus(mean: float, deviation: float | None, scale: float = 100, digits: int = 2) -> str:
    text = f"{scale * mean:.{digits}f}"
    return text if deviation is None else f"{text} ± {scale * deviation:.{digits}f}"
