"""From a study's finished runs to each arm's results, and to the files that hold them."""

import itertools
from pathlib import Path
from typing import Any

from .. import storage
from ..runs.folder import RunFolder
from ..settings import ClassifierConfig
from . import measures, plots, tables
from .design import Arm, catalogue
from .protocols import spread
from .tables import Result


def gather(
    name: str, design: list[Arm], runs: dict[str, list[RunFolder]], quoted: str, classes: int
) -> tuple[list[Result], dict[str, Any]]:
    """Each arm's result, beside the paper's on its set `quoted`, and any early maps."""
    results = [_result(arm, runs.get(arm.name), quoted) for arm in design]
    maps = _measure(catalogue()["studies"][name].get("measure"), design, runs, results, classes)
    by_name = {arm["name"]: arm["accuracy"]["values"] for arm in results if "accuracy" in arm}
    for arm in results:
        if arm["name"] in by_name and arm["against"] in by_name:
            arm["difference"] = tables.difference(
                by_name[arm["name"]], by_name[arm["against"]], arm["images"]
            )
    return results, maps


def write(
    name: str, table: Path, about: str, results: list[Result], maps: dict[str, Any], quoted: str
) -> list[list[str]]:
    """Writes the table, whose rows it returns, and beside it the plot and all the values."""
    entry = catalogue()["studies"][name]
    storage.write_csv(table, rows := tables.main_rows(results, quoted))
    if entry.get("measure") == "classes":
        storage.write_csv(table.with_stem(f"{name}-classes"), tables.class_rows(results))
    storage.write_json(table.with_suffix(".json"), {"scale": about, "arms": results})
    plots.write_plot(table.with_suffix(".png"), f"{entry['title']}\n{about}", results, quoted, maps)
    return rows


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
            configs = [ClassifierConfig.from_flat(arm.settings) for arm, _ in pairs]
            for (_, result), cost in zip(pairs, measures.costs(configs, classes), strict=True):
                result |= cost
    return maps
