"""RE-CNN layers, backbones and rotation-invariant classifiers for Keras 3.

Importing this package registers its layers, so `keras.saving.load_model` opens a run's
`model.keras` in safe mode.
"""

from .backbones import build_backbone, list_backbones
from .layers import (
    CanonicalPose,
    KeyInstanceAggregation,
    KeyInstanceSelection,
    MultiAngleCCM,
    SemanticFusion,
)
from .losses import ClasswiseCrossentropy, SemanticFusionLoss
from .models import Classifier, PoolHead, RECNNHead, add_recnn_head
from .upright import Straighten, UprightEstimator, pretrained_estimator

__all__ = [
    "CanonicalPose",
    "Classifier",
    "ClasswiseCrossentropy",
    "KeyInstanceAggregation",
    "KeyInstanceSelection",
    "MultiAngleCCM",
    "PoolHead",
    "RECNNHead",
    "SemanticFusion",
    "SemanticFusionLoss",
    "Straighten",
    "UprightEstimator",
    "add_recnn_head",
    "build_backbone",
    "list_backbones",
    "pretrained_estimator",
]
