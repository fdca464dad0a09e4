"""One registry: a name leads to a builder, a record of its weights and its preprocessing."""

from .registry import WeightsError, build_backbone, list_backbones

__all__ = ["WeightsError", "build_backbone", "list_backbones"]
