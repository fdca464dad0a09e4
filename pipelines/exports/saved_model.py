"""The SavedModel for TF Serving: numbered versions, warm-up requests and a batching example."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image

from .. import storage
from ..backend import tf, traced
from ..images.decode import read_bytes
from ..inference.engine import Outputs
from ..inference.estimate import MIN_CONFIDENCE
from ..inference.straightener import Straightener
from .graph_decode import prepare_encoded
from .graph_resize import prepare_array
from .servable import Servable
from .warmup import warmup_requests, write_warmup

# isort: split
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_recnn.upright.straighten import undo_estimates

# Without the splitting, a request of more than `max_batch_size` images is refused.
_BATCHING = """\
enable_large_batch_splitting { value: true }
max_batch_size { value: 1024 }
max_execution_batch_size { value: 8 }
batch_timeout_micros { value: 2000 }
num_batch_threads { value: 2 }
max_enqueued_batches { value: 256 }
"""


def write_saved_model(model: Servable, base: Path, files: Sequence[str]) -> tuple[Path, float]:
    """Writes the next numbered version under `base`, once it has passed the check on `files`.

    Returns its folder and the largest difference that the check found.
    """

    def answers(serve: Callable[[str, Any], Outputs]) -> Iterator[tuple[np.ndarray, Outputs]]:
        for data in map(read_bytes, files):
            image = model.spec.prepare(model.spec.open(data))
            try:
                yield image, serve("serving_default", data)
            except tf.errors.InvalidArgumentError:  # A form that the graph refuses.
                array, prepared = model.as_array(image)
                yield prepared, serve("serving_arrays", array)
        for array, prepared in model.hard_inputs(image):
            yield prepared, serve("serving_arrays", array)

    return _publish(model, base, {}, answers)


def write_straightener(straightener: Straightener, base: Path) -> Path:
    """As `write_saved_model`, with one more signature. It is checked on a made-up scene."""
    model = Servable.of_straightener(straightener)

    def straighten(images: Any) -> dict[str, Any]:
        found = model.on_any_size(prepare_array, images)[0]
        return found | {"images": undo_estimates(images, found, MIN_CONFIDENCE)}

    def answers(serve: Callable[[str, Any], Outputs]) -> Iterator[tuple[np.ndarray, Outputs]]:
        y, x = np.mgrid[:120, :160]  # A bright sky over a sloping horizon.
        scene = np.where((3 * y < x + 100)[..., None], (150, 190, 250), (70, 90, 30)).astype("u1")
        Image.fromarray(scene).save(encoded := io.BytesIO(), "PNG")
        for signature, value in (("serving_default", encoded.getvalue()), ("straighten", scene)):
            yield straightener.prepare(scene), serve(signature, value)

    photos = tf.TensorSpec([None, None, None, 3], tf.float32, "images")
    return _publish(model, base, {"straighten": traced(straighten, photos)}, answers)[0]


def _publish(
    model: Servable, base: Path, signatures: dict[str, Any], answers: Callable[..., Any]
) -> tuple[Path, float]:
    for name, prepare, inputs in (
        ("serving_default", prepare_encoded, tf.TensorSpec([None], tf.string, "image_bytes")),
        ("serving_arrays", prepare_array, tf.TensorSpec([None] * 4, tf.float32, "images")),
    ):
        signatures[name] = traced(
            lambda batch, how=prepare: model.on_any_size(how, batch)[0], inputs
        )
    functions = {name: each.get_concrete_function() for name, each in signatures.items()}
    base.mkdir(parents=True, exist_ok=True)
    with FileLock(base / ".lock"):
        numbers = [int(entry.name) for entry in base.iterdir() if entry.name.isdecimal()]
        version = base / str(max(numbers, default=0) + 1)
        # TF Serving polls for numbered folders, so this one gets its number only when it is whole.
        with storage.atomic(version) as partial:
            tf.saved_model.save(tf.Module(), str(partial), functions)
            extra = partial / "assets.extra"
            extra.mkdir()
            (extra / "keras_recnn.json").write_text(model.card_json, "utf-8")
            (extra / "batching.config").write_text(_BATCHING, "utf-8")
            requests = warmup_requests(model.spec)
            write_warmup(requests, extra / "tf_serving_warmup_requests")
            with _serving(partial) as serve:
                for signature, _, batch in requests:  # If one fails, TF Serving loads no model.
                    serve(signature, batch[0])
                gap = model.check("SavedModel", answers(serve))
    (base / ".lock").unlink(missing_ok=True)
    return version, gap


@contextmanager
def _serving(folder: Path) -> Iterator[Callable[[str, Any], Outputs]]:
    """The saved graph in a bare session, as TF Serving runs it. It takes one item a call."""
    # TensorFlow's loader would take a path such as `run [v2]` for a pattern.
    (saved,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    with (graph := tf.Graph()).as_default():
        tf.graph_util.import_graph_def(saved.graph_def, name="")
    session, signatures = tf.compat.v1.Session(graph=graph), saved.signature_def

    def serve(signature: str, value: Any) -> Any:
        (source,) = signatures[signature].inputs.values()
        names = {name: tensor.name for name, tensor in signatures[signature].outputs.items()}
        return session.run(names, {source.name: [value]})

    with closing(session):
        yield serve
