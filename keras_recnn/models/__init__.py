from .classifier import Classifier
from .heads import Head, PoolHead, RECNNHead, add_recnn_head

__all__ = ["Classifier", "Head", "PoolHead", "RECNNHead", "add_recnn_head"]
