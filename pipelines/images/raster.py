"""Images as GDAL reads them, with their masks, scale and offset: whole, or a tile at a time."""

import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import rasterio
import tifffile
from rasterio.enums import ColorInterp, MaskFlags

from ..errors import ImageError
from .pixels import Decoded, looks_like_mask

warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
warnings.filterwarnings("ignore", category=rasterio.errors.NodataShadowWarning)

_SAMPLE_SIDE = 512  # Of the copy of the last band that shows whether it is alpha.


@contextmanager
def opened(data: bytes, driver: str, sidecars: Mapping[str, bytes]) -> Iterator[Any]:
    """`sidecars` are the files that lay beside it, by what their names add to its own."""
    folder = uuid.uuid4().hex
    with ExitStack() as stack:
        files = [
            stack.enter_context(rasterio.MemoryFile(content, folder, f"image{suffix}"))
            for suffix, content in {"": data, **sidecars}.items()
        ]
        yield stack.enter_context(rasterio.open(files[0].name, driver=driver))


class Raster:
    """`source` is GDAL's handle of `file`."""

    def __init__(self, source: Any, file: Any, format: str, alpha_is_band: bool) -> None:
        self.source, self.format = source, format
        if any("complex" in kind for kind in source.dtypes):
            raise ImageError("complex values; save the amplitude instead")
        self.marked = source.count in (2, 4) and source.colorinterp[-1] == ColorInterp.alpha
        shape = tuple(min(side, _SAMPLE_SIDE) for side in source.shape)
        self.has_alpha = (
            self.marked
            and not alpha_is_band
            and looks_like_mask(source.read(source.count, out_shape=shape))
        )
        self.premultiplied = False
        if self.has_alpha and source.driver == "GTiff":  # GDAL does not say.
            with tifffile.TiffFile(file) as tiff:
                self.premultiplied = (
                    tifffile.EXTRASAMPLE.ASSOCALPHA in tiff.pages.first.extrasamples
                )

    def read(self, window: Any = None) -> Decoded:
        source = self.source
        pixels, scale = source.read(window=window), np.array([source.scales, source.offsets])
        decoded = Decoded(
            np.ascontiguousarray(np.moveaxis(pixels, 0, -1)),
            self.format,
            alpha_kept=self.marked and not self.has_alpha,
            scale=scale if (scale != [[1], [0]]).any() else None,
        ).without_value(source.nodata)
        flags = source.mask_flag_enums[0]
        if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
            decoded = decoded.without(source.read_masks(1, window=window)[..., None] == 0)
        if source.colorinterp[0] == ColorInterp.palette:
            colours = source.colormap(1)
            table = np.array([colours[index][:3] for index in range(len(colours))], "uint8")
            return Decoded(table[pixels[0]], self.format, decoded.missing)
        if not self.has_alpha:
            return decoded
        # A tile that is wholly transparent lies outside the scene.
        decoded = decoded.without(~pixels[-1, ..., None].astype(bool) & (not pixels[-1].any()))
        return decoded.composited(self.premultiplied)
