"""What is fitted on validation images after training: temperature, operating point, familiarity."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax

from ...inference.operating import HeldOut
from ...inference.retuned import set_point
from .discriminant import Discriminant

from keras_recnn import Classifier
from keras_recnn.layers import Decision

_PRIOR = 0.1


def _as_cases(labels: np.ndarray, weights: np.ndarray, *logits: np.ndarray) -> list[np.ndarray]:
    """With several labels an image, each yes or no is a case of two classes."""
    if labels.ndim == 1:
        return [labels, weights, *logits]
    pairs = (np.stack([0 * each.ravel(), each.ravel()], 1) for each in logits)
    return [labels.ravel(), np.repeat(weights, labels.shape[1]), *pairs]


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The temperature with the least log loss, and that loss.

    As in Platt's method, the targets allow for one more mistake than was seen. Without that, a
    validation set with no mistakes would drive the temperature to zero.
    """
    labels, weights, logits = _as_cases(labels, weights, logits)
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
    labels, weights, first, second = _as_cases(labels, weights, first, second)
    weights = weights / weights.sum()

    def loss(share: float) -> float:
        log_p = log_softmax((1 - share) * first + share * second, 1)[np.arange(len(labels)), labels]
        return float(np.square(weights).sum() * ((share - 0.5) / 0.2) ** 2 / 2 - weights @ log_p)

    return min((0.0, 0.2, 0.35, 0.5, 0.65, 0.8), key=loss)


def fit_stack(
    parts: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The gains of several sets of logits, [images, classes, sets], and a bias, with the log loss.

    No gain is negative. A slight prior keeps them finite where no mistake was seen. With several
    labels an image, each class has its own row of gains.
    """
    if labels.ndim == 2:
        each = zip(np.moveaxis(parts, 1, 0), labels.T, strict=True)
        fits = (fit_stack(np.stack([0 * own, own], 1), has, weights) for own, has in each)
        gains, biases, losses = map(np.array, zip(*fits, strict=True))
        return gains, biases[:, 1] - biases[:, 0], float(losses.mean())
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


def stacked(parts: np.ndarray, gains: np.ndarray, bias: np.ndarray | float = 0) -> np.ndarray:
    """Of [..., classes, sets], with what `fit_stack` gave."""
    return np.asarray((parts * gains).sum(-1) + bias)


def set_threshold(
    decision: Decision, logits: np.ndarray, labels: np.ndarray, figure: str, wanted: float
) -> dict[str, float]:
    """For a `wanted` sensitivity or specificity. Returns the figure that it promises."""
    temperature, offsets, *_ = decision.get_weights()
    scaled = logits.astype("float64") / temperature + offsets
    probabilities = expit(scaled) if labels.ndim == 2 else softmax(scaled, 1)
    met = set_point(decision, HeldOut(probabilities, labels), figure, wanted)
    # With no flawed image, nothing says how common flaws are, so the threshold is even odds.
    if labels.ndim == 1 and not decision.flagged[labels].any():
        decision.offsets.assign(offsets - logit(decision.threshold) * decision.flagged)
        decision.threshold = 0.5
    return met


def best_f1_thresholds(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each label, half of the best F1 that it can reach.

    That is where calibrated probabilities reach it (Lipton et al. 2014), and it moves less with a
    few images than the threshold at which it was seen.
    """
    found = np.take_along_axis(labels, np.argsort(-probabilities, 0), 0).cumsum(0)
    return np.asarray(
        (found / (np.arange(1, len(found) + 1)[:, None] + found[-1])).max(0).clip(0.01)
    )


def fit_familiarity(model: Classifier, found: Discriminant, embeddings: np.ndarray) -> None:
    """Sets the score from the training scatter, and its scale from validation `embeddings`."""
    layer = model.familiarity
    lengths = np.sqrt(found.squares) + 1e-6
    geometry = [found.mean, found.sketch, found.kernel / lengths, lengths]
    layer.set_weights([*geometry, np.zeros(2), np.ones(2), np.array(0)])
    measures = np.asarray(layer.measures(embeddings))
    usual, gain = measures.mean(0), 1 / (measures.std(0) + 1e-3)
    if not layer.joint:
        # Between two classes, or labels that overlap, an angle says nothing of what is unknown.
        usual[1], gain[1] = 10, 1
    layer.set_weights([*geometry, usual, gain, np.array(0)])
    if layer.joint:
        gain /= np.std(layer(embeddings)[0]) + 1e-3
        layer.gain.assign(gain)
    scores = np.asarray(layer(embeddings)[0])
    layer.limit.assign(max(2.0, float(np.quantile(scores, 0.975))))
