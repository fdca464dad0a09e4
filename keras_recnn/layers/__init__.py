"""One layer a file. All use `keras.ops` only, and channels come last."""

from .band_scaling import BandScaling
from .band_triples import BandTriples
from .canonical_pose import CanonicalPose
from .content_votes import ContentVotes
from .conv_norm import ConvNorm
from .decision import Decision
from .edge_directions import EdgeDirections
from .edge_votes import EdgeVotes
from .familiarity import Familiarity
from .grid_pooling import GridPooling
from .group_conv import GroupConv
from .hog import HistogramOfGradients
from .key_instance_aggregation import KeyInstanceAggregation
from .key_instance_selection import KeyInstanceSelection
from .linear import Linear
from .multi_angle_ccm import MultiAngleCCM
from .patch_conv import PatchConv
from .patch_tokens import PatchTokens
from .self_attention import SelfAttention
from .semantic_fusion import SemanticFusion
from .spotter import Spotter
from .squeeze_excite import SqueezeExcite
from .standardise import Standardise
from .template import TemplateLayer
from .turn_pooling import TurnPooling

__all__ = [
    "BandScaling",
    "BandTriples",
    "CanonicalPose",
    "ContentVotes",
    "ConvNorm",
    "Decision",
    "EdgeDirections",
    "EdgeVotes",
    "Familiarity",
    "GridPooling",
    "GroupConv",
    "HistogramOfGradients",
    "KeyInstanceAggregation",
    "KeyInstanceSelection",
    "Linear",
    "MultiAngleCCM",
    "PatchConv",
    "PatchTokens",
    "SelfAttention",
    "SemanticFusion",
    "Spotter",
    "SqueezeExcite",
    "Standardise",
    "TemplateLayer",
    "TurnPooling",
]
