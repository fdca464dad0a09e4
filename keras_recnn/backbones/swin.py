"""Swin-T from KerasHub, which is the `hub` extra."""

import warnings
from pathlib import Path

import keras

from ..base import Tensor
from .checkpoints import normalised_input
from .hub import WeightsError, download

# KerasHub passes its window mask under a name that Keras takes for its own kind of mask.
warnings.filterwarnings("ignore", "Layer 'attn' .* was passed an input with a mask", UserWarning)


def build(size: int, source: str | None) -> tuple[Tensor, list[Tensor]]:
    """`source` is hf://OWNER/NAME, or such a repository's weights with its config.json beside."""
    try:
        from keras_hub.models import SwinTransformerBackbone
    except ModuleNotFoundError as missing:
        raise WeightsError(
            "The backbone swin_tiny needs the `hub` extra: run `pip install '.[hub]'` in a clone "
            "of keras-recnn."
        ) from missing
    shape = (size, size, 3)
    if source is None:
        network = SwinTransformerBackbone(shape, 96, (2, 2, 6, 2), (3, 6, 12, 24), 7)
    else:
        if source.startswith("hf://"):
            download(repository := source.removeprefix("hf://"), "config.json")
            source = str(download(repository))
        preset = str(Path(source).absolute().parent)
        try:
            network = SwinTransformerBackbone.from_preset(preset, image_shape=shape)
        except Exception as error:  # KerasHub raises all kinds for a preset that it cannot use.
            cause = str(error).strip().partition("\n")[0]
            raise WeightsError(f"KerasHub could not load {source} as Swin-T ({cause}).") from error
    images, pixels = normalised_input(size)
    tokens = network(pixels)
    return images, [
        keras.layers.Reshape((size // 32, size // 32, tokens.shape[-1]), name="map")(tokens)
    ]
