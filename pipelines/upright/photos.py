"""A folder of photos with no labels, as a manifest."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ..data.decode import decode
from ..data.manifest import Manifest, Sample, image_files
from ..data.reading import read_bytes
from ..errors import ImageError, UserError


def photo_manifest(folder: Path, most: int | None = None, seed: int = 0) -> Manifest:
    """Every photo under `folder`, or a seeded sample of them."""
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder of photos.")
    if not (files := image_files(folder.absolute())):
        raise UserError(f"There are no images in {folder}.")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(files))[:most])
    return Manifest(folder.resolve().name, [Sample(files[index], "upright") for index in chosen])


def usual_side(manifest: Manifest) -> int:
    """The shorter side of the largest of a few photos, and at least 32."""
    sides = [32]
    for sample in manifest.samples[:: -(-len(manifest.samples) // 16)]:
        with suppress(ImageError):  # It is reported with the others.
            sides.append(min(decode(read_bytes(sample.path)).pixels.shape[:2]))
    return max(sides)
