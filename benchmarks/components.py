"""The head's cost, the cached input's rate, and ResNet-50's training step beside its peers'.

python benchmarks/components.py --data data [head] [cached_input] [step]
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import harness

from recnn_pipelines.backend import frozen, keras, tf


def seconds(function: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def head_cost() -> str:
    """The head is timed alone, since its cost is below the noise of timing the backbone twice."""
    import keras_recnn

    backbone = keras_recnn.build_backbone("resnet50", 256, fixed_norm=True)
    head = keras_recnn.RECNNHead(30)
    head.build(backbone.output_shape)
    trunk = frozen(backbone.variables, backbone, (256, 256, 3))
    top = frozen(head.variables, head, backbone.output_shape[1:])
    images = tf.random.uniform((16, 256, 256, 3), 0, 255)
    maps = trunk(images)
    whole, extra = seconds(lambda: trunk(images), 5), seconds(lambda: top(maps), 50)
    return (
        f"The head, with 30 classes, takes {1e3 * extra:.1f} ms for 16 images at 256 px, which is "
        f"{extra / whole:.2%} of ResNet-50's {1e3 * whole:.0f} ms."
    )


def input_rate(folder: Path) -> str:
    from recnn_pipelines.data.batches import image_reader, training_batches
    from recnn_pipelines.data.dataset import open_dataset
    from recnn_pipelines.data.preprocess import ImageSpec
    from recnn_pipelines.data.sources.folders import read_folders

    data = open_dataset(read_folders(folder), ImageSpec(224))
    count = len(data.samples)
    read = image_reader(data, compact=True)
    ours = training_batches(lambda rows, _: read(rows), count, 16, 0)
    stock = keras.utils.image_dataset_from_directory(
        folder, batch_size=16, image_size=(224, 224), verbose=False
    )
    rates = [
        count / seconds(lambda batches=batches: sum(1 for _ in batches.take(-(-count // 16))), 3)
        for batches in (ours, stock)
    ]
    return (
        f"On {folder.name} at 224 px the cached input gives {rates[0]:,.0f} images/s, and "
        f"`image_dataset_from_directory` {rates[1]:,.0f} ({rates[0] / rates[1]:.1f}×)."
    )


def our_step() -> dict[str, float]:
    import numpy as np
    from peers.keras_peer import BATCH, SIZE, images_per_second

    import keras_recnn

    rates = {}
    for policy in ("float32", "mixed_bfloat16"):
        keras.config.set_dtype_policy(policy)
        backbone = keras_recnn.build_backbone("resnet50", SIZE, fixed_norm=True)
        model = keras_recnn.add_recnn_head(backbone, 21, dropout=0)
        model.compile(keras.optimizers.AdamW(1e-4), keras_recnn.SemanticFusionLoss())
        rates[policy] = images_per_second(model, np.arange(BATCH))
    return rates


def head(options: argparse.Namespace) -> None:
    harness.publish(options, "head", head_cost())


def cached_input(options: argparse.Namespace) -> None:
    os.environ["RECNN_CACHE_DIR"] = str(harness.fresh(options.work / "components"))
    lines = [f"- {input_rate(options.data / name)}" for name in ("ucmerced", "acrima")]
    harness.publish(options, "input", "\n".join(lines))


def step(options: argparse.Namespace) -> None:
    steps = {
        "keras-recnn, fixed statistics": our_step(),
        "stock Keras with oneDNN": json.loads(harness.stock_keras().output),
        "timm, channels-last": json.loads(harness.timm(options, "step").output),
    }
    rows = [("ResNet-50 training, images/s", "float32", "bfloat16")]
    rows += [(name, *(f"{rate:.1f}" for rate in rates.values())) for name, rates in steps.items()]
    harness.publish(options, "step", harness.table(rows))


if __name__ == "__main__":
    harness.run_parts(__doc__, head, cached_input, step)
