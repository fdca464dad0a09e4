"""What is fitted on validation photos after a straightener has trained."""

import functools

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logit

from keras_recnn.models import UprightEstimator
from keras_recnn.models.estimator import WITHIN_DEGREES, read_peak

from ..inference.engine import as_arrays
from ..inference.outputs import join
from ..runtime import frozen, in_batches
from .angles import wrapped
from .tasks import DetectorTask, EstimatorTask
from .views import turned_disc

_MOST_PHOTOS = 1200
# The share of turned views that may score so low that a search would stop at them.
_FALSE_STOPS = 0.02


def calibrate_detector(task: DetectorTask) -> None:
    scores = expit(task.validation_logits()[0][:, 0])
    turned = np.abs(task.angles["validation"]) > max(2 * task.config.band, 5)
    if turned.any():
        task.model.threshold.assign(np.quantile(scores[turned], _FALSE_STOPS))


def calibrate_estimator(task: EstimatorTask) -> None:
    """Sets how content and edges are mixed, and then the confidence."""
    model, photos = task.model, task.photos["validation"]
    angles = task.angles["validation"][:: task.config.cached_views][:_MOST_PHOTOS]
    size = model.input_shape[1]
    graph = frozen(model.variables, functools.partial(model.votes, always=True), (size, size, 3))

    def vote(rows: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(photos.images(rows).astype("uint8"), angles[rows], strict=True)
        return as_arrays(
            graph(np.stack([turned_disc(*each, size) for each in pairs], dtype="float32"))
        )

    votes = join(in_batches(vote, len(angles), 4, "Calibrating"), ("one", "five", "edges"))
    targets = task.targets(angles)
    model.mix.assign([_mix(votes[name], votes["edges"], targets) for name in ("one", "five")])
    _fit_scaling(model, votes, angles)


def _mix(content: np.ndarray, edges: np.ndarray, targets: np.ndarray) -> np.ndarray:
    def loss(mix: np.ndarray) -> float:
        logits = mix[0] * content.astype("float64") + mix[1] * edges
        return float(-(targets * log_softmax(logits, 1)).sum(1).mean())

    return np.asarray(minimize(loss, [1, 0.5], bounds=[(0.05, 3), (0, 3)]).x)


def _fit_scaling(model: UprightEstimator, votes: dict[str, np.ndarray], angles: np.ndarray) -> None:
    """Platt's method, held near the distribution's own odds where there are few photos."""
    voted = model.is_unsure(votes["one"], votes["edges"])
    angle, mass = map(
        np.asarray, read_peak(model.conclude(votes | {"voted": voted})["distribution"])
    )
    signs = np.where(np.abs(wrapped(angle - angles)) <= WITHIN_DEGREES, 1, -1)
    odds = logit(mass.clip(1e-4, 1 - 1e-4).astype("float64"))

    def loss(scaling: np.ndarray) -> float:
        fit = -log_expit(signs * (scaling[0] * odds + scaling[1])).sum()
        return float(fit + (scaling[0] - 1) ** 2 + scaling[1] ** 2)

    model.scaling.assign(minimize(loss, [1, 0]).x)
