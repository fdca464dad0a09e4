"""What is fitted on validation images after training: temperature, operating point, familiarity."""

import math

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax

from .discriminant import Discriminant

from keras_recnn import Classifier
from keras_recnn.layers import Decision

_PRIOR = 0.1


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The temperature with the least log loss, and that loss.

    As in Platt's method, the targets allow for one more mistake than was seen. Without that, a
    validation set with no mistakes would drive the temperature to zero.
    """
    rows = np.arange(len(labels))
    rivals = np.where(np.eye(logits.shape[1], dtype=bool)[labels], -np.inf, logits).argmax(1)
    doubt = 0.5 / (len(labels) + 1)

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits.astype("float64") / np.exp(log_temperature), 1)
        each = (1 - doubt) * log_p[rows, labels] + doubt * log_p[rows, rivals]
        return float(-np.average(each, weights=weights))

    best = minimize_scalar(loss, bounds=(-5, 9), method="bounded")
    return float(np.exp(best.x)), float(best.fun)


def fit_share(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> float:
    """The second's share in a mix of two sets of calibrated logits.

    It is a half unless the images are many enough to show otherwise.
    """
    weights = weights / weights.sum()

    def loss(share: float) -> float:
        log_p = log_softmax((1 - share) * first + share * second, 1)[np.arange(len(labels)), labels]
        return float(np.square(weights).sum() * ((share - 0.5) / 0.2) ** 2 / 2 - weights @ log_p)

    return min((0.0, 0.2, 0.35, 0.5, 0.65, 0.8), key=loss)


def fit_stack(
    parts: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The gains of several sets of logits, [images, classes, sets], and a bias, with the log loss.

    No gain is negative. A slight prior keeps them finite where no mistake was seen.
    """
    parts = parts - parts.mean(1, keepdims=True)
    level = np.average(parts, 0, weights)
    scales = (parts - level).std((0, 1)) + 1e-9
    scaled, classes = (parts - level) / scales, parts.shape[1]
    truth, weights = np.eye(classes)[labels], weights / weights.sum()
    prior = _PRIOR * np.square(weights).sum()  # Over the effective number of images.

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(scaled @ values[classes:] + values[:classes], 1)
        errors = (np.exp(log_p) - truth) * weights[:, None]
        gradient = np.concatenate([errors.sum(0), np.tensordot(errors, scaled, 2)])
        surprise = -(log_p * truth).sum(1) @ weights
        return surprise + prior * values @ values, gradient + 2 * prior * values

    bounds = [(None, None)] * classes + [(0, None)] * len(scales)
    best = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds)
    gains = best.x[classes:] / scales
    return gains, best.x[:classes] - level @ gains, float(best.fun)


def threshold_for(sensitivity: float, positives: np.ndarray, negatives: np.ndarray) -> float:
    """A threshold on these probabilities at which new positives are caught at this rate or more.

    A new positive falls below the k-th lowest of n seen with probability k / (n + 1). Where even
    k = 1 is too many, the lowest is used. The threshold then goes halfway down, in log odds, to the
    next negative, which costs no false alarm that was seen.
    """
    misses = max(1, math.floor((1 - sensitivity) * (len(positives) + 1) + 1e-9))
    highest = np.sort(positives)[misses - 1]
    below = negatives[negatives < highest]
    ends = np.clip(
        np.array([highest, below.max() if below.size else highest], float), 1e-30, 1 - 1e-6
    )
    # A little lower still, so that rounding in another runtime cannot drop the positive itself.
    return float(expit(logit(ends).mean() - 1e-3))


def set_threshold(
    decision: Decision,
    logits: np.ndarray,
    labels: np.ndarray,
    flagged: np.ndarray,
    figure: str,
    wanted: float,
) -> dict[str, float]:
    """On the probability of the `flagged` classes, for a `wanted` sensitivity or specificity.

    Returns the figure that it promises, which is less if the images are too few.
    """
    temperature, offsets = decision.get_weights()
    probabilities = softmax(logits.astype("float64") / temperature + offsets, 1)
    sought = flagged == (figure == "sensitivity")
    scores, among = probabilities[:, sought].sum(1), sought[labels]
    # The flaws that were seen say nothing of how faint those of other kinds are.
    others = scores[:0] if decision.normal and figure == "specificity" else scores[~among]
    threshold = threshold_for(wanted, scores[among], others)
    decision.threshold = threshold if figure == "sensitivity" else 1 - threshold
    # With no flawed image, nothing says how common flaws are, so the threshold is even odds.
    if not flagged[labels].any():
        decision.offsets.assign(offsets - logit(decision.threshold) * flagged)
        decision.threshold = 0.5
    return {figure: min(wanted, float(among.sum() / (among.sum() + 1)))}


def fit_familiarity(model: Classifier, found: Discriminant, embeddings: np.ndarray) -> None:
    """Sets the score from the training scatter, and its scale from validation `embeddings`."""
    layer = model.familiarity
    lengths = np.sqrt(found.squares) + 1e-6
    geometry = [found.mean, found.sketch, found.kernel / lengths, lengths]
    layer.set_weights([*geometry, np.zeros(2), np.ones(2), np.array(0)])
    measures = np.asarray(layer.measures(embeddings))
    usual, gain = measures.mean(0), 1 / (measures.std(0) + 1e-3)
    if len(model.class_names) == 2:
        # Two means lie on one line, so the angle says only that an image is between the classes.
        usual[1], gain[1] = 10, 1
    scores = ((measures - usual) * gain).max(1)
    limit = max(2.0, float(np.quantile(scores, 0.975)))
    layer.set_weights([*geometry, usual, gain, np.array(limit)])
