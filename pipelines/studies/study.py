"""`recnn study`: trains each arm of a study for several seeds, and writes a table and a plot."""

import dataclasses
import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import storage
from ..config import Config, DataOptions, check_settings
from ..console import say
from ..errors import match_name
from ..evaluation.protocols import finished_run, plans_for, spread
from ..run_folder import RunFolder
from ..runtime import start_tensorflow
from ..training.claim import folder_name
from ..training.recipes import resolve
from .design import Arm, arms_of, catalogue, paper_set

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

    A run's folder is named after its settings and data. So repeating a call continues it, and
    studies share the runs that they have in common.

    Args:
        scale: "small" takes minutes on a CPU; "paper" is the paper's recipe.
        protocol, repeats: as for `run_protocol`. The default is three seeds.
        arms: the names of the only arms to include.
        **settings: as for `train`. They apply to every arm.
    """
    name = match_name(name, catalogue()["studies"], "study")
    scale = match_name(scale, catalogue()["scales"], "scale")
    given, entry = check_settings({"dataset": dataset, **settings}), catalogue()["studies"][name]
    if repeats is None and not (protocol or "folds" in given):
        repeats = _REPEATS
    plan, design = plans_for(given, protocol, repeats)[0], arms_of(name, scale, given, arms)
    source = given.get("dataset", Config.dataset)
    folder = Path("studies", folder_name(source)) if out is None else Path(out)

    from ..data import cache
    from ..data.records import stamp_of
    from ..data.sources import read_source

    reading = {field.name for field in dataclasses.fields(DataOptions)}
    manifest = read_source(DataOptions(**{k: v for k, v in given.items() if k in reading}))
    data = cache.digest(manifest.samples, stamp_of([s.path for s in manifest.samples])[0])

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
        place = folder / "runs" / cache.digest(resolve(own), data)[:12]
        runs[arm_name].append(finished_run(place, own))

    start_tensorflow()
    from . import plots, tables

    quoted = paper_set(name, source)
    results = [_result(arm, runs.get(arm.name), quoted) for arm in design]
    maps = _measure(entry.get("measure"), design, runs, results, len(manifest.classes))
    by_name = {arm["name"]: arm["accuracy"]["values"] for arm in results if "accuracy" in arm}
    for arm in results:
        if arm["name"] in by_name and arm["against"] in by_name:
            arm["difference"] = tables.difference(
                by_name[arm["name"]], by_name[arm["against"]], arm["images"]
            )

    rows, table = tables.main_rows(results, quoted), folder / f"{name}.csv"
    about = f"{manifest.name}, {plan.name}" + "".join(
        _describe(e[0]) for e in list(runs.values())[:1]
    )
    storage.write_csv(table, rows)
    if entry.get("measure") == "classes":
        storage.write_csv(folder / f"{name}-classes.csv", tables.class_rows(results))
    storage.write_json(table.with_suffix(".json"), {"scale": about, "arms": results})
    plots.write_plot(table.with_suffix(".png"), f"{entry['title']}\n{about}", results, quoted, maps)
    return Study(table, about, rows, results)


def _describe(run: RunFolder) -> str:
    config = run.config()
    start = {"fast": "frozen"}.get(
        config.recipe, "from scratch" if config.weights == "none" else "tuned"
    )
    return f"; first arm {config.backbone}, {start}, {config.image_size} px, {config.epochs} epochs"


def _result(arm: Arm, runs: list[RunFolder] | None, quoted: str) -> dict[str, Any]:
    result: dict[str, Any] = {"name": arm.name, "against": arm.against, "untrained": arm.untrained}
    if figures := arm.entry.get("paper", {}).get(quoted):
        result["paper"] = dict(itertools.zip_longest(("mean", "deviation"), figures))
    result |= {
        f"paper_{key}": arm.entry[key] for key in ("parameters", "speed") if key in arm.entry
    }
    if runs:
        result["accuracy"] = spread([run.metrics()["test"]["accuracy"] for run in runs])
        result["images"] = runs[0].metrics()["test"]["images"]
        result["runs"] = [run.name for run in runs]
    return result


def _measure(
    measure: str | None,
    design: list[Arm],
    runs: dict[str, list[RunFolder]],
    results: list[dict[str, Any]],
    classes: int,
) -> dict[str, Any]:
    """Adds the study's own measure to `results`. Returns each arm's early maps, if that is it."""
    from . import measures

    maps = {}
    for result in results:
        own = runs.get(result["name"], [])
        if own and measure == "angles":
            found = [measures.turning(run) for run in own]
            result |= {key: spread([each[key] for each in found]) for key in ("random", "changed")}
            result["fixed"] = {
                a: spread([each["fixed"][a] for each in found]) for a in found[0]["fixed"]
            }
        elif own and measure == "classes":
            tests = [run.metrics()["test"]["per_class"] for run in own]
            tested = [c for c in tests[0] if all(test[c]["recall"] is not None for test in tests)]
            result["classes"] = {
                c: spread([test[c]["recall"] for test in tests]) | {"images": tests[0][c]["images"]}
                for c in tested
            }
        elif own and measure == "maps":
            found = [measures.early_maps(run) for run in own]
            result["edge_correlation"] = spread([each["edge_correlation"] for each in found])
            maps[result["name"]] = found[0]
    if measure == "cost":
        buildable = [
            (a, r) for a, r in zip(design, results, strict=True) if "extra" not in a.untrained
        ]
        for _, group in itertools.groupby(buildable, lambda pair: pair[0].settings["backbone"]):
            pairs = list(group)
            configs = [Config(**arm.settings) for arm, _ in pairs]
            for (_, result), cost in zip(pairs, measures.costs(configs, classes), strict=True):
                result |= cost
    return maps
