"""DINOv2-small (Oquab et al. 2023), for the checkpoint in the layout of `transformers`.

KerasHub has this model too, but the straightener has to run without that extra, and on the patches
of a disc only.
"""

import re
from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from ..base import Tensor
from ..layers import Linear, PatchTokens, SelfAttention
from .checkpoints import Checkpoint, layer_norm, normalised_input

PATCH, WIDTH, HEADS, BLOCKS = 14, 384, 6, 12


def encode(pixels: Tensor, blocks: int, disc: bool = False) -> list[Tensor]:
    """The tokens after each of the first `blocks` blocks."""
    x, outputs = PatchTokens(WIDTH, PATCH, disc, name="tokens")(pixels), []
    for block in range(blocks):
        name = f"encoder.layer.{block}"
        y = layer_norm(1e-6, f"{name}.norm1")(x)
        y = SelfAttention(WIDTH, HEADS, scaled=True, name=f"{name}.attention")(y)
        x = layers.Add(name=f"{name}.mixed")([x, y])
        y = layer_norm(1e-6, f"{name}.norm2")(x)
        y = Linear(4 * WIDTH, gelu=True, name=f"{name}.mlp.fc1")(y)
        y = Linear(WIDTH, scaled=True, name=f"{name}.mlp.fc2")(y)
        outputs.append(x := layers.Add(name=f"{name}.out")([x, y]))
    return outputs


def build(size: int, bands: int, norm: str, taps: Sequence[str]) -> tuple[Tensor, list[Tensor]]:
    images, x = normalised_input(size)
    grid = round(size / PATCH)
    if size % PATCH:
        x = layers.Resizing(grid * PATCH, grid * PATCH, name="whole_patches")(x)
    x = layer_norm(1e-6, "layernorm")(encode(x, BLOCKS)[-1])
    x = layers.Cropping1D((1, 0), name="patches")(x)
    return images, [layers.Reshape((grid, grid, WIDTH), name="map")(x)]


def adapt(checkpoint: Checkpoint, model: keras.Model) -> Checkpoint:
    """The checkpoint under the names of these layers, with positions for the model's grid."""
    left = dict(checkpoint)
    tokens, adapted = model.get_layer("tokens"), {}
    first, positions = np.split(left.pop("embeddings.position_embeddings")[0], [1])
    side = round(len(positions) ** 0.5)
    resize = _cubic_resize(side, tokens.grid)
    positions = np.einsum(
        "ay,bx,yxc->abc", resize, resize, positions.reshape(side, side, -1), optimize=True
    )
    adapted["tokens.weight"] = left.pop("embeddings.patch_embeddings.projection.weight")
    adapted["tokens.offsets"] = np.concatenate(
        [
            first + left.pop("embeddings.cls_token")[0],
            positions.reshape(-1, WIDTH)[tokens.kept]
            + left.pop("embeddings.patch_embeddings.projection.bias"),
        ]
    )
    left.pop("embeddings.mask_token", None)
    for block in range(BLOCKS):
        name = f"encoder.layer.{block}.attention"
        for part in ("weight", "bias"):
            adapted[f"{name}.qkv.{part}"] = np.concatenate(
                [left.pop(f"{name}.attention.{each}.{part}") for each in ("query", "key", "value")]
            )
    for name, values in left.items():
        for theirs, ours in (
            (r"output\.dense", "proj"),
            (r"layer_scale1\.lambda1", "attention.proj.gain"),
            (r"layer_scale2\.lambda1", "mlp.fc2.gain"),
        ):
            name = re.sub(theirs, ours, name)
        adapted[name] = values
    return adapted


def _cubic_resize(length: int, size: int) -> np.ndarray:
    """PyTorch's bicubic interpolation, without antialiasing, as a [size, length] matrix."""
    places = (np.arange(size)[:, None] + 0.5) * length / size - 0.5
    taps = np.floor(places) + np.arange(-1, 3)
    t = np.abs(places - taps)
    weights = np.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (((t - 5) * t + 8) * t - 4))
    return np.einsum("st,stl->sl", weights, np.eye(length)[taps.astype(int).clip(0, length - 1)])
