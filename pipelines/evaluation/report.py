"""What every evaluation ends with: its headline figures, and `report.html`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import storage
from ..console import table
from ..pages import render

# The name and the format of each main figure.
_OF_CLASSIFIERS = {
    "accuracy": ("Accuracy", "{:.1%}"),
    "balanced_accuracy": ("Balanced accuracy", "{:.1%}"),
    "sensitivity": ("Sensitivity (positive: {positive_class})", "{:.1%}"),
    "specificity": ("Specificity (positive: {positive_class})", "{:.1%}"),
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
    words = test | {"of_classes": ", mean of classes" * (len(test.get("per_class", ())) > 2)}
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
    reached = test["balanced_accuracy"]
    if min([reached, *test.get("intervals", {}).get("balanced_accuracy", [])]) > 1 / present + 1e-9:
        return ""
    return (
        "Warning: these answers cannot be told from guessing. Their balanced accuracy is "
        f"{reached:.1%}, and a guess gets {1 / present:.1%}. Check the labels, add images of the "
        "rarest class, or train with a larger --image-size."
    )


def summary(test: dict[str, Any]) -> str:
    """The headline figures as a table for the terminal."""
    tested = (
        f"{test['photos']:,} turned photos"
        if "photos" in test
        else f"{test['images']:,} test images"
    )
    lines = [table([(f"On {tested}", "", "95% interval" * ("intervals" in test)), *headline(test)])]
    if len(test.get("per_class", ())) == 2 and "positive_class" not in test:
        lines.append("For sensitivity and specificity, name the positive class with --positive.")
    return "\n".join(filter(None, [guessing(test), *lines]))


def write_report(
    folder: Path, template: str, title: str, test: dict[str, Any], **more: Any
) -> None:
    """One page, with no script and nothing to fetch."""
    page = render(
        template, title=title, test=test, headline=headline(test), warning=guessing(test), **more
    )
    storage.write_text(folder / "report.html", page)
