"""`recnn map`: a large image or GeoTIFF to a map of classes, a few tiles in memory at a time."""

import colorsys
import dataclasses
import json
import os
import threading
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import storage
from ..console import show, table
from ..data.preprocess import ImageSpec
from ..errors import ImageError, UserError, import_extra
from ..images.decode import Decoded, composite
from ..inference.predictor import load_run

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
    rasterio = import_extra("rasterio", "geo")
    predictor = load_run(run)
    tile = tile or predictor.engine.usual_side
    stride = stride or tile
    number = {name: index for index, name in enumerate(predictor.classes)}
    counts: Counter[str] = Counter()

    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        try:
            source = rasterio.open(Path(scene))
        except rasterio.errors.RasterioIOError as error:
            raise UserError(f"{scene} cannot be read as an image ({error}).") from error
        with source:
            tiles = _Tiles(source, tile, stride, predictor.engine.spec)
            classes = np.full(len(tiles), NO_CLASS, "uint16")
            scores = np.full((2, len(tiles)), np.nan, "float32")
            for cell, answer in enumerate(predictor.stream(tiles, views)):
                if answer.error and answer.error != _Tiles.EMPTY:
                    raise UserError(f"{scene} cannot be classified: {answer.error}.")
                if not answer.error:
                    classes[cell] = number[answer.label]
                    scores[:, cell] = answer.confidence, answer.unfamiliar_score
                    counts[answer.label] += 1
            profile = {
                "driver": "GTiff",
                "height": tiles.rows,
                "width": tiles.columns,
                "compress": "deflate",
            }
            profile |= _georeferencing(rasterio, source, stride)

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


def _georeferencing(rasterio: Any, source: Any, stride: int) -> dict[str, Any]:
    points, crs = source.gcps
    if points:
        moved = [
            rasterio.control.GroundControlPoint(p.row / stride, p.col / stride, p.x, p.y, p.z)
            for p in points
        ]
        return {"gcps": moved, "crs": crs}
    return {"crs": source.crs, "transform": source.transform @ rasterio.Affine.scale(stride)}


def _colour(index: int) -> tuple[int, ...]:
    colour = colorsys.hsv_to_rgb(index * 0.618 % 1, 0.65, 0.95 - 0.25 * (index % 3 == 2))
    return tuple(round(255 * part) for part in colour)


class _Tiles(Sequence[Decoded]):
    """Reads each cell's tile on demand. At the edges a tile slides back into the scene."""

    EMPTY = "no data"

    def __init__(self, source: Any, tile: int, stride: int, spec: ImageSpec) -> None:
        self.source, self.tile, self.stride, self.spec = source, tile, stride, spec
        self.rows, self.columns = (-(-length // stride) for length in source.shape)
        self._lock = threading.Lock()
        roles = [role.name for role in source.colorinterp]
        if "palette" in roles:
            raise UserError(f"{source.name} has a palette; convert it to RGB first.")
        is_spare = source.count in (2, 4) and spec.channels == 3 and spec.bands is None
        self.has_alpha = is_spare and roles[-1] == "alpha"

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
                pixels = np.moveaxis(self.source.read(window=tuple(window)), 0, -1)
            except OSError as error:
                raise ImageError(f"it is damaged ({error.__cause__ or error})") from error
        decoded = Decoded(pixels, "scene", self.source.nodata)
        if self.has_alpha:
            if not pixels[..., -1].any():
                raise ImageError(self.EMPTY)
            decoded = dataclasses.replace(decoded, pixels=composite(pixels))
        decoded = self.spec.choose_bands(decoded)
        valid = decoded.valid(self.spec.nodata)
        if valid is not None and not valid.any():
            raise ImageError(self.EMPTY)
        return decoded


def main(**options: Any) -> None:
    counts = classify_scene(**options)
    show(table([("class", "cells"), *counts.items()]))
    show(f"Wrote {options['out']}.")
