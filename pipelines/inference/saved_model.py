"""The SavedModel for TF Serving: numbered versions, warm-up requests and a batching example."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from filelock import FileLock
from PIL import Image

from .. import storage
from ..data.dataset import Dataset
from ..data.reading import read_bytes
from .agreement import card, require_same, served
from .engine import KerasEngine
from .graph_decode import prepare_array, prepare_encoded
from .warmup import warmup_record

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
    module = _module(engine, views)
    base.mkdir(parents=True, exist_ok=True)
    with FileLock(base / ".lock"):
        numbers = [int(entry.name) for entry in base.iterdir() if entry.name.isdecimal()]
        version = base / str(max(numbers, default=0) + 1)
        # TF Serving polls for numbered folders, so this one gets its number only when it is whole.
        with storage.atomic(version) as partial:
            tf.saved_model.save(module, str(partial), module.endpoints())
            extra = partial / "assets.extra"
            extra.mkdir()
            (extra / "keras_recnn.json").write_text(card(engine, views), "utf-8")
            (extra / "batching.config").write_text(_BATCHING, "utf-8")
            _write_warmup(engine, extra / "tf_serving_warmup_requests")
            gap = _check(engine, views, partial, samples, count)
    (base / ".lock").unlink(missing_ok=True)
    return version, gap


class _Served(tf.Module):
    def __init__(self, functions: dict[str, Any]) -> None:
        self.__dict__["_functions"] = functions  # Not tracked, or each would be saved twice.

    def endpoints(self) -> dict[str, Any]:
        return dict(self._functions)


def _module(engine: KerasEngine, views: int | None) -> _Served:
    reading = engine.reading
    engine.graph(views)

    def endpoint(prepare: Any, spec: tf.TensorSpec) -> Any:
        def serve(batch: Any) -> dict[str, Any]:
            each = tf.TensorSpec(engine.model.input_shape[1:])
            images = tf.map_fn(lambda item: prepare(item, reading), batch, fn_output_signature=each)
            return served(engine, views, images)

        return tf.function(serve, autograph=False).get_concrete_function(spec)

    return _Served(
        {
            "serving_default": endpoint(
                prepare_encoded, tf.TensorSpec([None], tf.string, "image_bytes")
            ),
            "serving_arrays": endpoint(
                prepare_array, tf.TensorSpec([None] * 4, tf.float32, "images")
            ),
        }
    )


def _takes_files(engine: KerasEngine) -> bool:
    """Whether a PNG can hold the bands that the model reads."""
    return engine.reading.channels == 3 and max(engine.reading.bands or [0]) <= 3


def _write_warmup(engine: KerasEngine, file: Path) -> None:
    """The requests hold a made-up ramp, so that no user's image travels with the model."""
    reading = engine.reading
    ramp = np.add.outer(np.arange(64), np.arange(64)).astype("uint16" if reading.deep else "uint8")
    bands = max(reading.bands or [reading.channels])
    requests: list[tuple[str, str, Any]] = [
        ("serving_arrays", "images", np.tile(ramp[None, ..., None], bands).astype("float32"))
    ]
    if _takes_files(engine):
        Image.fromarray(ramp).save(encoded := io.BytesIO(), "PNG")
        requests += [("serving_default", "image_bytes", [encoded.getvalue()] * n) for n in (1, 8)]
    with tf.io.TFRecordWriter(str(file)) as writer:
        for signature, name, value in requests:
            writer.write(
                warmup_record(signature, name, tf.make_tensor_proto(value).SerializeToString())
            )


def _check(
    engine: KerasEngine, views: int | None, folder: Path, samples: Dataset, count: int
) -> float:
    """Runs the saved graph in a bare session, as TF Serving does, on the samples' own files."""
    rows = np.unique(np.linspace(0, len(samples.samples) - 1, count, dtype=int))
    reference, _ = engine.runner(views)
    images = samples.images(rows)
    expected, gaps = [reference(image[None]) for image in images], []
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def

        def serve(signature: str, value: Any) -> Any:
            (source,) = signatures[signature].inputs.values()
            names = {name: tensor.name for name, tensor in signatures[signature].outputs.items()}
            return session.run(names, {source.name: [value]})

        for row, image, wanted in zip(rows, images, expected, strict=True):
            try:
                got = serve("serving_default", read_bytes(samples.samples[row].path))
            except tf.errors.InvalidArgumentError:  # A form that the graph refuses.
                got = serve("serving_arrays", _with_all_bands(image, engine.reading.bands))
            gaps.append(require_same("SavedModel", wanted, got, engine.classes))
    return max(gaps)


def _with_all_bands(image: np.ndarray, bands: tuple[int, ...] | None) -> np.ndarray:
    """A prepared image, with the chosen bands back at their own numbers."""
    if bands is None:
        return image
    whole = np.zeros((*image.shape[:2], max(bands)), "float32")
    whole[..., np.array(bands) - 1] = image[..., : len(bands)]
    return whole
