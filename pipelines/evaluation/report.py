"""What every evaluation ends with: its headline figures, and `report.html`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import storage
from ..console import counted, table
from ..pages import render

# The name and the format of each main figure.
_OF_CLASSIFIERS = {
    "accuracy": ("Accuracy{of_labels}", "{:.1%}"),
    "balanced_accuracy": ("Balanced accuracy", "{:.1%}"),
    "sensitivity": ("Sensitivity (positive: {positive_class})", "{:.1%}"),
    "specificity": ("Specificity", "{:.1%}"),
    "positive_auc": ("AUC, positive against the rest", "{:.4f}"),
    "weighted_kappa": ("Weighted kappa", "{:.3f}"),
    "mean_f1": ("F1, mean of classes", "{:.3f}"),
    "auc": ("AUC{of_classes}", "{:.4f}"),
    "log_loss": ("Log loss", "{:.3f}"),
}
_OF_STRAIGHTENERS = {
    "mean_error": ("Mean error", "{:.2f}°"),
    "median_error": ("Median error", "{:.2f}°"),
    "within_2": ("Within 2°", "{:.1%}"),
    "within_5": ("Within 5°", "{:.1%}"),
    "within_10": ("Within 10°", "{:.1%}"),
    "evaluations": ("Evaluations a photo", "{:.1f}"),
    "seconds_per_photo": ("Time a photo", "{:.3f} s"),
    "turned_brought_within_5": ("Turned photos that straighten brings within 5°", "{:.1%}"),
    "upright_changed": ("Upright photos that it changes by over 2°", "{:.2%}"),
    "calibration_error": ("Calibration error", "{:.3f}"),
}


@dataclass(frozen=True)
class Evaluation:
    folder: Path
    metrics: dict[str, Any]  # As in `metrics.json`.


def headline(test: dict[str, Any]) -> list[tuple[str, str, str]]:
    """The main figures as text: name, value and interval."""
    multi = "multi_label" in test
    words = test | {
        "of_classes": ", mean of classes" * (len(test.get("per_class", ())) > 2 - multi)
    }
    words["positive_class"] = test.get("positive_class", "").replace(",", ", ")
    words["of_labels"] = ", all labels right" * multi
    return [
        (
            name.format_map(words),
            style.format(test[key]),
            " to ".join(map(style.format, test.get("intervals", {}).get(key, []))),
        )
        for key, (name, style) in (
            _OF_STRAIGHTENERS if "photos" in test else _OF_CLASSIFIERS
        ).items()
        if test.get(key) is not None
    ]


def guessing(test: dict[str, Any]) -> str:
    """A warning if a classifier's 95% interval does not clear what a guess gets, or else ""."""
    present = sum(own["images"] > 0 for own in test.get("per_class", {}).values())
    if present < 2:
        return ""
    reached, chance = test["balanced_accuracy"], 1 / (2 if "multi_label" in test else present)
    if reached is None:
        return ""
    if min([reached, *test.get("intervals", {}).get("balanced_accuracy", [])]) > chance + 1e-9:
        return ""
    return (
        "Warning: these answers cannot be told from guessing. Their balanced accuracy is "
        f"{reached:.1%}, and a guess gets {chance:.1%}. Check the labels, add images of the "
        "rarest class, or train with a larger --image-size."
    )


def summary(test: dict[str, Any], what: str = "test images") -> str:
    """The headline figures as a table for the terminal."""
    tested = (
        f"{test['photos']:,} turned photos" if "photos" in test else f"{test['images']:,} {what}"
    )
    lines = [table([(f"On {tested}", "", "95% interval" * ("intervals" in test)), *headline(test)])]
    if len(test.get("per_class", ())) == 2 and not test.keys() & {"positive_class", "multi_label"}:
        lines.append("For sensitivity and specificity, name the positive class with --positive.")
    return "\n".join(filter(None, [guessing(test), *lines]))


def results_text(results: dict[str, Any]) -> str:
    """All the figures of a classifier's `metrics.json` that the terminal shows."""
    if "test" not in results:
        return summary(results["validation"], "validation images")
    parts = [
        summary(results["test"], "images, out of fold" if "folds" in results else "test images")
    ]
    if groups := results.get("groups"):
        parts.append(_figures_by("With one answer a group", {"": groups}))
    if by := results.get("by"):
        parts.append(_figures_by(by["column"], by["values"]))
    if suspects := results.get("suspects"):
        parts.append(f"The model doubts {counted(suspects, 'label')}; see suspects.csv.")
    if earlier := results.get("earlier"):
        parts.append(comparison_line(earlier))
    return "\n\n".join(parts)


def side_by_side(tests: dict[str, dict[str, Any]]) -> list[list[str]]:
    """The headline figures of some sets of images: a header, and then a row for each set."""
    cells = {
        name: {what: f"{value} ({ends})" if ends else value for what, value, ends in headline(test)}
        for name, test in tests.items()
    }
    names = [name for name in max(cells.values(), key=len) if name != "Log loss"]
    rows = [
        [name, f"{tests[name]['images']:,}", *(own.get(what, "n/a") for what in names)]
        for name, own in cells.items()
    ]
    return [["", "Count", *(name.partition(" (")[0] for name in names)], *rows]


def _figures_by(title: str, tests: dict[str, dict[str, Any]]) -> str:
    """With a column for each set, which fits a terminal better, unless they are many."""
    (_, *names), *rows = side_by_side(tests)
    rows = [[title, *names], *rows]
    return table(zip(*rows, strict=True) if len(tests) <= 4 else rows)


def comparison_line(earlier: dict[str, Any]) -> str:
    low, high = (f"{100 * end:+.1f}" for end in earlier["interval"])
    before, after = earlier["accuracy"], earlier["accuracy"] + earlier["difference"]
    return (
        f"On the {earlier['images']:,} test images that both have, {earlier['run']} is right on "
        f"{before:.1%} and this run on {after:.1%}: {100 * earlier['difference']:+.1f} points "
        f"(95% interval {low} to {high}, p = {earlier['p_value']:.2g})."
    )


def write_report(
    folder: Path, template: str, title: str, test: dict[str, Any], **more: Any
) -> None:
    """One page, with no script and nothing to fetch."""
    page = render(
        template, title=title, test=test, headline=headline(test), warning=guessing(test), **more
    )
    storage.write_text(folder / "report.html", page)
