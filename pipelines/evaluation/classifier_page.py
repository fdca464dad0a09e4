"""A classifier's `report.html`: its figures, charts and pictures."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .. import storage
from ..data.meanings import flagged_among
from ..errors import ImageError, UserError
from ..images.pixels import displayable
from ..images.transforms import turned
from ..inference.engine import are_right
from ..inference.operating import HeldOut, find_point
from ..pages import data_url
from ..runs.folder import RunFolder
from . import charts
from .angles import CHANGES, quick_sweep, to_be_turned
from .classifier import Scored
from .report import comparison_line, side_by_side, write_report

_MISTAKES, _FLAGGED, _SUSPECTS, _MOST_IN_MATRIX = 12, 8, 8, 150
_SMALL_SIDE, _LARGE_SIDE = 272, 544  # Of a picture: two pairs fill the page's width, or one.
_WANTED = (0.8, 0.9, 0.95, 0.98, 0.99)


def report(scored: Scored, run: RunFolder, results: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Writes `report.html`. Returns `results` with some angles and the operating points."""
    engine, test = scored.predictor.engine, results["test"]
    results = results | {"operating_points": _operating_points(scored, run)}
    if "angles" not in results:
        own = scored.dataset.subset(np.flatnonzero(scored.own))
        results["angles"] = quick_sweep(scored.predictor, own, scored.views)
    matrix = np.array(test.get("confusion_matrix", [[]]), int)
    mistakes = matrix * (1 - np.eye(len(matrix), matrix.shape[1], dtype=int))
    worst = np.argsort(-mistakes, None, kind="stable")[: min(8, np.count_nonzero(mistakes))]
    gallery = _Gallery(scored)
    write_report(
        folder,
        "classifier",
        f"{run.name} on {scored.dataset.name}",
        test,
        config=run.config().flat() | {"image_size": engine.spec.sides},
        views=scored.views or engine.views,
        notes=scored.dataset.notes,
        results=results,
        earlier="earlier" in results and comparison_line(results["earlier"]),
        by_group="groups" in results and side_by_side({"Groups": results["groups"]}),
        by_column="by" in results and side_by_side(results["by"]["values"]),
        classes=scored.predictor.classes,
        learning=charts.learning_charts(results["history"]),
        tuning=charts.learning_charts(results.get("tuning_history", [])),
        flags=f"not {engine.normal}" if engine.normal else engine.positive,
        ranking=charts.ranking_charts(scored.labels, scored.outputs["probabilities"], test),
        polar=charts.polar_chart(results["angles"]),
        changes=CHANGES,
        matrix=matrix.tolist() if len(matrix) <= _MOST_IN_MATRIX else None,
        confusions=[(*divmod(int(cell), len(matrix)), mistakes.flat[cell]) for cell in worst],
        side=gallery.side,
        flagged=gallery.flagged(),
        mistakes=gallery.mistakes(),
        turns=gallery.turns(),
        suspects=gallery.suspects(run, results.get("suspects", 0)),
    )
    return results


def _flagged(scored: Scored) -> np.ndarray:
    engine = scored.predictor.engine
    normal = None if scored.positive else engine.normal
    return flagged_among(engine.classes, scored.positive or engine.positive, normal)


def _operating_points(scored: Scored, run: RunFolder) -> list[dict[str, Any]]:
    """Each threshold that the held-out images can promise, and what it gives on the test."""
    flagged, rows = _flagged(scored), list[dict[str, Any]]()
    if not (flagged.any() and run.held_out_file.is_file()):
        return rows
    held, has_normal = HeldOut.load(run), scored.predictor.engine.normal is not None
    scores, ill = scored.outputs["probabilities"][:, flagged].sum(1), flagged[scored.labels]
    for figure in ("sensitivity", "specificity"):
        for wanted in _WANTED:
            with suppress(UserError):  # No held-out image is of that kind.
                threshold, promised = find_point(held, flagged, figure, wanted, has_normal)
                right = (scores >= threshold) == ill
                row: dict[str, Any] = {"for": figure, "wanted": wanted, "threshold": threshold}
                for name, among in (("sensitivity", ill), ("specificity", ~ill)):
                    row[name] = float(right[among].mean()) if among.any() else None
                rows += [row] * (promised == wanted)
    return rows


