"""One machine's devices, or several machines from `TF_CONFIG`."""

import json
import os
from typing import Any

from ..errors import UserError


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


def make_strategy() -> Any:
    """Only the multi-worker strategy opens a port. It must be made before any other operation."""
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU"):
        tf.config.experimental.enable_op_determinism()
    if worker_index() is not None:
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy([device.name for device in devices])


def require_agreement(strategy: Any, number: int, message: str) -> None:
    """Stops unless every worker holds the same `number`, which must be below 2**31."""
    import tensorflow as tf

    if worker_index() is not None:
        mine = strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant([number])
        )
        if len(set(strategy.gather(mine, 0).numpy().tolist())) > 1:
            raise UserError(message)
