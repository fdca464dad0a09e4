"""Runs an exported ONNX file on ONNX Runtime, with neither TensorFlow nor Keras."""

import json
from pathlib import Path

import numpy as np

from ..data.reading import Reading
from ..errors import UserError, import_extra
from ..run_folder import FORMAT_VERSION
from ..runtime import batches_in_flight, cores
from .outputs import ANSWER, Outputs, Runner

CARD_KEY = "keras_recnn"


class OnnxEngine:
    def __init__(self, path: Path) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level = 3
        # Whole batches side by side use the cores better than threads inside small operations.
        options.intra_op_num_threads = -(-cores() // batches_in_flight())
        try:
            self.session = runtime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"]
            )
            card = json.loads(self.session.get_modelmeta().custom_metadata_map[CARD_KEY])
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise UserError(f"{path} is damaged, or was not written by `recnn export`.") from error
        if card["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was made by a newer keras-recnn; upgrade it.")
        self.classes, self.positive, self.views = card["classes"], card["positive"], card["views"]
        self.reading, self.usual_side = Reading.from_dict(card["reading"]), card["usual_side"]

    def runner(self, views: int | None = None, pose: bool = True) -> Runner:
        if views not in (None, self.views) or not pose:
            raise UserError(
                f"This file was exported with --views {self.views}; export it again to change that."
            )
        names = [*ANSWER, "embedding"]

        def run(images: np.ndarray) -> Outputs:
            return dict(zip(names, self.session.run(names, {"images": images}), strict=True))

        return run, max(1, 4 * 192**2 // (self.reading.size**2 * self.views))
