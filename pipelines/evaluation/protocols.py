"""Several runs of one configuration, over folds or seeds, as a mean and a deviation."""

import gc
import os
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import storage
from ..config import Config, check_settings, named_set
from ..console import say
from ..errors import UserError, match_name
from ..run_folder import RunFolder
from ..training.claim import new_folder
from ..training.recipes import resolve
from ..training.strategy import worker_index
from ..training.train import train

REQUEST_FILE = "protocol.json"
FIGURES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc", "log_loss")
_MOST_REPEATS = 1000


@dataclass(frozen=True)
class Plan:
    name: str
    repeats: int = 1
    folds: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def runs(self, given: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Each run's name and settings. A repeat takes the next seed."""
        first, runs = given.get("seed", Config.seed), {}
        for seed in range(first, first + self.repeats):
            settings = given | self.settings | {"seed": seed}
            if self.folds is None:
                runs[f"seed{seed}"] = settings
            for fold in range(1, 1 + (self.folds or 0)):
                runs[f"seed{seed}-fold{fold}"] = settings | {"folds": self.folds, "fold": fold}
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
    if (name := named_set(given.get("dataset", Config.dataset))) not in _PAPER:
        raise UserError(
            f"The paper has protocols for {', '.join(_PAPER)}; for other data use --folds or "
            "--repeats."
        )
    return _PAPER[name]


def finished_run(folder: Path, settings: dict[str, Any]) -> RunFolder:
    """The run in `folder`, trained or continued if it has to be."""
    if not (run := RunFolder(folder)).finished:
        train(out=folder, resume=run.config_file.is_file(), **settings)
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


@dataclass(frozen=True)
class Summary:
    folder: Path
    results: dict[str, Any]  # As in `summary.json`: for each plan, the `spread` of each figure.


def run_protocol(
    dataset: str | os.PathLike[str] | None = None,
    *,
    protocol: str | None = None,
    repeats: int | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Summary:
    """Trains a run for each fold and seed under `out`, and writes `summary.json` and `runs.csv`.

    Args:
        protocol: "paper" for the paper's own runs on one of its sets.
        repeats: how many seeds. Each draws its own split, unless the source fixes one.
        **settings: as for `train`, such as `folds=5`.
    """
    given = check_settings({"dataset": dataset, **settings})
    asked = given | {
        k: v for k, v in (("protocol", protocol), ("repeats", repeats)) if v is not None
    }
    if resume and out is None:
        raise UserError("Resuming several runs needs their folder as --out.")
    if out is not None and (Path(out) / REQUEST_FILE).is_file():
        if not resume:
            raise UserError(f"{out} holds runs already; add --resume, or choose another --out.")
        stored = storage.read_json(Path(out) / REQUEST_FILE)
        protocol, repeats = stored.pop("protocol", None), stored.pop("repeats", None)
        given = check_settings(stored)
        if not asked.items() <= (given | {"protocol": protocol, "repeats": repeats}).items():
            raise UserError(f"The runs in {out} have other settings; --resume keeps them.")
    elif out is not None and Path(out).exists() and any(Path(out).iterdir()):
        raise UserError(f"{out} holds other files; choose a new or empty folder for --out.")
    plans = plans_for(given, protocol, repeats)
    first = resolve(next(iter(plans[0].runs(given).values())))
    folder = new_folder(first.dataset) if out is None else Path(out)
    request = given | {"data_dir": first.data_dir, "protocol": protocol, "repeats": repeats}
    storage.write_json(folder / REQUEST_FILE, request)

    results, rows = {}, [["protocol", "run", "images", *FIGURES]]
    for plan in plans:
        prefix, tests = f"{plan.folds}fold-" * (len(plans) > 1), []
        for number, (name, own) in enumerate((runs := plan.runs(given)).items(), 1):
            say(f"Run {number} of {len(runs)}: {plan.name}.")
            try:
                tests.append(finished_run(folder / (prefix + name), own).metrics()["test"])
            except UserError:
                if [entry.name for entry in folder.iterdir()] == [REQUEST_FILE]:
                    storage.remove(folder)  # The call can then be corrected and repeated.
                raise
            rows.append([plan.name, prefix + name, *map(tests[-1].get, rows[0][2:])])
        results[plan.name] = {
            figure: spread([test[figure] for test in tests])
            for figure in FIGURES
            if all(test.get(figure) is not None for test in tests)
        }
    storage.write_csv(folder / "runs.csv", rows)
    storage.write_json(folder / "summary.json", results)
    return Summary(folder, results)
