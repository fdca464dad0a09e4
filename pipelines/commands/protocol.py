"""`recnn train --folds`, `--repeats` and `--protocol`: several runs, and their mean."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import storage
from ..console import say, show, table
from ..errors import UserError
from ..runs.folder import RunFolder
from ..runs.lock import new_folder
from ..settings import check_settings, resolve
from ..studies.protocols import finished_run, plans_for, plus_minus, spread

REQUEST_FILE = "protocol.json"
FIGURES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc", "log_loss")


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

    With `folds` alone, `out` then becomes a run itself: a model of all the images, with the folds'
    answers together as its test.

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
    if "from_run" in given:
        raise UserError("--from trains one run, so it takes no --folds, --repeats or --protocol.")
    plans = plans_for(given, protocol, repeats)
    first = resolve(next(iter(plans[0].runs(given).values()))).data
    folder = new_folder(first.dataset) if out is None else Path(out)
    request = given | {"data_dir": first.data_dir, "protocol": protocol, "repeats": repeats}
    storage.write_json(folder / REQUEST_FILE, request)

    pools = "folds" in given and protocol is None and repeats in (None, 1)
    results, rows = {}, [["protocol", "run", "images", *FIGURES]]
    for plan in plans:
        prefix, tests = f"{plan.folds}fold-" * (len(plans) > 1), []
        for number, (name, own) in enumerate(
            (runs := plan.runs(given | {"lean": True} if pools else given)).items(), 1
        ):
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
    if pools:
        say("The final model, on all the images.")
        if not (final := RunFolder(folder)).config_file.is_file():
            final.write_config(resolve(given), {})
        finished_run(folder, given)
    return Summary(folder, results)


def show_spread(summary: Summary) -> None:
    for name, figures in summary.results.items():
        rows = [
            (figure, plus_minus(each["mean"], each["deviation"], 1, 4))
            for figure, each in figures.items()
        ]
        show("\n" + table([(name, "mean ± deviation"), *rows]))
    show(f"\nThe runs and summary.json are in {summary.folder}.")
