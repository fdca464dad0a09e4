"""TF Serving's warm-up requests.

Its message classes come only in `tensorflow-serving-api`, which pins its own TensorFlow. The few
fields that a warm-up needs are declared here instead, with the numbers of prediction_log.proto,
predict.proto and model.proto.
"""

import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from PIL import Image

from ..backend import tf
from ..data.preprocess import ImageSpec

_SCHEMA = """
name: "warmup.proto" syntax: "proto3"
message_type { name: "ModelSpec" field { name: "signature_name" number: 3 type: TYPE_STRING } }
message_type {
  name: "Input"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_BYTES }
}
message_type {
  name: "PredictRequest"
  field { name: "model_spec" number: 1 type_name: ".ModelSpec" }
  field { name: "inputs" number: 2 type_name: ".Input" label: LABEL_REPEATED }
}
message_type { name: "PredictLog" field { name: "request" number: 1 type_name: ".PredictRequest" } }
message_type {
  name: "PredictionLog"
  field { name: "predict_log" number: 6 type_name: ".PredictLog" }
}
"""


@functools.cache
def _prediction_log() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("PredictionLog"))


def warmup_requests(spec: ImageSpec) -> list[tuple[str, str, Any]]:
    """Each is a signature, its input's name and a batch.

    They hold a made-up ramp on the model's scale, so that no user's image travels with the model.
    """
    top = np.mean(spec.levels) if spec.levels else 126
    ramp = np.add.outer(np.arange(64), np.arange(64)) / 126 * top
    array = np.tile(ramp[None, ..., None], max(spec.bands or [spec.channels])).astype("float32")
    requests: list[tuple[str, str, Any]] = [("serving_arrays", "images", array)]
    whole_numbers = np.minimum(np.rint(ramp), 65535).astype("uint16" if spec.deep else "uint8")
    Image.fromarray(whole_numbers).save(encoded := io.BytesIO(), "PNG")
    if spec.takes(encoded.getvalue()):
        requests += [("serving_default", "image_bytes", [encoded.getvalue()] * n) for n in (1, 8)]
    return requests


def write_warmup(requests: list[tuple[str, str, Any]], file: Path) -> None:
    with tf.io.TFRecordWriter(str(file)) as writer:
        for signature, name, value in requests:
            inputs = [{"key": name, "value": tf.make_tensor_proto(value).SerializeToString()}]
            request = {"model_spec": {"signature_name": signature}, "inputs": inputs}
            writer.write(_prediction_log()(predict_log={"request": request}).SerializeToString())
