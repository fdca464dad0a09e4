"""Sharing out work: over this machine's cores, and over the machines of `TF_CONFIG`."""

import collections
import json
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from .console import progress
from .errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches_in_flight() -> int:
    return min(cores() + 1, 8)


def overlapped(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 0
) -> Iterator[Result]:
    """Maps in order, with a few calls in flight, or `threads` if more, and no others in memory.

    A small network leaves cores idle between its operations; other batches fill those gaps.
    """
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(threads := max(threads, batches_in_flight()))
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_batches(
    function: Callable[[Any], Result], count: int, size: int, label: str
) -> Iterator[Result]:
    """Calls `function` on the indices up to `count`, `size` at a time, under a progress bar."""
    import numpy as np  # The command line answers mistakes without it.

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


def worker_index() -> int | None:
    """This process's place in `TF_CONFIG`, counted from the chief's 0, or None on one machine."""
    if not (text := os.environ.get("TF_CONFIG", "").strip()):
        return None
    try:
        settings = json.loads(text)
        cluster, task = settings["cluster"], settings["task"]
        members = [
            (kind, i) for kind in ("chief", "worker") for i in range(len(cluster.get(kind, [])))
        ]
        return members.index((task["type"], int(task["index"]))) if len(members) > 1 else None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            'TF_CONFIG needs JSON like {"cluster": {"worker": ["host:port", ...]}, '
            '"task": {"type": "worker", "index": 0}}, with this task in the cluster.'
        ) from error