class _Gallery:
    def __init__(self, scored: Scored) -> None:
        self.scored, self.spec = scored, scored.predictor.engine.spec
        is_large = scored.predictor.engine.usual_side > 1.5 * _SMALL_SIDE or self.spec.aspect > 1
        self.side = _LARGE_SIDE if is_large else _SMALL_SIDE

    def _surest_first(self, among: Any) -> np.ndarray:
        rows = np.flatnonzero(among & self.scored.own)
        return rows[np.argsort(-self.scored.outputs["confidence"][rows], kind="stable")]

    def mistakes(self) -> list[dict[str, Any]]:
        wrong = ~are_right(self.scored.outputs, self.scored.labels)
        return self._with_heatmaps(self._surest_first(wrong)[:_MISTAKES])

    def flagged(self) -> list[dict[str, Any]]:
        """Some of the images that it calls positive, from the surest to the least sure."""
        outputs = self.scored.outputs
        if "present" in outputs:
            rows = self._surest_first(outputs["present"].any(1))
        else:
            rows = self._surest_first(_flagged(self.scored)[outputs["index"]])
        picks = np.linspace(0, len(rows) - 1, min(len(rows), _FLAGGED)).round().astype(int)
        return self._with_heatmaps(rows[picks])

    def _with_heatmaps(self, rows: np.ndarray) -> list[dict[str, Any]]:
        samples, shown = [self.scored.dataset.samples[index] for index in rows], []
        paths = [sample.path for sample in samples]
        answers = self.scored.predictor.stream(paths, self.scored.views, keep_image=True)
        for sample, answer in zip(samples, answers, strict=True):
            if answer.picture is not None:
                differing = sorted({*answer.labels} ^ {*sample.labels}) if answer.heats else []
                about = next(iter(differing or answer.labels), None)
                shown.append(
                    {
                        "name": _short(sample.path),
                        "truth": sample.label,
                        "label": answer.label,
                        "confidence": answer.confidence,
                        "picture": self._embedded(answer.picture),
                        "heat": self._embedded(answer.heatmap(self.side, about)),
                        "about": about if answer.heats else None,
                    }
                )
        return shown

    def _embedded(self, picture: Image.Image) -> str:
        """A strip is laid flat, which gives it the page's width."""
        picture = (
            picture.rotate(90, expand=True) if picture.height > 1.7 * picture.width else picture
        )
        return data_url(ImageOps.contain(picture, (self.side,) * 2))

    def suspects(self, run: RunFolder, count: int) -> list[dict[str, str]]:
        shown = []
        for row in storage.read_csv(run.suspects_file)[: min(count, _SUSPECTS)] if count else []:
            with suppress(ImageError):  # It has gone since.
                picture = self._embedded(displayable(self.spec.open(row["path"], self.side)))
                shown.append(row | {"name": _short(row["path"]), "picture": picture})
        return shown

    def turns(self) -> dict[str, Any]:
        """The image of median confidence, so neither the best case nor the worst, at 8 angles."""
        labelled = np.array([bool(sample.label) for sample in self.scored.dataset.samples])
        order = self._surest_first(labelled | ~(labelled & self.scored.own).any())
        angles = range(0, 360, 45)
        sample = self.scored.dataset.samples[order[len(order) // 2]]
        original = to_be_turned(self.spec, sample.path, quick=True)
        answers = self.scored.predictor.stream(
            [turned(original, a, "reflect") for a in angles], self.scored.views, keep_image=True
        )
        return {
            "name": _short(sample.path),
            "truth": sample.label,
            "answers": [
                (angle, answer, data_url(answer.heatmap(_SMALL_SIDE)))
                for angle, answer in zip(angles, answers, strict=True)
                if not answer.error
            ],
        }


def _short(path: str) -> str:
    return "/".join(Path(path).parts[-2:])
