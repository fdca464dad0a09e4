"""A trained model at another operating point, with no training."""

import numpy as np

from ..console import say
from ..data.meanings import positive_named
from ..errors import UserError
from ..runs.folder import RunFolder
from ..settings import ClassSettings
from .keras_engine import KerasEngine, positive_for
from .operating import HeldOut, find_point, label_points, shortfall
from .predictor import Predictor

from keras_recnn.layers import Decision


def set_point(decision: Decision, held: HeldOut, figure: str, wanted: float) -> dict[str, float]:
    """Sets the threshold, or each label's. Returns the figure that it promises."""
    if held.labels.ndim == 2:
        thresholds, promises = zip(*label_points(held, figure, wanted), strict=True)
        decision.thresholds.assign(np.array(thresholds))
        return {figure: min(promises)}
    has_normal = decision.normal is not None
    decision.threshold, promised = find_point(held, decision.flagged, figure, wanted, has_normal)
    return {figure: promised}


def retuned(run: RunFolder, asked: ClassSettings) -> KerasEngine:
    """The run's model, at the point that is `asked` for, which is then its `operating_point`."""
    model = (engine := KerasEngine.load(run.model_file)).model
    if asked.positive and engine.multi_label:
        raise UserError("With --multi-label each label is a positive of its own.")
    if not (point := asked.point(None)):
        return engine
    if asked.positive:
        positive = positive_named(asked.positive, engine.classes)
        model.decision.positive = positive_for(engine.classes, positive)
        model.decision.normal = engine.normal if positive == engine.positive else None
    if not (engine.multi_label or model.decision.flagged.any()):
        raise UserError(f"--{point[0]} needs --positive, to say which classes it is about.")
    held = HeldOut.load(run) if run.held_out_file.is_file() else _validated(run, engine)
    met = set_point(model.decision, held, *point)
    for note in shortfall(point[0], met[point[0]], point[1]):
        say(f"Note: {note}")
    engine = KerasEngine(model)
    engine.operating_point = met
    return engine


def _validated(run: RunFolder, engine: KerasEngine) -> HeldOut:
    """A run of format 1 or 2 stored no scores, so its validation images are answered anew."""
    rows = run.rows("validation")
    answers = Predictor(engine).predict([row["path"] for row in rows])
    probabilities = np.array([list(answer.probabilities.values()) for answer in answers])
    return HeldOut(probabilities, np.array([engine.classes.index(row["label"]) for row in rows]))
