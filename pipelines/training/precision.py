"""The precision of training. What is saved, validated and served is always float32."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..backend import keras, tf
from ..settings import FitSettings
from .keras_private import nested_layers


def training_precision(settings: FitSettings, gains_from_bfloat16: bool = True) -> str:
    """For "auto": bfloat16 where the processor has instructions for it, and it is faster."""
    if settings.precision != "auto":
        return settings.precision
    processor = Path("/proc/cpuinfo")
    native = (
        gains_from_bfloat16
        and processor.is_file()
        and "avx512_bf16" in processor.read_text("utf-8")
    )
    # Without oneDNN, TensorFlow emulates bfloat16 at a tenth of the speed.
    usable = native and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return "mixed_bfloat16" if usable and not tf.config.list_physical_devices("GPU") else "float32"


@contextmanager
def building_in(policy: str) -> Iterator[None]:
    """Layers that are made within take this policy."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@contextmanager
def computing_in(model: keras.Model, policy: str) -> Iterator[None]:
    """Lends a float32 model another compute type, for tracing."""
    layers = nested_layers(model)
    for layer in layers:
        layer.dtype_policy = policy
    try:
        yield
    finally:
        for layer in layers:
            layer.dtype_policy = "float32"
