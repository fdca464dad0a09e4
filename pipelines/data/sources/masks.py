"""Finds segmentation masks among the files of a set: flat pictures that are named after a photo."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import ImageError
from ...images.decode import decode, read_bytes

_MASK_WORD = re.compile(r"mask|seg|(?<![a-z])gt|truth|label|annot|trimap")
_AFFIXES = (
    re.compile(r"(?P<core>.+?)[-_. ](?P<word>[a-z]+)(?:[-_ ]?\d\d?)?"),
    re.compile(r"(?P<word>[a-z]+)[-_. ](?P<core>.+)"),
)
_TRIED = 6  # Files of each kind that are looked at.


class Masks(NamedTuple):
    sure: set[str]
    # These fill a folder whose name says nothing, so they may as well be a class of flat pictures.
    unsure: list[str]


def find_masks(files: list[str], root: Path) -> Masks:
    """Files of one kind share a folder, a word in their names and a suffix, and go together."""
    stems, by_stem = {}, defaultdict(list)
    for file in files:
        stems[file] = os.path.splitext(file.rpartition(os.sep)[2])[0].lower()  # noqa: PTH122
        by_stem[stems[file]].append(file)
    kinds = defaultdict(list)
    for file, stem in stems.items():
        found = (match for affix in _AFFIXES if (match := affix.fullmatch(stem)))
        core, word = next(
            ((m["core"], m["word"]) for m in found if m["core"] in by_stem), (stem, "")
        )
        folder = re.sub(r"\d+", "", file[len(str(root)) :].rpartition(os.sep)[0].lower())
        kinds[folder, word, file.rpartition(".")[2]].append((file, by_stem[core]))

    masks = Masks(set(), [])
    for (folder, word, _), members in kinds.items():
        paired = [(file, others) for file, others in members if others != [file]]
        tried = paired[:: len(paired) // _TRIED + 1]
        if 2 * len(paired) < len(members) or not all(_is_flat(file) for file, _ in tried):
            continue
        photos = [(file, next(_photos_among(others, file), None)) for file, others in tried]
        if 2 * sum(photo is not None for _, photo in photos) > len(photos):
            beside = any(
                photo and Path(photo).parent == Path(file).parent for file, photo in photos
            )
            add = (
                masks.sure.update
                if word or beside or _MASK_WORD.search(folder)
                else masks.unsure.extend
            )
            add(file for file, _ in members)
    return masks


def _photos_among(files: list[str], mask: str) -> Iterator[str]:
    nearest = sorted(files, key=lambda file: -len(os.path.commonprefix([file, mask])))  # noqa: RUF071
    return (file for file in nearest[:_TRIED] if file != mask and _is_flat(file) is False)


def _is_flat(file: str) -> bool | None:
    """Whether it is a few areas of one colour each. None if it cannot be read."""
    try:
        pixels = decode(read_bytes(file), least_side=512).pixels
    except ImageError:
        return None
    step = max(pixels.shape[:2]) // 256 + 1
    levels = np.nan_to_num(pixels[::step, ::step].sum(-1, "float64"))
    levels = np.rint((levels - levels.min()) * 12 / (np.ptp(levels) or 1)).astype(int)
    areas = np.bincount(levels.ravel())
    exact = (pixels[::step, 1:] == pixels[::step, :-1]).all(-1)
    return bool(
        exact.size and exact.mean() >= 0.7 and (np.sort(areas)[-8:].sum() >= 0.97 * levels.size)
    )
