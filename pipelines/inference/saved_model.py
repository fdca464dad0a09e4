"""The SavedModel for TF Serving: numbered versions, warm-up requests and a batching example."""

import functools
import io
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from filelock import FileLock
from PIL import Image

from .. import storage
from ..data.dataset import Dataset
from ..data.reading import Reading, read_bytes
from .agreement import card, require_same, served
from .engine import KerasEngine
from .graph_decode import prepare_array, prepare_encoded
from .warmup import warmup_record

# From the name of a signature and one item to the outputs for a batch of it.
Serve = Callable[[str, Any], Any]

_BATCHING = """\
max_batch_size { value: 8 }
batch_timeout_micros { value: 2000 }
num_batch_threads { value: 2 }
max_enqueued_batches { value: 64 }
"""


def write_version(
    engine: KerasEngine, base: Path, samples: Dataset, views: int | None = None, count: int = 4
) -> tuple[Path, float]:
    """Writes the next numbered version under `base`, once it agrees with Keras on `count` samples.

    Returns its folder and the largest difference in probability.
    """
    engine.graph(views)
    functions = endpoints(engine.reading, functools.partial(served, engine, views))
    check = functools.partial(_check, engine, views, samples, count)
    return publish(base, functions, engine.reading, card(engine, views), check)


def publish(
    base: Path,
    functions: dict[str, Any],
    reading: Reading,
    card_json: str,
    check: Callable[[Serve], float],
) -> tuple[Path, float]:
    """Writes the next version, if `check` passes. Returns its folder and what `check` gave."""
    base.mkdir(parents=True, exist_ok=True)
    with FileLock(base / ".lock"):
        numbers = [int(entry.name) for entry in base.iterdir() if entry.name.isdecimal()]
        version = base / str(max(numbers, default=0) + 1)
        # TF Serving polls for numbered folders, so this one gets its number only when it is whole.
        with storage.atomic(version) as partial:
            tf.saved_model.save(tf.Module(), str(partial), functions)
            extra = partial / "assets.extra"
            extra.mkdir()
            (extra / "keras_recnn.json").write_text(card_json, "utf-8")
            (extra / "batching.config").write_text(_BATCHING, "utf-8")
            _write_warmup(reading, extra / "tf_serving_warmup_requests")
            with _serving(partial) as serve:
                gap = check(serve)
    (base / ".lock").unlink(missing_ok=True)
    return version, gap


def endpoints(reading: Reading, answer: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    """Signatures for files and for arrays. `answer` takes a batch of prepared images."""

    def endpoint(prepare: Any, spec: tf.TensorSpec) -> Any:
        def serve(batch: Any) -> dict[str, Any]:
            each = tf.TensorSpec((reading.size, reading.size, reading.channels))
            return answer(
                tf.map_fn(lambda item: prepare(item, reading), batch, fn_output_signature=each)
            )

        return tf.function(serve, autograph=False).get_concrete_function(spec)

    return {
        "serving_default": endpoint(
            prepare_encoded, tf.TensorSpec([None], tf.string, "image_bytes")
        ),
        "serving_arrays": endpoint(prepare_array, tf.TensorSpec([None] * 4, tf.float32, "images")),
    }


def _takes_files(reading: Reading) -> bool:
    """Whether a PNG can hold the bands that the model reads."""
    return reading.channels == 3 and max(reading.bands or [0]) <= 3


def _write_warmup(reading: Reading, file: Path) -> None:
    """The requests hold a made-up ramp, so that no user's image travels with the model."""
    ramp = np.add.outer(np.arange(64), np.arange(64)).astype("uint16" if reading.deep else "uint8")
    bands = max(reading.bands or [reading.channels])
    requests: list[tuple[str, str, Any]] = [
        ("serving_arrays", "images", np.tile(ramp[None, ..., None], bands).astype("float32"))
    ]
    if _takes_files(reading):
        Image.fromarray(ramp).save(encoded := io.BytesIO(), "PNG")
        requests += [("serving_default", "image_bytes", [encoded.getvalue()] * n) for n in (1, 8)]
    with tf.io.TFRecordWriter(str(file)) as writer:
        for signature, name, value in requests:
            writer.write(
                warmup_record(signature, name, tf.make_tensor_proto(value).SerializeToString())
            )


@contextmanager
def _serving(folder: Path) -> Iterator[Serve]:
    """The saved graph in a bare session, as TF Serving runs it."""
    with (graph := tf.Graph()).as_default():
        session = tf.compat.v1.Session(graph=graph)
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def

    def serve(signature: str, value: Any) -> Any:
        (source,) = signatures[signature].inputs.values()
        names = {name: tensor.name for name, tensor in signatures[signature].outputs.items()}
        return session.run(names, {source.name: [value]})

    with closing(session):
        yield serve


def _check(
    engine: KerasEngine, views: int | None, samples: Dataset, count: int, serve: Serve
) -> float:
    """On the samples' own files."""
    rows = np.unique(np.linspace(0, len(samples.samples) - 1, count, dtype=int))
    (reference, _), gaps = engine.runner(views), []
    for row, image in zip(rows, samples.images(rows), strict=True):
        try:
            got = serve("serving_default", read_bytes(samples.samples[row].path))
        except tf.errors.InvalidArgumentError:  # A form that the graph refuses.
            got = serve("serving_arrays", _with_all_bands(image, engine.reading.bands))
        gaps.append(require_same("SavedModel", reference(image[None]), got, engine.classes))
    return max(gaps)


def _with_all_bands(image: np.ndarray, bands: tuple[int, ...] | None) -> np.ndarray:
    """A prepared image, with the chosen bands back at their own numbers."""
    if bands is None:
        return image
    whole = np.zeros((*image.shape[:2], max(bands)), "float32")
    whole[..., np.array(bands) - 1] = image[..., : len(bands)]
    return whole
