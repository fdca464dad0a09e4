"""ONNX and LiteRT files. Both take decoded, resized arrays, and hold everything after that."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import quiet_stderr, tf, traced
from ..errors import import_extra
from ..inference.engine import CARD_KEY, OnnxEngine, Outputs
from .servable import Servable

from keras_recnn.layers.bands import off_scale

# isort: split
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

_ONNX_FLOAT = 1


def _function(model: Servable, batch: int | None) -> Any:
    spec = model.spec

    def answer(images: Any) -> dict[str, Any]:
        if spec.levels or not spec.deep:
            # Neither format has an assertion, but both runtimes refuse an index past the end.
            wrong = tf.reduce_max(tf.cast(off_scale(images, spec.levels), tf.int32))
            images += tf.gather(
                [0.0], wrong[None], name="refused_as_on_another_scale_than_in_training"
            )
        return model.answer(images)

    return traced(answer, tf.TensorSpec((batch, *spec.shape, spec.channels), tf.float32, "images"))


def _answers(
    model: Servable, files: Sequence[str], run: Callable[[np.ndarray], Outputs]
) -> Iterator[tuple[np.ndarray, Outputs]]:
    """For each file's image, for a turn of it, and for hard ones that are made from the last."""
    images = []
    for file in files:
        image = model.spec.prepare(model.spec.open(file))
        images += [image, np.rot90(image, 1 if model.spec.aspect == 1 else 2)]
    for each in (*images, *(prepared for _, prepared in model.hard_inputs(image))):
        yield each, run(np.ascontiguousarray(each[None], "float32"))


class _Erfc:
    """TensorFlow's exact GELU uses this operation, which tf2onnx does not know."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.ones((), "float32"))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


class _Select:
    """tf2onnx chooses between floats by multiplying with a mask, which lets NaN through."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **options: Any) -> None:
        from tf2onnx.onnx_opset.controlflow import Select

        node.set_attr("handles_nan", graph.get_dtype(node.output[0]) == _ONNX_FLOAT)
        Select.version_9(graph, node, **options)


def write_onnx(model: Servable, file: Path, files: Sequence[str]) -> float:
    """Returns the largest difference in probability from the Keras model on the images `files`."""
    import onnx  # These take seconds, and LiteRT has no use for them.
    import tf2onnx.onnx_opset  # Its own handlers must come first, or they replace ours.
    from tf2onnx.handler import tf_op

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    tf_op("Erfc")(_Erfc)
    tf_op("SelectV2")(_Select)
    function = _function(model, None)
    converted, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=18)
    onnx.helper.set_model_props(converted, {CARD_KEY: model.card_json})
    onnx.save(converted, file)

    session = OnnxEngine(file).session
    names = [output.name for output in session.get_outputs()]

    def run(batch: np.ndarray) -> Outputs:
        return dict(zip(names, session.run(names, {"images": batch}), strict=True))

    return model.check("ONNX", _answers(model, files, run))


def write_litert(model: Servable, file: Path, files: Sequence[str]) -> float:
    """As `write_onnx`. The file takes one image a call, and has built-in operations only."""
    litert = import_extra("ai_edge_litert.interpreter", "tflite")
    function = _function(model, 1).get_concrete_function()
    with quiet_stderr():
        content = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    converted = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    entry, buffer = schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer = CARD_KEY, len(converted.buffers)
    buffer.data = np.frombuffer(model.card_json.encode(), "uint8")
    converted.buffers.append(buffer)
    converted.metadata = [*(converted.metadata or []), entry]
    file.write_bytes(flatbuffer_utils.convert_object_to_bytearray(converted))

    with quiet_stderr():
        runner = litert.Interpreter(str(file)).get_signature_runner()
        return model.check("LiteRT", _answers(model, files, lambda batch: runner(images=batch)))
