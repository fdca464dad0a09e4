"""ONNX and LiteRT files. Both take decoded, resized arrays, and hold everything after that."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import import_extra
from ..runtime import quiet_stderr
from .agreement import card, check, served
from .engine import KerasEngine
from .onnx_engine import CARD_KEY, OnnxEngine
from .outputs import Outputs


def _function(engine: KerasEngine, views: int | None, batch: int | None) -> Any:
    engine.graph(views)
    signature = [tf.TensorSpec((batch, *engine.model.input_shape[1:]), tf.float32, "images")]
    return tf.function(
        lambda images: served(engine, views, images, "embedding"),
        input_signature=signature,
        autograph=False,
    )


class _Erfc:
    """TensorFlow's exact GELU uses this operation, which tf2onnx does not know."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.ones((), "float32"))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def write_onnx(engine: KerasEngine, file: Path, images: np.ndarray, views: int | None) -> float:
    """Returns the largest difference in probability from the Keras model on `images`."""
    onnx, tf2onnx = import_extra("onnx", "onnx"), import_extra("tf2onnx", "onnx")
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    import_extra("tf2onnx.handler", "onnx").tf_op("Erfc")(_Erfc)
    function = _function(engine, views, None)
    model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=18)
    onnx.helper.set_model_props(model, {CARD_KEY: card(engine, views)})
    onnx.save(model, file)

    session = OnnxEngine(file).session
    names = [output.name for output in session.get_outputs()]

    def run(batch: np.ndarray) -> Outputs:
        return dict(zip(names, session.run(names, {"images": batch}), strict=True))

    return check("ONNX", engine, views, run, images)


def write_tflite(engine: KerasEngine, file: Path, images: np.ndarray, views: int | None) -> float:
    """As `write_onnx`. The file takes one image a call, and has built-in operations only."""
    from tensorflow.lite.python import schema_py_generated as schema
    from tensorflow.lite.tools import flatbuffer_utils

    litert = import_extra("ai_edge_litert.interpreter", "tflite")
    function = _function(engine, views, 1).get_concrete_function()
    with quiet_stderr():
        content = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    entry, buffer = schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer = CARD_KEY, len(model.buffers)
    buffer.data = np.frombuffer(card(engine, views).encode(), "uint8")
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or []), entry]
    file.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))

    with quiet_stderr():
        runner = litert.Interpreter(str(file)).get_signature_runner()

        def run(batch: np.ndarray) -> Outputs:
            each = [runner(images=image[None]) for image in batch]
            return {name: np.concatenate([outputs[name] for outputs in each]) for name in each[0]}

        return check("LiteRT", engine, views, run, images)
