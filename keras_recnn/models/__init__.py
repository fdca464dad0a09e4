"""Heads, and the classifier that holds one."""

from .ablation import AblatedHead
from .classifier import Classifier
from .heads import Head, PoolHead, RECNNHead, add_recnn_head

__all__ = ["AblatedHead", "Classifier", "Head", "PoolHead", "RECNNHead", "add_recnn_head"]
