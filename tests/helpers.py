"""Images and calls that several test files use."""

import io
import os
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

# Settings for a run that needs no download and takes a few seconds.
TINY = {"backbone": "small_cnn", "image_size": 16, "epochs": 2, "batch_size": 8}


def cases(names, always):
    """Parameters of a slow test, of which `make test` runs only those named `always`."""
    return [pytest.param(n, marks=() if n in always else pytest.mark.exhaustive) for n in names]


def smooth(seed, height=48, width=48, bands=3):
    """A picture with no symmetry, that JPEG keeps well."""
    coarse = np.random.default_rng(seed).uniform(0, 255, (bands, 5, 5)).astype("float32")
    planes = [Image.fromarray(plane).resize((width, height), Image.BICUBIC) for plane in coarse]
    return np.dstack(planes).clip(0, 255).astype("uint8")


def shape(kind, seed, size=96, centre=None):
    """A bright shape at a random angle on a dim, uneven ground."""
    random = np.random.default_rng(seed)
    image = Image.fromarray(smooth(seed, size, size) // 4)
    pen, radius = ImageDraw.Draw(image), size * 0.13
    middle = np.array(centre) if centre is not None else random.uniform(0.3, 0.7, 2) * size
    angle = random.uniform(0, np.pi)
    if kind == "ring":
        pen.ellipse((*(middle - radius), *(middle + radius)), outline="white", width=size // 24)
    for turn in {"bar": [0], "cross": [0, np.pi / 2]}.get(kind, []):
        arm = radius * np.array([np.cos(angle + turn), np.sin(angle + turn)])
        pen.line((*(middle - arm), *(middle + arm)), "white", size // 24)
    return image


def write_shapes(root, counts, first_seed=0):
    seed = first_seed
    for kind, count in counts.items():
        (root / kind).mkdir(parents=True, exist_ok=True)
        for _ in range(count):
            shape(kind, seed).save(root / kind / f"{seed:03d}.png")
            seed += 1
    return root


def seeded_checkpoint(shapes):
    """Made-up weights under a real checkpoint's names, at sizes that keep features alive."""
    tensors = {}
    for name, size in shapes.items():
        values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(size, "float32")
        if len(size) > 1:
            tensors[name] = values / np.float32(np.prod(size[1:]) ** 0.5)
        else:
            tensors[name] = np.float32(0.1) * values.clip(-3, 3) + name.endswith(("weight", "var"))
    return tensors


def landscape(seed, height=96, width=96):
    """An upright scene: sky, a level horizon, and posts that stand on the ground."""
    random = np.random.default_rng(seed)
    image = Image.fromarray(smooth(seed, height, width) // 5 + np.uint8([110, 160, 200]))
    pen, horizon = ImageDraw.Draw(image), int(height * random.uniform(0.45, 0.65))
    pen.rectangle((0, horizon, width, height), tuple(random.integers((40, 60, 10), (90, 120, 50))))
    for left in random.uniform(0.1, 0.85, 4) * width:
        top = horizon - height * random.uniform(0.1, 0.3)
        pen.rectangle((left, top, left + width / 20, horizon + 3), tuple(random.integers(0, 90, 3)))
    return image


def encode(image, format, **options):
    picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
    picture.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def with_orientation(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def probabilities(answers):
    return np.array([list(answer.probabilities.values()) for answer in answers])


def assert_heat_adds_up(predictor, images):
    outputs = predictor.engine.runner()[0](images)
    logits = outputs["logits"]
    expected = logits[np.arange(len(logits)), outputs["index"]] - logits.mean(1)
    np.testing.assert_allclose(outputs["heat"].sum((1, 2, 3)), expected, atol=1e-3)


def damage(file):
    """Zeroes some bytes in the middle, as a failing disk might."""
    content = bytearray(file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 40] = bytes(40)
    file.write_bytes(content)


def flags(settings):
    pairs = ((f"--{name.replace('_', '-')}", str(value)) for name, value in settings.items())
    return [text for pair in pairs for text in pair if text != "True"]


def start(*command, cwd=None, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(list(map(str, command)), cwd=cwd, env=os.environ | environment, **pipes)


def start_recnn(*arguments, **options):
    return start(sys.executable, "-m", "recnn_pipelines", *arguments, **options)


def finish(process):
    try:
        out, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, errors)


def recnn(*arguments, **options):
    return finish(start_recnn(*arguments, **options))


def weights_of(run):
    import keras

    import keras_recnn  # noqa: F401

    model = keras.saving.load_model(os.path.join(run, "model.keras"))  # noqa: PTH118
    parts = model.trunk, model.head
    return np.concatenate([np.ravel(weight) for part in parts for weight in part.get_weights()])
