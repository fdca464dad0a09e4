"""Builds the backbones of `catalogue.toml`."""

import importlib
from pathlib import Path

import keras

from ..layers import BandTriples, GridPooling
from . import applications, checkpoints, swin
from .hub import CATALOGUE, WeightsError


def list_backbones() -> list[str]:
    return sorted(CATALOGUE)


def build_backbone(
    name: str,
    image_size: int | tuple[int, int] = 224,
    weights: str | Path | None = "imagenet",
    *,
    bands: int = 3,
    fixed_norm: bool = False,
    grid: int | None = None,
    instances: bool = False,
    cut: str | None = None,
) -> keras.Model:
    """A model from [batch, height, width, bands] pixels, 0 to 255, to a feature map.

    Args:
        name: one of `list_backbones()`. Its own preprocessing is part of the model.
        image_size: a side, or for a backbone that is marked `oblong` a height and a width.
        weights: "imagenet" for the backbone's default checkpoint, "keras" for Keras's own file,
            "hf://OWNER/NAME" or a `.safetensors` or `.pth` file for a checkpoint in the layout of
            the default one, a `.h5` file for Keras Applications, or None for random weights.
        bands: other than three, the bands go through an RGB backbone in triples.
        fixed_norm: keeps the checkpoint's normalisation statistics while training, which is
            faster and suits small batches.
        grid: cuts the backbone short and gives several of its stages, pooled onto a grid of this
            height, instead of the last map. That is the better output for a frozen trunk.
        instances: with a `grid`, gives a second map, of earlier stages on a grid twice as fine.
        cut: ends a backbone that is written here at the layer of this name.

    Raises:
        WeightsError: if the weights cannot be had or do not fit. They are never left random.
    """
    if name not in CATALOGUE:
        raise ValueError(f"`name` needs one of {', '.join(list_backbones())}, but got {name!r}.")
    entry = CATALOGUE[name]
    height, width = (image_size, image_size) if isinstance(image_size, int) else image_size
    if height != width and not entry.get("oblong"):
        raise ValueError(f"`image_size` needs one side for {name}, but got {image_size}.")
    if height % (step := entry.get("size_step", 1)):
        raise ValueError(
            f"`image_size` needs a multiple of {step} for {name}, but got {image_size}."
        )
    source = None if weights is None else str(weights)
    if source == "imagenet":
        source = f"hf://{entry['hub']}" if "hub" in entry else "keras"
    is_checkpoint = source is not None and checkpoints.is_checkpoint(source)
    if source is not None and not entry.keys() & (
        {"hub", "file"} if is_checkpoint else {"application"}
    ):
        raise WeightsError(f"The backbone {name} cannot take the weights {str(weights)!r}.")

    checkpoint = adapt = None
    taps: list[str] = []
    fine: list[str] = []
    if entry.get("builder") == "swin":
        inputs, maps = swin.build(height, source)
    elif "builder" in entry and (source is None or is_checkpoint):
        builder = importlib.import_module(f".{entry['builder']}", __package__)
        checkpoint = checkpoints.read(source) if source else None
        adapt, norm = getattr(builder, "adapt", None), "fixed" if fixed_norm and source else "batch"
        taps = [cut] if cut else entry.get("taps", []) if grid else []
        fine = entry.get("instances", []) if grid and instances else []
        arguments, size = entry.get("arguments", {}), height if height == width else (height, width)
        if checkpoint is not None and taps and source != f"hf://{entry.get('hub')}":
            # A deeper network's checkpoint would fit the first layers.
            whole = keras.Model(*builder.build(size, 3, norm, [], **arguments), name=name)
            checkpoints.load(whole, checkpoint, True, adapt)
        inputs, maps = builder.build(size, bands, norm, taps + fine, **arguments)
    else:
        inputs, maps = applications.build(
            entry["application"], (height, width), source, fixed_norm, tapped=grid is not None
        )
    maps, finer = maps[: len(maps) - len(fine)], maps[len(maps) - len(fine) :] or maps[:1]
    columns = round((grid or 0) * width / height)
    outputs = GridPooling(grid, False, columns, name="grid")(maps) if grid else maps[-1]
    if grid and instances:
        outputs = [outputs, GridPooling(2 * grid, True, 2 * columns, name="instances")(finer)]
    model = keras.Model(inputs, outputs, name=name)
    if checkpoint is not None:
        checkpoints.load(model, checkpoint, not taps, adapt)
    if model.input_shape[-1] == bands:
        return model
    images = keras.Input((height, width, bands))
    return keras.Model(images, BandTriples(model, name="band_triples")(images), name=name)
