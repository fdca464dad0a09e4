"""Class folders, with or without train, validation and test folders above them, and photos."""

import unicodedata
from pathlib import Path

import numpy as np

from ...errors import UserError, listing
from ..manifest import (
    SPLIT_NAMES,
    Manifest,
    Sample,
    files_in,
    fold,
    image_files,
    may_be_image,
    subfolders,
)


def read_folders(root: Path) -> Manifest:
    manifest = Manifest(root.name, [])
    children = subfolders(root)
    # An unpacked archive often wraps everything in one more folder.
    while len(children) == 1 and len(subfolders(children[0])) > 1 and not _loose(children[0]):
        root, children = children[0], subfolders(children[0])
    splits = {child: SPLIT_NAMES[fold(child.name)] for child in children if _is_split(child)}
    if others := [child.name for child in children if splits and child not in splits]:
        manifest.notes.append(f"Not read, as they lie beside the split folders: {listing(others)}.")

    spellings: dict[str, str] = {}
    for parent, split in (splits or {root: ""}).items():
        if loose := _loose(parent):
            manifest.notes.append(
                f"Not read, as they are in no class folder of {parent}: {listing(loose, 3)}."
            )
        for folder in subfolders(parent):
            name = unicodedata.normalize("NFC", folder.name.strip())
            label = spellings.setdefault(fold(name), name)
            # The other layout in use: class/train/..., class/test/...
            inner = {} if split else {sub: fold(sub.name) for sub in subfolders(folder)}
            if inner and set(inner.values()) <= SPLIT_NAMES.keys() and not _loose(folder):
                parts = {sub: SPLIT_NAMES[sub_name] for sub, sub_name in inner.items()}
            else:
                parts = {folder: split}
            for part, part_split in parts.items():
                manifest.samples += [Sample(f, label, "", part_split) for f in image_files(part)]

    if not manifest.samples:
        raise UserError(
            f"{root} has no class folders with images; put each class in a folder of its own, "
            "or pass a label table."
        )
    if empty := sorted(set(spellings.values()) - set(manifest.classes)):
        manifest.problems += [(str(root / name), "a class folder with no images") for name in empty]
    return manifest


def _is_split(folder: Path) -> bool:
    """Named like a split and holding folders. A class may be called `train` or `valid` too."""
    return fold(folder.name) in SPLIT_NAMES and bool(subfolders(folder))


def _loose(folder: Path) -> list[str]:
    return [file.name for file in files_in(folder) if may_be_image(file.name)]


def read_photos(folder: Path, most: int | None = None, seed: int = 0) -> Manifest:
    """Every photo under `folder`, or a seeded sample of them. They need no labels."""
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder of photos.")
    if not (files := image_files(folder.absolute())):
        raise UserError(f"There are no images in {folder}.")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(files))[:most])
    return Manifest(folder.resolve().name, [Sample(files[index], "upright") for index in chosen])
