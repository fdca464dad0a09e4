"""Loads checkpoints in timm's layout into the backbones that are written here."""

import re
from pathlib import Path

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..base import Tensor
from ..layers import ConvNorm, SqueezeExcite
from .errors import WeightsError

_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
_NOT_BACKBONE = re.compile(r"^(fc|classifier)\.|num_batches_tracked$")
# A convolution's name in timm, and that of the normalisation after it.
_NORM_NAMES = (
    (r"conv(\d)$", r"bn\1"),
    (r"downsample\.0$", "downsample.1"),
    (r"^conv_stem$", "bn1"),
    (r"^conv_head$", "bn2"),
    (r"^blocks\.0\.0\.conv_dw$", "blocks.0.0.bn1"),
    (r"^blocks\.0\.0\.conv_pw$", "blocks.0.0.bn2"),
    (r"conv_pw$", "bn1"),
    (r"conv_dw$", "bn2"),
    (r"conv_pwl$", "bn3"),
)


def normalised_input(size: int) -> tuple[Tensor, Tensor]:
    """An RGB input, 0 to 255, and the same as timm's ImageNet checkpoints expect it."""
    images = keras.Input((size, size, 3))
    scale, offset = (1 / (255 * _STD)).tolist(), (-_MEAN / _STD).tolist()
    return images, keras.layers.Rescaling(scale, offset, name="preprocessing")(images)


def is_checkpoint(source: str) -> bool:
    return source.startswith("hf://") or source.lower().endswith(".safetensors")


def read(source: str) -> dict[str, np.ndarray]:
    path = _download(source.removeprefix("hf://")) if source.startswith("hf://") else Path(source)
    try:
        return load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise WeightsError(f"The weights {source} cannot be read: {error}") from error


def _download(repository: str) -> Path:
    import huggingface_hub  # Slow to import, and only this needs it.

    try:
        # A copy on disk needs no network, and keeps a resumed run on the same weights.
        found = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
        if not isinstance(found, str):
            found = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:
        raise WeightsError(
            f"The weights {repository} could not be downloaded from the Hugging Face Hub "
            f"({type(error).__name__}); pass a copy of its model.safetensors as the weights."
        ) from error
    return Path(found)


def load(model: keras.Model, checkpoint: dict[str, np.ndarray], complete: bool) -> None:
    """Fills every weight of `model`. If it is `complete`, no tensor may be left over."""
    unused = {name for name in checkpoint if not _NOT_BACKBONE.search(name)}

    def take(name: str) -> np.ndarray:
        unused.discard(name)
        return checkpoint[name].astype("float32", copy=False)

    for layer in model.layers:
        try:
            if isinstance(layer, ConvNorm):
                axes = (2, 3, 1, 0) if layer.filters else (2, 3, 0, 1)
                kernel = take(f"{layer.name}.weight").transpose(axes)
                gamma, beta, mean, variance = (
                    take(f"{_norm_name(layer.name)}.{part}")
                    for part in ("weight", "bias", "running_mean", "running_var")
                )
                gain = gamma / np.sqrt(variance + 1e-5)
                if layer.norm == "fixed":
                    layer.kernel.assign(kernel)
                    layer.gain.assign(gain)
                    layer.bias.assign(beta - mean * gain)
                else:
                    layer.set_weights([kernel, gamma, beta, mean, variance])
            elif isinstance(layer, SqueezeExcite):
                values = []
                for part in (f"{layer.name}.conv_reduce", f"{layer.name}.conv_expand"):
                    values += [take(f"{part}.weight")[:, :, 0, 0].T, take(f"{part}.bias")]
                layer.set_weights(values)
        except (KeyError, ValueError) as error:
            raise WeightsError(
                f"The checkpoint does not fit {model.name}: {layer.name} is missing from it or "
                "has another shape."
            ) from error
    if complete and unused:
        raise WeightsError(
            f"The checkpoint does not fit {model.name}: {len(unused)} tensors are left over, "
            f"such as {min(unused)}."
        )


def _norm_name(convolution: str) -> str:
    return next(
        re.sub(pattern, norm, convolution)
        for pattern, norm in _NORM_NAMES
        if re.search(pattern, convolution)
    )
