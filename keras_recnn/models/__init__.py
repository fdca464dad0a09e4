from .ablation import AblatedHead
from .classifier import Classifier
from .detector import RotationDetector, build_detector
from .estimator import UprightEstimator, build_estimator, pretrained_estimator
from .heads import Head, PoolHead, RECNNHead, add_recnn_head
from .straighten import Straighten, UprightPose

__all__ = [
    "AblatedHead",
    "Classifier",
    "Head",
    "PoolHead",
    "RECNNHead",
    "RotationDetector",
    "Straighten",
    "UprightEstimator",
    "UprightPose",
    "add_recnn_head",
    "build_detector",
    "build_estimator",
    "pretrained_estimator",
]
