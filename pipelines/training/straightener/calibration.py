"""What is fitted on validation photos after the direct estimator has trained."""

import functools

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logit

from ...backend import frozen
from ...data.batches import images_of
from ...data.dataset import Dataset
from ...images.transforms import turned_disc, wrapped
from ...inference.engine import join
from ...inference.keras_engine import as_arrays
from ...parallel import in_batches

from keras_recnn.upright.estimator import WITHIN_DEGREES, UprightEstimator, read_peak


def calibrate_estimator(
    model: UprightEstimator, photos: Dataset, angles: np.ndarray, targets: np.ndarray
) -> None:
    """Sets how content and edges are mixed, and then the confidence, on the first few photos."""
    size, images = model.input_shape[1], images_of(photos)
    graph = frozen(model.variables, functools.partial(model.votes, always=True), (size, size, 3))

    def vote(rows: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(images(rows).numpy().astype("uint8"), angles[rows], strict=True)
        return as_arrays(
            graph(np.stack([turned_disc(*each, size) for each in pairs], dtype="float32"))
        )

    votes = join(in_batches(vote, len(angles), 4, "Calibrating"), ("one", "five", "edges"))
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
