"""Runs a SavedModel through TensorFlow's C++ loader, as TF Serving does, with no Python TensorFlow.

Arguments: the library, the model's folder, the input and output tensors' names, and image files.
"""

import ctypes as c
import json
import sys
from pathlib import Path

library, folder, input_name, output_name, *files = sys.argv[1:]
tf = c.CDLL(library, c.RTLD_GLOBAL)


def call(name, *arguments, result=c.c_void_p):
    function = getattr(tf, name)
    function.restype = result
    value = function(*arguments)
    return c.c_void_p(value) if result is c.c_void_p else value


class Output(c.Structure):
    _fields_ = (("operation", c.c_void_p), ("index", c.c_int))


def endpoint(name):
    operation, index = name.split(":")
    return Output(call("TF_GraphOperationByName", graph, operation.encode()), int(index))


def check():
    if call("TF_GetCode", status, result=c.c_int):
        sys.exit(call("TF_Message", status, result=c.c_char_p).decode())


status, graph, tags = call("TF_NewStatus"), call("TF_NewGraph"), (c.c_char_p * 1)(b"serve")
options = call("TF_NewSessionOptions")
session = call(
    "TF_LoadSessionFromSavedModel", options, None, folder.encode(), tags, 1, graph, None, status
)
check()

STRING, STRING_BYTES = 7, 24
shape = (c.c_int64 * 1)(len(files))
strings = call("TF_AllocateTensor", STRING, shape, 1, c.c_size_t(STRING_BYTES * len(files)))
for number, file in enumerate(files):
    slot = c.c_void_p(call("TF_TensorData", strings).value + STRING_BYTES * number)
    data = Path(file).read_bytes()
    call("TF_StringInit", slot)
    call("TF_StringCopy", slot, data, c.c_size_t(len(data)))

answer = c.c_void_p()
feeds = c.byref(endpoint(input_name)), c.byref(strings), 1
fetches = c.byref(endpoint(output_name)), c.byref(answer), 1
call("TF_SessionRun", session, None, *feeds, *fetches, None, 0, None, status)
check()
count = call("TF_TensorElementCount", answer, result=c.c_int64)
assert not {"tensorflow", "keras"} & sys.modules.keys()
print(json.dumps(list((c.c_float * count).from_address(call("TF_TensorData", answer).value))))
