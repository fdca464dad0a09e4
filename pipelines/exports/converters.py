"""ONNX and LiteRT files. Both take decoded arrays; for LiteRT they must be resized too."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import quiet_stderr, tf, traced
from ..errors import import_extra
from ..inference.engine import CARD_KEY, OnnxEngine, Outputs
from .graph_resize import on_scale, prepare_array, without_assertions
from .servable import Servable

# isort: split
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

_ONNX_FLOATS = (1, 11)


def _function(model: Servable, batch: int | None, resizes: bool = False) -> Any:
    spec = model.spec

    def answer(images: Any) -> dict[str, Any]:
        if resizes:
            outputs, prepared = model.on_any_size(prepare_array, images)
            outputs["prepared"] = prepared
        else:
            outputs = model.answer(on_scale(images, spec, batched=True))
        if "present" in outputs:  # Neither format can join text.
            del outputs["label"]
        return outputs

    shape = (None,) * 3 if resizes else (*spec.shape, spec.channels)
    with without_assertions():
        return traced(answer, tf.TensorSpec((batch, *shape), tf.float32, "images"))


def _answers(
    model: Servable,
    files: Sequence[str],
    run: Callable[[np.ndarray], Outputs],
    resizes: bool = False,
) -> Iterator[tuple[np.ndarray, Outputs]]:
    """For each file's image, for a turn of it, and for hard ones that are made from the last."""
    cases = []
    for file in files:
        image = model.spec.prepare(model.spec.open(file))
        for each in (image, np.rot90(image, 1 if model.spec.aspect == 1 else 2)):
            cases.append(model.as_array(each) if resizes else (each, each))
    for array, prepared in (*cases, *model.hard_inputs(image)):
        yield prepared, run(np.ascontiguousarray((array if resizes else prepared)[None], "float32"))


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

        node.set_attr("handles_nan", graph.get_dtype(node.output[0]) in _ONNX_FLOATS)
        Select.version_9(graph, node, **options)


def as_onnx(model: Servable, resizes: bool) -> Any:
    import tf2onnx.onnx_opset  # Its own handlers must come first, or they replace ours.
    from tf2onnx.handler import tf_op  # These take seconds, and LiteRT has no use for them.

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    tf_op("Erfc")(_Erfc)
    tf_op("SelectV2")(_Select)
    function = _function(model, None, resizes)
    return tf2onnx.convert.from_function(function, function.input_signature, opset=18)[0]


def write_onnx(model: Servable, file: Path, files: Sequence[str], resizes: bool = True) -> float:
    """Returns the largest difference in probability from the Keras model on the images `files`.

    Unless it `resizes`, the file takes prepared images.
    """
    import onnx

    converted = as_onnx(model, resizes)
    if resizes:
        model = dataclasses.replace(
            model, card=model.card | {"prepared": _hide_prepared(converted)}
        )
    onnx.helper.set_model_props(converted, {CARD_KEY: model.card_json})
    onnx.save(converted, file)

    session = OnnxEngine(file, cut=False).session
    names = [output.name for output in session.get_outputs()]

    def run(batch: np.ndarray) -> Outputs:
        return dict(zip(names, session.run(names, {"images": batch}), strict=True))

    return model.check("ONNX", _answers(model, files, run, resizes))


def _hide_prepared(converted: Any) -> str:
    """Takes the prepared images out of the outputs. Returns their name within the graph."""
    graph = converted.graph
    (output,) = (each for each in graph.output if each.name == "prepared")
    (node,) = (each for each in graph.node if "prepared" in each.output)
    if node.op_type == "Identity":
        output.name = node.input[0]
    graph.value_info.append(output)
    graph.output.remove(output)
    return str(output.name)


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
