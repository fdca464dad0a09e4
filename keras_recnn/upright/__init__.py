"""Models that find how far a photo is turned, and layers that undo it."""

from .detector import RotationDetector, build_detector
from .estimator import UprightEstimator, build_estimator, pretrained_estimator
from .straighten import Straighten, UprightPose

__all__ = [
    "RotationDetector",
    "Straighten",
    "UprightEstimator",
    "UprightPose",
    "build_detector",
    "build_estimator",
    "pretrained_estimator",
]
