"""SavedModel, ONNX and LiteRT, and the one check that each must pass before it is kept."""

FORMATS = ("savedmodel", "onnx", "tflite")
