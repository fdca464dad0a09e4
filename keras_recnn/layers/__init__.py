"""The layers, one file an idea. All use `keras.ops` only, and channels come last."""

from .bands import BandScaling, BandTriples, Standardise
from .convolutions import ConvNorm, GroupConv, PatchConv, SqueezeExcite
from .decision import Decision, Familiarity, MultiLabelDecision
from .edges import EdgeDirections, EdgeVotes, HistogramOfGradients
from .pooling import GridPooling, Spotter, TurnPooling
from .pose import CanonicalPose
from .recnn import KeyInstanceAggregation, KeyInstanceSelection, MultiAngleCCM, SemanticFusion
from .templates import ContentVotes, TemplateLayer
from .transformer import Linear, PatchTokens, SelfAttention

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
    "MultiLabelDecision",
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
