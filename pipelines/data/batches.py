"""Training batches as a pure function of the seed and the step.

So a resumed run continues the very same stream, and any number of replicas on any number of
machines share out the very same batches.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

# Takes the step, the whole batch's examples and the part of it that is wanted.
Loader = Callable[[int, np.ndarray, slice], dict[str, np.ndarray]]


def steps_per_epoch(count: int, batch_size: int) -> int:
    return -(-count // batch_size)


def training_batches(
    load: Loader,
    count: int,
    batch_size: int,
    seed: int,
    first_step: int = 0,
    context: Any = None,
) -> tf.data.Dataset:
    """An endless stream of full batches, or of this worker's replicas' parts of them.

    An epoch's last batch is filled up from its start, since a replica with no example would turn
    batch normalisation into NaN.
    """
    context = context or tf.distribute.InputContext()
    local_replicas = context.num_replicas_in_sync // context.num_input_pipelines
    share, steps = batch_size // context.num_replicas_in_sync, steps_per_epoch(count, batch_size)

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        shuffled = np.random.default_rng([seed, 0, epoch]).permutation(count)
        return np.resize(shuffled, (steps, batch_size))

    def element(number: int) -> dict[str, np.ndarray]:
        step, replica = divmod(int(number), local_replicas)
        start = (context.input_pipeline_id * local_replicas + replica) * share
        return load(step, order(step // steps)[step % steps], slice(start, start + share))

    example = element(first_step * local_replicas)

    def fetch(number: Any) -> dict[str, Any]:
        types = [array.dtype for array in example.values()]
        tensors = tf.numpy_function(lambda n: list(element(n).values()), [number], types, False)
        return {
            name: tf.ensure_shape(tensor, array.shape)
            for (name, array), tensor in zip(example.items(), tensors, strict=True)
        }

    # Threads of its own: a loader may itself run a graph, and would wait for the ones it blocks.
    options = tf.data.Options()
    options.threading.private_threadpool_size = 2
    numbers = tf.data.Dataset.counter(first_step * local_replicas)
    batches = numbers.map(tf.autograph.experimental.do_not_convert(fetch), 2, deterministic=True)
    return batches.prefetch(2 * local_replicas).with_options(options)
