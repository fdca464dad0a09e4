"""Builds the backbones of `catalogue.toml`."""

import tomllib
from importlib.resources import files
from pathlib import Path

import keras

from ..layers import BandTriples, GridPooling
from . import applications, efficientnet, resnet, small_cnn, timm_weights
from .errors import WeightsError

_CATALOGUE = tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text("utf-8"))
_BUILDERS = {"efficientnet": efficientnet, "resnet": resnet, "small_cnn": small_cnn}


def list_backbones() -> list[str]:
    return sorted(_CATALOGUE)


def build_backbone(
    name: str,
    image_size: int = 224,
    weights: str | Path | None = "imagenet",
    *,
    bands: int = 3,
    fixed_norm: bool = False,
    grid: int | None = None,
) -> keras.Model:
    """A model from [batch, size, size, bands] pixels, 0 to 255, to a feature map.

    Args:
        name: one of `list_backbones()`. Its own preprocessing is part of the model.
        weights: "imagenet" for the backbone's default checkpoint, "keras" for Keras's own file,
            "hf://OWNER/NAME" or a `.safetensors` file for a checkpoint in timm's layout, a `.h5`
            file for Keras Applications, or None for random weights.
        bands: other than three, the bands go through an RGB backbone in triples.
        fixed_norm: keeps the checkpoint's normalisation statistics while training, which is
            faster and suits small batches.
        grid: cuts the backbone short and gives several of its stages, pooled onto a grid of this
            side, instead of the last map. That is the better output for a frozen trunk.

    Raises:
        WeightsError: if the weights cannot be had or do not fit. They are never left random.
    """
    if name not in _CATALOGUE:
        raise ValueError(f"`name` needs one of {', '.join(list_backbones())}, but got {name!r}.")
    entry = _CATALOGUE[name]
    source = None if weights is None else str(weights)
    if source == "imagenet":
        source = f"hf://{entry['hub']}" if "hub" in entry else "keras"
    in_timm_layout = source is not None and timm_weights.is_checkpoint(source)
    if source is not None and ("hub" if in_timm_layout else "application") not in entry:
        raise WeightsError(f"The backbone {name} cannot take the weights {str(weights)!r}.")

    if "builder" in entry and (source is None or in_timm_layout):
        checkpoint = timm_weights.read(source) if source else None
        norm = "fixed" if fixed_norm and source else "batch"
        taps = entry.get("taps", []) if grid else []
        inputs, maps = _BUILDERS[entry["builder"]].build(image_size, bands, norm, taps)
    else:
        checkpoint = None
        inputs, maps = applications.build(
            entry["application"], image_size, source, fixed_norm, tapped=grid is not None
        )
    model = keras.Model(
        inputs, GridPooling(grid, name="grid")(maps) if grid else maps[-1], name=name
    )
    if checkpoint is not None:
        timm_weights.load(model, checkpoint, complete=grid is None)
    if model.input_shape[-1] == bands:
        return model
    images = keras.Input((image_size, image_size, bands))
    return keras.Model(images, BandTriples(model, name="band_triples")(images), name=name)
