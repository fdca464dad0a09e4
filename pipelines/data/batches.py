"""The tf.data pipelines: records by number, and a stream of training batches.

The stream is a pure function of the seed and the epoch, whatever shards the records lie in. So a
resumed run continues it exactly, and any number of replicas on any number of machines share out the
very same batches.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import no_autograph, tf, traced
from ..parallel import cores
from .dataset import Dataset

# From the numbers of some rows to a data set whose one element is their batch.
Reader = Callable[[Any], tf.data.Dataset]

_MOST_READERS = 16  # Each holds a few batches in memory.


def records_at(files: Any, offsets: Any) -> tf.data.Dataset:
    """The TFRecord that starts at each byte offset of each file. Their checksums are checked."""

    def one(file: Any, offset: Any) -> tf.data.Dataset:
        # `tf.data.TFRecordDataset` is this reader without its argument for where to start.
        reader = tf.raw_ops.TFRecordDatasetV2(
            filenames=file, compression_type="", buffer_size=0, byte_offsets=offset
        )
        return tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string)).take(1)

    return tf.data.Dataset.from_tensor_slices((files, offsets)).flat_map(one)


def in_one_batch(items: tf.data.Dataset, rows: Any) -> tf.data.Dataset:
    return items.batch(rows.shape[0] or tf.size(rows, tf.int64), drop_remainder=True)


def at_once(reader: Reader) -> Callable[[np.ndarray], Any]:
    """A reader as a plain function from rows to their batch, which threads can share."""

    def read(rows: Any) -> Any:
        with tf.device("CPU"):
            return reader(rows).get_single_element()

    graph = traced(no_autograph(read), tf.TensorSpec([None], tf.int64))
    return lambda rows: graph(np.asarray(rows, "int64"))


def image_reader(dataset: Dataset, compact: bool = False) -> Reader:
    """Of model inputs, [count, height, width, channels], in float32.

    `compact` keeps them as bytes if the whole set is, which is a quarter as much to move.
    """
    spec, info = dataset.records.spec, dataset.info
    files, shards = tf.constant(dataset.records.files), tf.constant(info["shard"])
    offsets = tf.constant(dataset.records.offsets[dataset.rows])
    kinds, kind_of = np.unique(info[["stored_as", "bands", "depth"]], return_inverse=True)
    dtype = tf.uint8 if compact and (kinds["stored_as"] == b"B").all() else tf.float32

    def parse(contents: Any, kind: int = 0) -> Any:
        stored_as, bands, depth = kinds[kind]
        values = tf.io.decode_raw(contents, np.dtype(stored_as.decode()))
        pixels = tf.cast(tf.reshape(values, (-1, *spec.shape, int(bands))), dtype)
        if (divisor := spec.divisor(depth.decode())) != 1:
            pixels = tf.round(pixels / divisor)
        return pixels if bands == spec.channels else tf.tile(pixels, (1, 1, 1, spec.channels))

    def parse_one(content: Any, kind: Any) -> Any:
        return tf.switch_case(kind, [lambda k=k: parse(content, k)[0] for k in range(len(kinds))])

    def read(rows: Any) -> tf.data.Dataset:
        records = records_at(tf.gather(files, tf.gather(shards, rows)), tf.gather(offsets, rows))
        if len(kinds) == 1:
            return in_one_batch(records, rows).map(parse)
        own = tf.data.Dataset.from_tensor_slices(tf.gather(kind_of.astype("int32"), rows))
        return in_one_batch(tf.data.Dataset.zip(records, own).map(parse_one), rows)

    return read


def images_of(dataset: Dataset) -> Callable[[np.ndarray], Any]:
    """From the numbers of some samples to their model inputs."""
    return at_once(image_reader(dataset))


def steps_per_epoch(count: int, batch_size: int) -> int:
    return -(-count // batch_size)


@no_autograph
def training_batches(
    load: Callable[[Any, Any], tf.data.Dataset],
    count: int,
    batch_size: int,
    seed: int,
    first_epoch: int = 0,
    context: Any = None,
) -> tf.data.Dataset:
    """An endless stream of full batches, or of this worker's replicas' parts of them.

    An epoch's last batch is filled up from its start, since a replica with no example would turn
    batch normalisation into NaN.

    Args:
        load: from the numbers of some examples, and their places in the whole stream, to a data set
            whose one element is their batch. A place is all that chance should depend on.
    """
    context = context or tf.distribute.InputContext()
    length = steps_per_epoch(count, batch_size) * batch_size
    share, workers = batch_size // context.num_replicas_in_sync, context.num_input_pipelines

    def own_part(numbers: Any) -> Any:
        by_worker = tf.reshape(numbers, (-1, workers, batch_size // workers))
        return tf.reshape(by_worker[:, context.input_pipeline_id], (-1, share))

    def epoch(number: Any) -> tf.data.Dataset:
        order = tf.random.experimental.stateless_shuffle(
            tf.range(count, dtype=tf.int64), tf.stack([seed, number]), "philox"
        )
        places = tf.range(length, dtype=tf.int64)
        parts = own_part(tf.gather(order, places % count)), own_part(number * length + places)
        return tf.data.Dataset.from_tensor_slices(parts)

    # Threads of its own: features past the disk's bound come from a graph, which would otherwise
    # wait for the threads that wait for it.
    options = tf.data.Options()
    options.threading.private_threadpool_size = readers = min(cores(), _MOST_READERS)
    options.autotune.enabled = False  # Nothing is left to tune, and its thread is slow to end.
    requests = tf.data.Dataset.counter(first_epoch).flat_map(epoch)
    batches = requests.interleave(load, readers, num_parallel_calls=readers, deterministic=True)
    return batches.with_options(options)
