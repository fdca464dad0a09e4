"""`report.html`: one page with no script and nothing to fetch."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .. import storage
from ..inference.heatmaps import overlay
from ..inference.predictor import Predictor
from ..pages import data_url, render
from ..run_folder import RunFolder
from . import charts
from .perturb import turned
from .scoring import Scored

_MISTAKES, _PICTURE_SIDE, _MOST_IN_MATRIX = 12, 224, 150
CHANGES = {
    "upright": "None",
    "quarter_turn": "Quarter turn",
    "random_reflect": "Random angle, reflected corners",
    "random_black": "Random angle, black corners",
    "resave": "JPEG re-save",
    "shift": "Shift of two pixels",
}


def headline(metrics: dict[str, Any]) -> list[tuple[str, str, str]]:
    """The main figures as text: name, value and interval."""
    positive = f" (positive: {metrics.get('positive_class')})"
    figures = (
        ("accuracy", "Accuracy", ".1%"),
        ("balanced_accuracy", "Balanced accuracy", ".1%"),
        ("sensitivity", f"Sensitivity{positive}", ".1%"),
        ("specificity", f"Specificity{positive}", ".1%"),
        ("auc", "AUC" if len(metrics["per_class"]) == 2 else "AUC, mean of classes", ".4f"),
        ("log_loss", "Log loss", ".3f"),
    )
    return [
        (
            name,
            f"{metrics[key]:{style}}",
            " to ".join(f"{v:{style}}" for v in metrics["intervals"].get(key, [])),
        )
        for key, name, style in figures
        if metrics.get(key) is not None
    ]


def write_report(
    file: Path,
    run: RunFolder,
    predictor: Predictor,
    scored: Scored,
    results: dict[str, Any],
    notes: list[str],
    views: int | None = None,
) -> None:
    matrix = np.array(scored.metrics["confusion_matrix"])
    mistakes = matrix * (1 - np.eye(len(matrix), dtype=int))
    worst = np.argsort(-mistakes, None, kind="stable")[: min(8, np.count_nonzero(mistakes))]
    config = run.config()
    page = render(
        "evaluation/report.html.jinja",
        run=run.name,
        config=config,
        views=views or config.views,
        dataset=scored.dataset.name,
        notes=notes,
        results=results,
        test=scored.metrics,
        classes=scored.classes,
        headline=headline(scored.metrics),
        learning=charts.learning_charts(results["history"]),
        ranking=charts.ranking_charts(scored),
        polar=charts.polar_chart(results["angles"]),
        area=charts,
        changes=CHANGES,
        matrix=matrix.tolist() if len(matrix) <= _MOST_IN_MATRIX else None,
        confusions=[(*divmod(int(cell), len(matrix)), mistakes.flat[cell]) for cell in worst],
        mistakes=_mistakes(predictor, scored, views),
        turns=_turns(predictor, scored, views),
    )
    storage.write_text(file, page)


def _embedded(picture: Image.Image | None) -> str:
    return "" if picture is None else data_url(ImageOps.contain(picture, (_PICTURE_SIDE,) * 2))


def _mistakes(predictor: Predictor, scored: Scored, views: int | None) -> list[dict[str, Any]]:
    wrong = np.flatnonzero(scored.outputs["index"] != scored.labels)
    surest = wrong[np.argsort(-scored.outputs["confidence"][wrong], kind="stable")][:_MISTAKES]
    samples = [scored.dataset.samples[index] for index in surest]
    answers = predictor.stream([sample.path for sample in samples], views, keep_image=True)
    return [
        {
            "name": "/".join(Path(sample.path).parts[-2:]),
            "truth": sample.label,
            "label": answer.label,
            "confidence": answer.confidence,
            "picture": _embedded(answer.picture),
            "heat": _embedded(overlay(answer, _PICTURE_SIDE)),
        }
        for sample, answer in zip(samples, answers, strict=True)
        if not answer.error
    ]


def _turns(predictor: Predictor, scored: Scored, views: int | None) -> dict[str, Any]:
    """The image of median confidence, so neither the best case nor the worst, at eight angles."""
    order = np.argsort(scored.outputs["confidence"], kind="stable")
    sample = scored.dataset.samples[order[len(order) // 2]]
    original, angles = predictor.reading.open(sample.path), range(0, 360, 45)
    answers = predictor.stream(
        [turned(original, a, "reflect") for a in angles], views, keep_image=True
    )
    return {
        "name": "/".join(Path(sample.path).parts[-2:]),
        "truth": sample.label,
        "answers": [
            (angle, answer, _embedded(overlay(answer, _PICTURE_SIDE)))
            for angle, answer in zip(angles, answers, strict=True)
            if not answer.error
        ],
    }
