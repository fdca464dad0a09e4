"""`recnn study`: trains each arm of a study for several seeds, and writes a table and a plot."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..console import say, show, table
from ..data import cache
from ..data.fingerprints import began_with
from ..data.sources import read_source
from ..errors import match_name
from ..runs.folder import RunFolder
from ..runs.lock import folder_name
from ..settings import ClassifierConfig, DataSettings, check_settings, resolve
from ..studies.design import arms_of, catalogue, paper_set
from ..studies.protocols import finished_run, plans_for
from ..training.prepare import open_classes

_REPEATS = 3


@dataclass(frozen=True)
class Study:
    table: Path  # Beside it lie the plot and all values, as .png and .json.
    scale: str
    rows: list[list[str]]
    results: list[dict[str, Any]]


def study(
    name: str,
    dataset: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    scale: str = "small",
    protocol: str | None = None,
    repeats: int | None = None,
    arms: list[str] | None = None,
    **settings: Any,
) -> Study:
    """Writes NAME.csv, NAME.png and NAME.json to `out`, by default `studies/DATASET`.

    A run that has the same settings and data is not trained again. So repeating a call continues
    it, and studies share the runs that they have in common.

    Args:
        scale: "small" takes minutes on a CPU; "paper" is the paper's recipe.
        protocol, repeats: as for `run_protocol`. The default is three seeds.
        arms: the names of the only arms to include.
        **settings: as for `train`. They apply to every arm.
    """
    name = match_name(name, catalogue()["studies"], "study")
    scale = match_name(scale, catalogue()["scales"], "scale")
    given = check_settings({"dataset": dataset, **settings})
    if repeats is None and not (protocol or "folds" in given):
        repeats = _REPEATS
    plan, design = plans_for(given, protocol, repeats)[0], arms_of(name, scale, given, arms)
    source = given.get("dataset", DataSettings.dataset)
    folder = Path("studies", folder_name(source)) if out is None else Path(out)
    manifest = read_source(DataSettings.from_flat(given))

    # Seed by seed, so that a study that is stopped has every arm about equally far.
    trained = {
        arm.name: list(plan.runs(arm.settings).values()) for arm in design if not arm.untrained
    }
    runs: dict[str, list[RunFolder]] = {arm: [] for arm in trained}
    order = [
        pair
        for each in zip(*trained.values(), strict=True)
        for pair in zip(trained, each, strict=True)
    ]
    for number, (arm_name, own) in enumerate(order, 1):
        say(f"Run {number} of {len(order)}: {arm_name}, seed {own['seed']}.")
        runs[arm_name].append(finished_run(_place(folder / "runs", resolve(own)), own))

    from ..studies import results as measured  # It loads TensorFlow.

    quoted, file = paper_set(name, source), folder / f"{name}.csv"
    about = f"{manifest.name}, {plan.name}" + "".join(
        _describe(e[0]) for e in list(runs.values())[:1]
    )
    results, maps = measured.gather(name, design, runs, quoted, len(manifest.classes))
    return Study(file, about, measured.write(name, file, about, results, maps, quoted), results)


def _place(runs: Path, config: ClassifierConfig) -> Path:
    """The folder of the run that has these settings and today's data, or else a new one."""
    begun = [RunFolder(file.parent) for file in sorted(runs.glob("*/config.json"))]
    alike = [run for run in begun if run.config() == config]
    for run in alike:
        if not run.fingerprints_file.exists() or began_with(run, open_classes(config)):
            return run.path
    return runs / cache.digest(config, [run.name for run in alike])[:12]


def _describe(run: RunFolder) -> str:
    model, epochs = run.config().model, run.config().fit.epochs
    start = "frozen" if model.frozen else "from scratch" if model.weights == "none" else "tuned"
    return f"; first arm {model.backbone}, {start}, {model.image_size} px, {epochs} epochs"


def main(name: str | None, **options: Any) -> None:
    if name is None:
        for each, entry in catalogue()["studies"].items():
            show(f"{each:16}{entry['title']}")
        return
    done = study(name, **options)
    show(f"\n{done.scale}\n{table(done.rows)}")
    show(f"\nWrote {done.table} and {done.table.with_suffix('.png')}.")
