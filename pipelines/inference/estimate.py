"""From an estimate of a photo's angle to what is done with the photo."""

from dataclasses import dataclass, field

import numpy as np

from ..images.transforms import wrapped

MODES = ("any", "quarters", "tilt")
MOST_TILT_DEGREES = 20
MIN_CONFIDENCE = 0.5
_SNAP_DEGREES, _LEAST_TILT_DEGREES = 4, 1
# Most photos are upright, so one stays as it is unless the estimate all but rules that out.
_UPRIGHT_ENOUGH = 0.3


@dataclass(frozen=True)
class Estimate:
    """How far a photo's content is turned, counter-clockwise, from −180 to 180 degrees."""

    angle: float
    confidence: float
    # The probability that it is upright as it is, if it was as likely to be as not.
    upright: float = 0.0
    evaluations: int = 1
    distribution: np.ndarray | None = field(default=None, repr=False, compare=False)


def from_distribution(
    distribution: np.ndarray, angle: float, confidence: float, mode: str, passes: int
) -> Estimate:
    """What the direct estimator's outputs say among the angles that `mode` allows."""
    angles = wrapped(np.arange(len(distribution)) * 360 / len(distribution))
    odds = float(distribution[0] * len(distribution))
    if mode == "quarters":
        quarters = np.array([0, 90, 180, -90])
        near = np.abs(wrapped(angles - quarters[:, None])) <= MOST_TILT_DEGREES
        masses = near @ distribution + 0.005  # So that a photo near none of them is unsure.
        angle, confidence = float(quarters[masses.argmax()]), float(masses.max() / masses.sum())
        odds = float(3 * masses[0] / masses[1:].sum())
    elif mode == "tilt":
        allowed = distribution * (np.abs(angles) <= MOST_TILT_DEGREES)
        near = allowed * (np.abs(angles - angles[allowed.argmax()]) <= 2) + 1e-12 * (angles == 0)
        angle, odds = float(near @ angles / near.sum()), 0.0
        confidence = float(near.sum() / (allowed.sum() + 0.02))
    return Estimate(angle, confidence, odds / (1 + odds), passes, distribution)


def decide(
    estimate: Estimate, mode: str = "any", min_confidence: float = MIN_CONFIDENCE
) -> tuple[str, float]:
    """The action, and the angle to undo."""
    quarter = 90 * round(estimate.angle / 90)
    snaps = abs(estimate.angle - quarter) <= (
        _LEAST_TILT_DEGREES if mode == "tilt" else _SNAP_DEGREES
    )
    if estimate.confidence < min_confidence:
        return "unsure", 0
    if snaps and not quarter:
        return "upright", 0
    if estimate.upright > _UPRIGHT_ENOUGH:
        return "upright" if abs(estimate.angle) <= 10 else "unsure", 0
    return ("turned", quarter) if snaps else ("straightened", estimate.angle)
