"""Loads checkpoints in PyTorch's layout into the backbones that are written here."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np
from safetensors import SafetensorError, safe_open

from ..base import Tensor, without_dots
from ..layers import ConvNorm, Linear, PatchConv, PatchTokens, SelfAttention, SqueezeExcite
from .hub import WeightsError, download

Checkpoint: TypeAlias = dict[str, np.ndarray]

_PICKLED = (".pth", ".pt", ".pth.tar")
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
_NOT_BACKBONE = re.compile(
    r"^(fc|classifier|head|pre_logits|last_linear)\.|(num_batches_tracked|relative_position_index)$"
)
# A convolution's name in timm, and that of the normalisation after it.
_NORM_NAMES = (
    (r"conv(\d)$", r"bn\1"),
    (r"downsample\.0$", "downsample.1"),
    (r"^conv_stem$", "bn1"),
    (r"^conv_head$", "bn2"),
    (r"^blocks\.0\.0\.conv_dw$", "blocks.0.0.bn1"),
    (r"^blocks\.0\.0\.conv_pw$", "blocks.0.0.bn2"),
    (r"conv(_pw)?$", "bn1"),
    (r"conv_dw$", "bn2"),
    (r"conv_pwl$", "bn3"),
)


def normalised_input(size: int | tuple[int, int]) -> tuple[Tensor, Tensor]:
    """An RGB input, 0 to 255, and the same as timm's ImageNet checkpoints expect it."""
    images = keras.Input((size, size, 3) if isinstance(size, int) else (*size, 3))
    # For a whole row: ONNX Runtime spends a seventh of a small network's time on spreading three.
    scale, offset = (
        np.tile(each, (images.shape[2], 1)).tolist() for each in (1 / (255 * _STD), -_MEAN / _STD)
    )
    return images, keras.layers.Rescaling(scale, offset, name="preprocessing")(images)


def batch_norm(norm: str, name: str) -> keras.Layer:
    """PyTorch's batch normalisation. A "fixed" one is not trained, and keeps its statistics."""
    return keras.layers.BatchNormalization(
        momentum=0.9, epsilon=1e-5, trainable=norm != "fixed", name=without_dots(name)
    )


def layer_norm(epsilon: float, name: str) -> keras.Layer:
    return keras.layers.LayerNormalization(epsilon=epsilon, name=without_dots(name))


def is_checkpoint(source: str) -> bool:
    return source.startswith("hf://") or source.lower().endswith((".safetensors", *_PICKLED))


def read(source: str) -> Checkpoint:
    """The backbone's tensors. Those of its classifier, which can be most of a file, stay unread."""
    path = download(source.removeprefix("hf://")) if source.startswith("hf://") else Path(source)
    if path.name.lower().endswith(_PICKLED):
        return _read_pickled(path)
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names if not _NOT_BACKBONE.search(name)}
    except (OSError, SafetensorError, TypeError) as error:
        raise WeightsError(f"The weights {source} cannot be read: {error}") from error


def _read_pickled(path: Path) -> Checkpoint:
    try:
        import torch
    except ModuleNotFoundError as missing:
        raise WeightsError(
            f"Reading {path} needs PyTorch; install it, or convert the file to .safetensors."
        ) from missing
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # timm saves its arguments.
            saved = torch.load(path, "cpu", weights_only=True)
        tensors = saved.get("state_dict_ema") or saved.get("state_dict") or saved
        named = {name.removeprefix("module."): each.numpy() for name, each in tensors.items()}
    except Exception as error:  # Unpickling fails in many ways.
        raise WeightsError(
            f"The weights {path} cannot be read ({type(error).__name__})."
        ) from error
    return {name: each for name, each in named.items() if not _NOT_BACKBONE.search(name)}


def load(
    model: keras.Model,
    checkpoint: Checkpoint,
    complete: bool,
    adapt: Callable[[Checkpoint, keras.Model], Checkpoint] | None = None,
) -> None:
    """Fills every weight of `model`. If it is `complete`, no tensor may be left over.

    `adapt` brings a checkpoint to the names of the model's layers.
    """

    def take(name: str) -> np.ndarray:
        unused.discard(name)
        return checkpoint[name].astype("float32", copy=False)

    name = "a layer"
    try:
        checkpoint = checkpoint if adapt is None else adapt(checkpoint, model)
        unused = set(checkpoint)
        for layer in model.layers:
            _fill(layer, name := layer.name.replace("-", "."), take)
    except (KeyError, ValueError) as error:
        raise WeightsError(
            f"The checkpoint does not fit {model.name}: {name} is missing from it or has another "
            "shape."
        ) from error
    if complete and unused:
        raise WeightsError(
            f"The checkpoint does not fit {model.name}: {len(unused)} tensors are left over, "
            f"such as {min(unused)}."
        )


def _fill(layer: keras.Layer, name: str, take: Callable[[str], np.ndarray]) -> None:
    def statistics(norm: str) -> list[np.ndarray]:
        parts = ("weight", "bias", "running_mean", "running_var")
        return [take(f"{norm}.{part}").ravel() for part in parts]

    if isinstance(layer, ConvNorm):
        kernel = take(f"{name}.weight").transpose((2, 3, 1, 0) if layer.filters else (2, 3, 0, 1))
        weights = [kernel, *statistics(_norm_name(name))]
        layer.set_weights(ConvNorm.folded(*weights) if layer.norm == "fixed" else weights)
    elif isinstance(layer, SqueezeExcite):
        values = []
        for part in (f"{name}.conv_reduce", f"{name}.conv_expand"):
            values += [take(f"{part}.weight")[:, :, 0, 0].T, take(f"{part}.bias")]
        layer.set_weights(values)
    elif isinstance(layer, SelfAttention):
        for part in (layer.qkv, layer.proj):
            _fill(part, f"{name}.{part.name}", take)
    elif isinstance(layer, keras.layers.BatchNormalization):
        layer.set_weights(statistics(name))
    elif isinstance(layer, keras.layers.LayerNormalization) and layer.weights:
        layer.set_weights([take(f"{name}.weight"), take(f"{name}.bias")])
    elif isinstance(layer, Linear | PatchConv | PatchTokens | keras.layers.Conv2D):
        for weight in layer.weights:
            if weight.name == "kernel":  # PyTorch puts outputs and inputs first.
                kernel = take(f"{name}.weight")
                weight.assign(np.moveaxis(kernel, (1, 0), (-2, -1)))
            else:
                weight.assign(take(f"{name}.{weight.name}"))


def _norm_name(convolution: str) -> str:
    return next(
        re.sub(pattern, norm, convolution)
        for pattern, norm in _NORM_NAMES
        if re.search(pattern, convolution)
    )
