"""The direct estimator as a SavedModel for TF Serving."""

import dataclasses
import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import RunError, UserError
from ..run_folder import FORMAT_VERSION
from .angles import wrapped
from .decision import MIN_CONFIDENCE
from .straightener import Straightener, load_straightener


def export_upright(
    run: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None = None,
) -> Path:
    """Writes the next numbered version under `out`, of a run or of the shipped straightener."""
    if Path(out).is_file():
        raise UserError(f"--out needs a folder for a SavedModel, but {out} is a file.")
    straightener = load_straightener(run, weights)
    if not straightener.is_direct:
        raise UserError("A detector needs its search, which a SavedModel cannot hold.")
    return write_saved_model(straightener, Path(out))


def write_saved_model(straightener: Straightener, base: Path) -> Path:
    import tensorflow as tf

    from keras_recnn.models.straighten import undo_estimates

    from ..inference.graph_decode import prepare_array
    from ..inference.saved_model import endpoints, publish

    reading = straightener.reading

    def answer(squares: Any) -> dict[str, Any]:
        return {
            name: each for name, each in straightener.graph(squares).items() if name != "passes"
        }

    def straighten(images: Any) -> dict[str, Any]:
        square = tf.TensorSpec(straightener.model.input_shape[1:])
        found = answer(
            tf.map_fn(lambda x: prepare_array(x, reading), images, fn_output_signature=square)
        )
        return found | {"images": undo_estimates(images, found, MIN_CONFIDENCE)}

    def check(serve: Any) -> float:
        """On a made-up scene: a bright sky over a sloping horizon."""
        y, x = np.mgrid[:120, :160]
        scene = np.where((3 * y < x + 100)[..., None], (150, 190, 250), (70, 90, 30)).astype(
            "uint8"
        )
        Image.fromarray(scene).save(encoded := io.BytesIO(), "PNG")
        expected = straightener.estimate(scene)
        for signature, value in (("serving_default", encoded.getvalue()), ("straighten", scene)):
            got = serve(signature, value)
            gap = abs(float(got["confidence"][0]) - expected.confidence)
            if not (gap < 1e-3 and abs(wrapped(got["angle"][0] - expected.angle)) < 0.1):
                raise RunError("The SavedModel differs from the Keras model, so it was not kept.")
        return gap

    photos = tf.TensorSpec([None, None, None, 3], tf.float32, "images")
    functions = endpoints(reading, answer)
    functions["straighten"] = tf.function(straighten, autograph=False).get_concrete_function(photos)
    card = {
        "format_version": FORMAT_VERSION,
        "task": "upright",
        "reading": dataclasses.asdict(reading),
    }
    return publish(base, functions, reading, json.dumps(card), check)[0]
