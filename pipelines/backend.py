"""TensorFlow and Keras, started quietly, and their functions as fast graphs.

Every module that needs them takes them from here, so they never start with other settings.
"""

import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError

__all__ = ["frozen", "keras", "no_autograph", "quiet_stderr", "tf", "traced"]


@contextmanager
def quiet_stderr() -> Iterator[None]:
    """Drops what C++ code logs whatever its level, unless TF_CPP_MIN_LOG_LEVEL asks for logs."""
    saved = os.dup(2)
    try:
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def _no_collections() -> Iterator[None]:
    """Importing TensorFlow makes many lasting objects, which the collector need not search."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if enabled:
            gc.enable()


if "keras" not in sys.modules:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # oneDNN is off by default on AMD processors, where it doubles the speed too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or one process takes all of it.
with quiet_stderr(), _no_collections():
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()
# On a GPU, TF32 moves probabilities by about 1e-3, and with them labels away from the exports'.
tf.config.experimental.enable_tensor_float_32_execution(False)
if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
    for _name in ("tensorflow", "absl"):
        logging.getLogger(_name).setLevel(logging.ERROR)
if keras.backend.backend() != "tensorflow":
    raise UserError("The pipelines need Keras on TensorFlow; set KERAS_BACKEND=tensorflow.")

# For a function that builds a tf.data pipeline. AutoGraph would spend longer on its parts than
# tracing them takes.
no_autograph = tf.autograph.experimental.do_not_convert


def traced(function: Callable[..., Any], *inputs: tf.TensorSpec) -> Any:
    """`function` as a graph. It is traced now, so that several threads can call it at once."""
    graph = tf.function(function, input_signature=inputs, autograph=False)
    graph.get_concrete_function()
    return graph


def frozen(
    variables: list[Any], function: Callable[[Any], Any], input_shape: tuple[Any, ...]
) -> Any:
    """`function` as a graph in which the present values of `variables` are constants.

    Constants let TensorFlow fold normalisation into kernels and keep them in oneDNN's layout. The
    graph also needs no variables restored, which suits every export.
    """
    values = [(variable, variable.numpy()) for variable in variables]

    def with_constants(images: Any) -> Any:
        with keras.StatelessScope(values):
            return function(images)

    return traced(with_constants, tf.TensorSpec((None, *input_shape), tf.float32, "images"))
