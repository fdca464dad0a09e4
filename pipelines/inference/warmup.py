"""TF Serving's warm-up record.

Its message classes come only in `tensorflow-serving-api`, which pins its own TensorFlow. The few
fields that a warm-up needs are declared here instead, with the numbers of prediction_log.proto,
predict.proto and model.proto.
"""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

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


def warmup_record(signature: str, input_name: str, tensor_proto: bytes) -> bytes:
    request = {
        "model_spec": {"signature_name": signature},
        "inputs": [{"key": input_name, "value": tensor_proto}],
    }
    return bytes(_prediction_log()(predict_log={"request": request}).SerializeToString())
