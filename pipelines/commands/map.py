"""`recnn map`: a large image or GeoTIFF to a map of classes, a few tiles in memory at a time."""

import colorsys
import json
import os
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from .. import storage
from ..console import say, show, table
from ..data.preprocess import NO_DATA, OTHER_SCALE, ImageSpec
from ..errors import ImageError, UserError
from ..images.pixels import Decoded
from ..images.raster import Raster
from ..inference.loading import load_run

NO_CLASS = 65535
_GDAL_CACHE_BYTES = 256 * 2**20


def classify_scene(
    run: str | os.PathLike[str],
    scene: str | os.PathLike[str],
    out: str | os.PathLike[str],
    tile: int | None = None,
    stride: int | None = None,
    views: int | None = None,
) -> dict[str, int]:
    """Writes a GeoTIFF with one class index a cell, and returns the number of cells of each class.

    A cell is `stride` scene pixels wide and is classified from the `tile` around it. The tile
    defaults to the size of the training images, and the stride to the tile. A second file,
    `*.confidence.tif`, holds the confidence and the unfamiliar score.
    """
    target = Path(out)
    scores_file = target.with_suffix(".confidence.tif")
    for file in (target, scores_file):
        if file.exists():
            raise UserError(f"{file} exists, and a map overwrites nothing; choose another --out.")
    if not Path(scene).is_file():
        raise UserError(f"There is no scene at {scene}.")
    if min(1 if size is None else size for size in (tile, stride)) < 1:
        raise UserError("--tile and --stride need whole numbers of at least 1.")
    if (predictor := load_run(run)).engine.multi_label:
        raise UserError("A map has one class a cell, so it needs a model without --multi-label.")
    tile = tile or predictor.engine.usual_side
    stride = stride or tile
    number = {name: index for index, name in enumerate(predictor.classes)}
    counts, off_scale = Counter[str](), list[str]()

    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        try:
            source = rasterio.open(Path(scene))
        except rasterio.errors.RasterioIOError as error:
            raise UserError(f"{scene} cannot be read as an image ({error}).") from error
        with source:
            tiles = _Tiles(source, tile, stride, predictor.engine.spec)
            classes = np.full(len(tiles), NO_CLASS, "uint16")
            scores = np.full((2, len(tiles)), np.nan, "float32")
            for cell, answer in enumerate(predictor.stream(tiles, views)):
                if answer.error.startswith(OTHER_SCALE):
                    off_scale.append(answer.error)
                elif answer.error not in ("", NO_DATA):
                    raise UserError(f"{scene} cannot be classified: {answer.error}.")
                elif not answer.error:
                    classes[cell] = number[answer.label]
                    scores[:, cell] = answer.confidence, answer.unfamiliar_score
                    counts[answer.label] += 1
            if len(off_scale) > counts.total():
                raise UserError(f"{scene} cannot be classified: {off_scale[0]}.")
            if off_scale:
                say(f"Note: {len(off_scale):,} tiles get no class. Of the first, {off_scale[0]}.")
            profile = {
                "driver": "GTiff",
                "height": tiles.rows,
                "width": tiles.columns,
                "compress": "deflate",
            }
            profile |= _georeferencing(source, stride)

        with (
            storage.atomic(scores_file) as partial,
            rasterio.open(partial, "w", count=2, dtype="float32", nodata=np.nan, **profile) as file,
        ):
            file.write(scores.reshape(2, tiles.rows, tiles.columns))
            file.descriptions = ("confidence", "unfamiliar_score")
        with (
            storage.atomic(target) as partial,
            rasterio.open(
                partial, "w", count=1, dtype="uint16", nodata=NO_CLASS, **profile
            ) as file,
        ):
            file.write_colormap(1, {index: _colour(index) for index in number.values()})
            file.write(classes.reshape(tiles.rows, tiles.columns), 1)
            file.update_tags(classes=json.dumps(predictor.classes))
    return dict(counts.most_common())


def _georeferencing(source: Any, stride: int) -> dict[str, Any]:
    points, crs = source.gcps
    if points:
        moved = [
            rasterio.control.GroundControlPoint(p.row / stride, p.col / stride, p.x, p.y, p.z)
            for p in points
        ]
        return {"gcps": moved, "crs": crs}
    if source.rpcs and source.transform.is_identity:  # They count from a pixel's middle.
        own = source.rpcs.to_dict()
        for axis in ("line", "samp"):
            own[f"{axis}_off"] = (own[f"{axis}_off"] + 0.5) / stride - 0.5
            own[f"{axis}_scale"] /= stride
        return {"rpcs": rasterio.rpc.RPC(**own)}
    return {"crs": source.crs, "transform": source.transform @ rasterio.Affine.scale(stride)}


def _colour(index: int) -> tuple[int, ...]:
    colour = colorsys.hsv_to_rgb(index * 0.618 % 1, 0.65, 0.95 - 0.25 * (index % 3 == 2))
    return tuple(round(255 * part) for part in colour)


class _Tiles(Sequence[Decoded]):
    """Reads each cell's tile on demand. At the edges a tile slides back into the scene."""

    def __init__(self, source: Any, tile: int, stride: int, spec: ImageSpec) -> None:
        self.source, self.tile, self.stride, self.spec = source, tile, stride, spec
        self.rows, self.columns = (-(-length // stride) for length in source.shape)
        self._lock = threading.Lock()
        try:
            self.raster = Raster(source, source.name, "scene", spec.keeps_alpha)
        except (ImageError, OSError) as error:
            raise UserError(f"{source.name} cannot be classified: {error}.") from error

    def __len__(self) -> int:
        return self.rows * self.columns

    def __getitem__(self, cell: Any) -> Any:
        window = []
        for index, length in zip(divmod(cell, self.columns), self.source.shape, strict=True):
            start = index * self.stride + (self.stride - self.tile) // 2
            start = max(0, min(start, length - self.tile))
            window.append((start, min(length, start + self.tile)))
        with self._lock:
            try:
                decoded = self.raster.read(tuple(window))
            except OSError as error:
                raise ImageError(f"it is damaged ({error.__cause__ or error})") from error
        return self.spec.read(decoded)


def main(**options: Any) -> None:
    counts = classify_scene(**options)
    show(table([("class", "cells"), *counts.items()]))
    show(f"Wrote {options['out']}.")
