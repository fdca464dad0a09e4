"""What a run can be told: typed groups of settings, and the recipes that fill them in."""

from .fields import backbone_catalogue, flag, named_set
from .groups import (
    AblationSettings,
    ClassifierConfig,
    ClassSettings,
    DataSettings,
    FitSettings,
    ModelSettings,
    RotationSettings,
    RunConfig,
    SplitSettings,
    StraightenerConfig,
    StraightenerSettings,
)
from .recipes import check_settings, own_settings, resolve

__all__ = [
    "AblationSettings",
    "ClassSettings",
    "ClassifierConfig",
    "DataSettings",
    "FitSettings",
    "ModelSettings",
    "RotationSettings",
    "RunConfig",
    "SplitSettings",
    "StraightenerConfig",
    "StraightenerSettings",
    "backbone_catalogue",
    "check_settings",
    "flag",
    "named_set",
    "own_settings",
    "resolve",
]
