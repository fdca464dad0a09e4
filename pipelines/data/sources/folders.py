"""A folder of images: with labels in their paths, or photos that need none."""

import os
from pathlib import Path

import numpy as np

from ...errors import ImageError, UserError, listing
from ..manifest import Manifest, Sample, image_files
from .labels import Classes
from .layout import by_pattern, by_structure
from .masks import find_masks


def read_folders(
    root: Path, layout: str | None = None, class_names: tuple[str, ...] | None = None
) -> Manifest:
    if not (files := image_files(root)):
        raise UserError(f"There are no images in {root}.")
    if layout:
        manifest = by_pattern(root, files, layout)
        masks = find_masks([sample.path for sample in manifest.samples], root)
    else:
        if (masks := find_masks(files, root)).unsure:
            raise UserError(
                f"The files in {Path(masks.unsure[0]).parent} look like masks of other images. Say "
                "which files are samples, as with --layout 'images/{label}/*', or with --layout "
                "'{label}/**' if all are."
            )
        samples = [file for file in files if file not in masks.sure]
        manifest = by_structure(root, samples, bool(class_names), masks.sure)
    if masks.sure:
        manifest.notes.append(f"Not read, as they are masks: {listing(sorted(masks.sure), 2)}.")
    found = [sample for sample in manifest.samples if sample.path not in masks.sure]
    if not found:
        raise UserError(
            f"{root} has no class folders with images; put each class in a folder of its own, or "
            "pass a label table, or a --layout such as '{label}_*' if the names hold the labels."
        )
    classes, manifest.samples = Classes((sample.label for sample in found), class_names), []
    for sample in sorted(found, key=lambda sample: sample.path.split(os.sep)):  # noqa: PTH206
        try:
            manifest.samples.append(sample._replace(label=classes.of(sample.label)))
        except ImageError as error:
            manifest.problems.append((sample.path, str(error)))
    manifest.notes += classes.notes
    return manifest


def read_photos(folder: Path, most: int | None = None, seed: int = 0) -> Manifest:
    """Every photo under `folder`, or a seeded sample of them. They need no labels."""
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder of photos.")
    if not (files := image_files(folder.absolute())):
        raise UserError(f"There are no images in {folder}.")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(files))[:most])
    return Manifest(folder.resolve().name, [Sample(files[index], "upright") for index in chosen])
