"""Refuses a batch that would not fit in memory, as the system would end the run in silence."""

from pathlib import Path
from typing import Any

import psutil

from ..backend import keras, tf
from ..console import human_bytes
from ..errors import UserError

_MOST_BYTES_A_PIXEL = 12_000  # No backbone needs more, so a batch that fits with it is not traced.
_OVERHEAD = 1.5  # For the gradients in flight, and the allocator's slack.


def free_memory() -> int:
    free, group = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    # A container has a limit of its own.
    if group.is_file() and (limit := group.read_text("ascii").strip()).isdecimal():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return int(free)


def bytes_an_image(trunk: keras.Model) -> int:
    """Of the tensors that a training step keeps for its gradients."""

    def step(images: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(trunk(images, training=True))
        return tape.gradient(loss, trunk.trainable_weights)

    one = tf.TensorSpec((1, *trunk.input_shape[1:]))
    graph = tf.function(step, autograph=False).get_concrete_function(one).graph
    kept = {
        tensor.ref()
        for operation in graph.get_operations()
        if operation.name.startswith("gradient_tape/") and operation.type != "Shape"
        for tensor in operation.inputs
        if not tensor.op.name.startswith("gradient_tape/") and tensor.op.type != "ReadVariableOp"
    }
    tensors = [each.deref() for each in kept if each.deref().dtype.is_floating]
    return sum((each.shape.num_elements() or 0) * each.dtype.size for each in tensors)


def require_room(trunk: keras.Model, batch_size: int, machines: int) -> None:
    """A GPU reports its own lack of memory."""
    _, height, width, bands = trunk.input_shape
    images, free = batch_size // machines, free_memory()
    most = images * height * width * -(-bands // 3) * _MOST_BYTES_A_PIXEL
    if most <= free or tf.config.list_physical_devices("GPU"):
        return
    each = _OVERHEAD * bytes_an_image(trunk)
    if images * each > free:
        fitting = 2 ** (int(free / each).bit_length() - 1) * machines
        advice = f"--batch-size {fitting}" if fitting >= machines else "a smaller --image-size"
        raise UserError(
            f"A batch of {batch_size} needs about {human_bytes(images * each)} of memory, and "
            f"{human_bytes(free)} is free; pass {advice}."
        )
