"""Heads, and the classifier that holds one."""

from .ablation import AblatedHead
from .classifier import Classifier
from .evidence import EvidenceHead, KeyInstances, Novelty
from .heads import Head, PoolHead, RECNNHead
from .plain import RECNNModel, add_recnn_head

__all__ = [
    "AblatedHead",
    "Classifier",
    "EvidenceHead",
    "Head",
    "KeyInstances",
    "Novelty",
    "PoolHead",
    "RECNNHead",
    "RECNNModel",
    "add_recnn_head",
]
