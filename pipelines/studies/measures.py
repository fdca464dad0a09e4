"""What a study measures of a trained run, beside its test accuracy."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import storage
from ..backend import frozen, keras
from ..data.batches import images_of
from ..data.dataset import Dataset
from ..evaluation import angles, selection
from ..inference.keras_engine import KerasEngine
from ..inference.predictor import Predictor
from ..runs.folder import RunFolder
from ..settings import ClassifierConfig
from ..training.classifier.model import build_head

from keras_recnn import build_backbone

_TURNED_IMAGES, _SHOWN_IMAGES = 500, 6
_COST_SIZE, _COST_BATCH, _COST_ROUNDS = 224, 4, 5


def _opened(run: RunFolder) -> tuple[KerasEngine, Dataset]:
    engine = KerasEngine.load(run.model_file)
    return engine, selection.usable(selection.own_manifest(run), run, engine, skip=False, own=True)


def turning(run: RunFolder) -> dict[str, Any]:
    """Accuracy at every 15° up to a half turn, and at random angles (Fig. 7). It is kept."""
    if not (file := run.path / "turning.json").is_file():
        engine, test = _opened(run)
        predictor, sample = Predictor(engine), angles.sample_of(test, _TURNED_IMAGES)
        sweep = angles.fixed_angles(predictor, sample, None, range(0, 181, 15), ["reflect"])
        fixed = {row["angle"]: row["reflect"]["accuracy"] for row in sweep["angles"]}
        storage.write_json(file, {"fixed": fixed, **angles.at_random_angles(predictor, sample)})
    return dict(storage.read_json(file))


def costs(configs: list[ClassifierConfig], classes: int) -> list[dict[str, float]]:
    """Parameters and images a second of one whole backbone under each configuration's head.

    The heads are timed apart from the trunk, whose noise would hide them.
    """
    trunk = build_backbone(configs[0].model.backbone, _COST_SIZE, None)
    seconds, found = _seconds(trunk, trunk.input_shape), []
    for config in configs:
        (head := build_head(config.ablation, classes)).build(trunk.output_shape)
        weights = (*trunk.trainable_weights, *head.trainable_weights)
        found.append(
            {
                "parameters": sum(int(np.prod(weight.shape)) for weight in weights),
                "speed": _COST_BATCH / (seconds + _seconds(head, trunk.output_shape)),
            }
        )
    return found


def _seconds(layer: keras.Layer, shape: tuple[Any, ...]) -> float:
    graph: Callable[[Any], Any] = frozen(layer.variables, layer, shape[1:])
    batch, times = np.random.default_rng(0).random((_COST_BATCH, *shape[1:]), "float32"), []
    for _ in range(1 + _COST_ROUNDS):
        start = time.perf_counter()
        graph(batch)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def early_maps(run: RunFolder) -> dict[str, Any]:
    """Some test images, the mean of their first rectified map, and how far maps follow edges."""
    engine, test = _opened(run)
    model = engine.model
    sample = angles.sample_of(test, 10 * _SHOWN_IMAGES)
    pixels = np.asarray(model.scale(images_of(sample)(np.arange(len(sample.samples)))))
    grey = pixels.mean(-1)
    for layer in model.trunk.layers[1:]:
        if len(layer.output.shape) == 4 and layer.output.shape[-1] > pixels.shape[-1]:
            maps = np.asarray(keras.Model(model.trunk.input, layer.output)(pixels))
            if maps.min() >= 0 or layer is model.trunk.layers[-1]:
                break
    maps = np.abs(maps).mean(-1)
    edges = np.hypot(*np.gradient(grey, axis=(1, 2)))[..., None]
    edges = np.asarray(keras.ops.image.resize(edges, maps.shape[1:], antialias=True))
    shown = slice(None, None, -(-len(maps) // _SHOWN_IMAGES))
    return {
        "pictures": pixels[shown, ..., :3].clip(0, 255) / 255,
        "maps": maps[shown],
        "edge_correlation": float(np.corrcoef(maps.ravel(), edges.ravel())[0, 1]),
    }
