"""Stock Keras in the benchmarks: `keras.applications`, `image_dataset_from_directory` and `fit`."""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

SIZE, BATCH, EPOCHS = 224, 16, 4


def with_head(backbone: keras.Model, classes: int, rate: object = 2e-4) -> keras.Model:
    pooled = keras.layers.GlobalAveragePooling2D()(backbone.output)
    model = keras.Model(backbone.input, keras.layers.Dense(classes, dtype="float32")(pooled))
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(keras.optimizers.AdamW(rate), loss)
    return model


def finetune(split_file: str, seed: str) -> dict:
    """timm's recipe on timm's weights. Only the network comes from this project."""

    from keras_recnn import build_backbone
    from recnn_pipelines.storage import read_csv

    keras.utils.set_random_seed(int(seed))
    rows = read_csv(Path(split_file))
    classes = sorted({row["label"] for row in rows})

    def load(split: str) -> tuple[tf.data.Dataset, list[int]]:
        chosen = [row for row in rows if row["split"] == split]
        labels = [classes.index(row["label"]) for row in chosen]
        files = tf.data.Dataset.from_tensor_slices(([row["path"] for row in chosen], labels))

        def read(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            image = tf.io.decode_jpeg(tf.io.read_file(path), 3)
            return tf.image.resize(image, (SIZE, SIZE)), tf.one_hot(label, len(classes))

        return files.map(read, tf.data.AUTOTUNE).cache(), labels

    def turn(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        quarters = tf.random.uniform((), 0, 4, tf.int32)
        return tf.image.rot90(tf.image.random_flip_left_right(image), quarters), label

    train, labels = load("train")
    steps = EPOCHS * (len(labels) // BATCH)
    rate = keras.optimizers.schedules.CosineDecay(
        8e-6, 0.7 * steps, warmup_target=2e-4, warmup_steps=0.3 * steps
    )
    model = with_head(build_backbone("resnet50", SIZE), len(classes), rate)
    batches = train.shuffle(len(labels)).map(turn).batch(BATCH, drop_remainder=True).prefetch(2)
    model.fit(batches, epochs=EPOCHS, verbose=0)
    test, labels = load("test")
    return {"right": (model.predict(test.batch(BATCH), verbose=0).argmax(1) == labels).tolist()}


def images_per_second(model: keras.Model, labels: np.ndarray) -> float:
    images, times = tf.random.uniform((BATCH, SIZE, SIZE, 3), 0, 255), []
    for _ in range(5):
        start = time.perf_counter()
        model.train_on_batch(images, labels)
        times.append(time.perf_counter() - start)
    return BATCH / float(np.median(times[1:]))


def step() -> dict:
    rates = {}
    for policy in ("float32", "mixed_bfloat16"):
        keras.config.set_dtype_policy(policy)
        backbone = keras.applications.ResNet50(False, None, input_shape=(SIZE, SIZE, 3))
        rates[policy] = images_per_second(with_head(backbone, 21), np.eye(BATCH, 21))
    return rates


if __name__ == "__main__":
    print(json.dumps({"finetune": finetune, "step": step}[sys.argv[1]](*sys.argv[2:])))
