"""One layer a file. All use `keras.ops` only, and channels come last."""

from .band_scaling import BandScaling
from .band_triples import BandTriples
from .canonical_pose import CanonicalPose
from .conv_norm import ConvNorm
from .decision import Decision
from .familiarity import Familiarity
from .grid_pooling import GridPooling
from .key_instance_aggregation import KeyInstanceAggregation
from .key_instance_selection import KeyInstanceSelection
from .multi_angle_ccm import MultiAngleCCM
from .semantic_fusion import SemanticFusion
from .spotter import Spotter
from .squeeze_excite import SqueezeExcite
from .standardise import Standardise

__all__ = [
    "BandScaling",
    "BandTriples",
    "CanonicalPose",
    "ConvNorm",
    "Decision",
    "Familiarity",
    "GridPooling",
    "KeyInstanceAggregation",
    "KeyInstanceSelection",
    "MultiAngleCCM",
    "SemanticFusion",
    "Spotter",
    "SqueezeExcite",
    "Standardise",
]
