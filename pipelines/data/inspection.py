"""`recnn inspect`: what training would read, without training."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .. import storage
from ..config import check_settings
from ..errors import UserError
from ..inference.heatmaps import displayable
from ..training.recipes import resolve
from .dataset import Dataset, duplicate_notes, open_dataset, reading_for, size_note
from .sources import read_source
from .split import assign_splits

_TILE, _PER_CLASS, _MOST_CLASSES, _NAME_WIDTH = 112, 8, 100, 150


@dataclass(frozen=True)
class Inspection:
    name: str
    counts: dict[str, Counter[str]]  # For each class, its images in each split.
    groups: int
    sizes: Counter[tuple[int, int]]  # Width and height.
    kinds: Counter[tuple[str, int, str]]  # Format, bands and depth.
    duplicates: list[list[str]]
    problems: list[tuple[str, str]]
    notes: list[str]
    sheet: Path | None


def inspect(
    dataset: str | os.PathLike[str], sheet: str | os.PathLike[str] | None = None, **settings: Any
) -> Inspection:
    """Reads the images as `train` would with the same settings, and fills the same cache.

    Args:
        sheet: where to write a contact sheet, with a row of images for each class.
    """
    config = resolve(check_settings({"dataset": dataset, **settings}))
    if sheet is not None and Path(sheet).suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UserError(f"--sheet needs a name that ends in .jpg or .png, but got {sheet}.")
    reading = reading_for(config, config.image_size, config.field)
    data = open_dataset(read_source(config), reading, adopt_kind=True)
    if not data.samples:
        data.require_usable(skip=False)
    if sheet is not None and os.path.abspath(sheet) in (s.path for s in data.samples):  # noqa: PTH100
        raise UserError(f"{sheet} is one of the images; choose another --sheet.")
    problems = list(data.problems)
    try:
        splits = assign_splits(
            data.samples, data.copies, config.test_fraction, config.val_fraction, config.seed
        )
    except UserError as error:
        splits = [""] * len(data.samples)
        problems.append(("the split", str(error)))
    counts: dict[str, Counter[str]] = {}
    for sample, split in zip(data.samples, splits, strict=True):
        counts.setdefault(sample.label, Counter())[split] += 1

    duplicates, facts = data.duplicate_sets(), data.facts
    if sheet is not None:
        with storage.atomic(Path(sheet)) as partial:
            _contact_sheet(data, sorted(counts)[:_MOST_CLASSES]).save(partial)
    kinds = Counter(facts[["format", "bands", "depth"]].tolist())
    return Inspection(
        data.name,
        dict(sorted(counts.items())),
        len({sample.group for sample in data.samples} - {""}),
        Counter(facts[["width", "height"]].tolist()),
        Counter(
            {(form.decode(), bands, depth.decode()): n for (form, bands, depth), n in kinds.items()}
        ),
        [[sample.path for sample in copies] for copies in duplicates],
        problems,
        data.notes + duplicate_notes(duplicates) + size_note(data),
        None if sheet is None else Path(sheet),
    )


def _contact_sheet(data: Dataset, classes: list[str]) -> Image.Image:
    step, reading = _TILE + 4, data.records.reading
    sheet = Image.new("RGB", (_NAME_WIDTH + _PER_CLASS * step, len(classes) * step + 4), "white")
    labels = np.array([sample.label for sample in data.samples])
    for row, name in enumerate(classes):
        members, top = np.flatnonzero(labels == name), row * step + 4
        text = f"{' '.join(name.split())[:20]}\n{len(members):,} images"
        ImageDraw.Draw(sheet).text((6, top + 36), text, "black", ImageFont.load_default(14))
        spread = np.linspace(0, len(members) - 1, min(_PER_CLASS, len(members)), dtype=int)
        for column, index in enumerate(members[spread]):
            picture = displayable(reading.open(data.samples[index].path), reading)
            sheet.paste(
                ImageOps.pad(picture, (_TILE, _TILE), color="white"),
                (_NAME_WIDTH + column * step, top),
            )
    return sheet
