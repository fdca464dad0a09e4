"""Starts TensorFlow quietly, and runs Keras functions as fast as it can."""

import collections
import gc
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from .console import progress
from .errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")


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


def start_tensorflow() -> None:
    """Imports TensorFlow and Keras. Call it before importing a module that needs them."""
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        # oneDNN is off by default on AMD processors, where it doubles the speed too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
        with quiet_stderr(), _no_collections():
            import tensorflow as tf

            tf.config.list_physical_devices()
        if quiet:
            for name in ("tensorflow", "absl"):
                logging.getLogger(name).setLevel(logging.ERROR)
    import keras

    if keras.backend.backend() != "tensorflow":
        raise UserError("The pipelines need Keras on TensorFlow; set KERAS_BACKEND=tensorflow.")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches_in_flight() -> int:
    return min(cores() + 1, 8)


def frozen(
    variables: list[Any], function: Callable[[Any], Any], input_shape: tuple[Any, ...]
) -> Any:
    """`function` as a graph in which the present values of `variables` are constants.

    Constants let TensorFlow fold normalisation into kernels and keep them in oneDNN's layout. The
    graph also needs no variables restored, which suits every export.
    """
    import keras
    import tensorflow as tf

    values = [(variable, variable.numpy()) for variable in variables]

    def with_constants(images: Any) -> Any:
        with keras.StatelessScope(values):
            return function(images)

    signature = [tf.TensorSpec((None, *input_shape), tf.float32, "images")]
    graph = tf.function(with_constants, input_signature=signature, autograph=False)
    graph.get_concrete_function()
    return graph


def overlapped(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Maps in order, with a few calls in flight and no more than that in memory.

    A small network leaves cores idle between its operations; other batches fill those gaps.
    """
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(workers := batches_in_flight())
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_batches(
    function: Callable[[Any], Result], count: int, size: int, label: str
) -> Iterator[Result]:
    """Calls `function` on the indices up to `count`, `size` at a time, under a progress bar."""
    import numpy as np

    if 0 < count <= size:  # Threads and a bar would double the time for one image.
        yield function(np.arange(count))
        return
    from threadpoolctl import threadpool_limits

    starts = range(0, count, size)
    results = overlapped(lambda start: function(np.arange(start, min(start + size, count))), starts)
    # The batches in flight fill the cores; threads of BLAS would only spin against them.
    with progress(label, count) as bar, threadpool_limits(1, "blas"):
        for start, result in zip(starts, results, strict=True):
            bar.update(min(size, count - start))
            yield result
