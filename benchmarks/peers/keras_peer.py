"""The speed of a training step in stock Keras, with `keras.applications`."""

import json
import time

import keras
import numpy as np
import tensorflow as tf

SIZE, BATCH = 224, 16


def with_head(backbone: keras.Model, classes: int) -> keras.Model:
    pooled = keras.layers.GlobalAveragePooling2D()(backbone.output)
    model = keras.Model(backbone.input, keras.layers.Dense(classes, dtype="float32")(pooled))
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(keras.optimizers.AdamW(2e-4), loss)
    return model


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
    print(json.dumps(step()))
