"""A study's results as rows of text, with the paper's figures beside ours."""

import math
import statistics
from typing import Any

from scipy import stats

from .protocols import plus_minus

Result = dict[str, Any]  # One arm's, as in the study's JSON file.


def difference(ours: list[float], theirs: list[float], images: int) -> dict[str, Any]:
    """The mean difference between runs on the same splits, with a 95% t interval and a verdict.

    A few gaps can be equal by chance, so their deviation counts as at least one of the test images.
    """
    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    mean, margin = sum(gaps) / len(gaps), None
    if len(gaps) > 1:
        deviation = max(statistics.stdev(gaps), 1 / images)
        margin = float(stats.t.ppf(0.975, len(gaps) - 1) * deviation / math.sqrt(len(gaps)))
    clear = margin is not None and abs(mean) > margin
    verdict = ("better" if mean > 0 else "worse") if clear else "inconclusive"
    return {"mean": mean, "margin": margin, "verdict": verdict}


def _figure(spread: dict[str, Any] | None, scale: float = 100) -> str:
    return plus_minus(spread["mean"], spread["deviation"], scale) if spread else ""


def _comparison(gap: dict[str, Any] | None) -> str:
    if gap is None:
        return ""
    sign = "+" if gap["mean"] >= 0 else ""
    return f"{sign}{plus_minus(gap['mean'], gap['margin'])}, {gap['verdict']}"


def main_rows(results: list[Result], paper_set: str) -> list[list[str]]:
    def number(key: str, scale: float, digits: int) -> Any:
        return lambda arm: f"{arm[key] * scale:.{digits}f}" if arm.get(key) else ""

    columns = {
        "arm": lambda arm: arm["name"],
        "accuracy %": lambda arm: _figure(arm.get("accuracy")) or arm["untrained"],
        "against": lambda arm: arm["against"] if "difference" in arm else "",
        "points, 95% interval": lambda arm: _comparison(arm.get("difference")),
        "at random angles %": lambda arm: _figure(arm.get("random")),
        "answers changed %": lambda arm: _figure(arm.get("changed")),
        "correlation with edges": lambda arm: _figure(arm.get("edge_correlation"), 1),
        f"paper, {paper_set} %": lambda arm: _figure(arm.get("paper"), 1),
        "M parameters": number("parameters", 1e-6, 2),
        "paper's parameters": number("paper_parameters", 1, 2),
        "images/s": number("speed", 1, 1),
        "paper's images/s, GPU": number("paper_speed", 1, 0),
    }
    cells = [[title, *map(column, results)] for title, column in columns.items()]
    return [list(row) for row in zip(*(each for each in cells if any(each[1:])), strict=True)]


def class_rows(results: list[Result]) -> list[list[str]]:
    first, last = results[0]["classes"], results[-1]["classes"]
    return [
        ["class", *(f"{arm['name']} %" for arm in results), "points, 95% interval"],
        *(
            [
                name,
                *(_figure(arm["classes"][name]) for arm in results),
                _comparison(
                    difference(last[name]["values"], first[name]["values"], first[name]["images"])
                ),
            ]
            for name in first
        ),
    ]
