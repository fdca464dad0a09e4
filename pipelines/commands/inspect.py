"""`recnn inspect`: what training would read, without training."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .. import storage
from ..console import show, table
from ..data.classes import choose_spec, read_classes
from ..data.dataset import Dataset, duplicate_notes, open_dataset, size_note
from ..data.manifest import SPLITS
from ..data.split import assign_splits
from ..errors import UserError
from ..images.pixels import displayable
from ..runs.lock import folder_name
from ..settings import check_settings, resolve

_LISTED, _NO_LABEL = 20, "(no label)"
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
    manifest = read_classes(config)
    data = open_dataset(manifest, choose_spec(config, manifest), adopt_kind=True)
    if not data.samples:
        data.require_usable(skip=False)
    if sheet is not None and os.path.abspath(sheet) in (s.path for s in data.samples):  # noqa: PTH100
        raise UserError(f"{sheet} is one of the images; choose another --sheet.")
    problems = list(data.problems)
    try:
        splits = assign_splits(
            data.samples,
            data.copies,
            config.split.test_fraction,
            config.split.val_fraction,
            config.fit.seed,
            only=data.normal if data.positive else None,
        )
    except UserError as error:
        splits = [""] * len(data.samples)
        problems.append(("the split", str(error)))
    counts: dict[str, Counter[str]] = {}
    for sample, split in zip(data.samples, splits, strict=True):
        for name in sample.labels or [_NO_LABEL]:
            counts.setdefault(name, Counter())[split] += 1

    duplicates, info = data.duplicate_sets(), data.info
    if sheet is not None:
        with storage.atomic(Path(sheet)) as partial:
            _contact_sheet(data, sorted(counts)[:_MOST_CLASSES]).save(partial)
    kinds = Counter(info[["format", "bands", "depth"]].tolist())
    return Inspection(
        data.name,
        dict(sorted(counts.items())),
        len({sample.group for sample in data.samples} - {""}),
        Counter(info[["width", "height"]].tolist()),
        Counter(
            {(form.decode(), bands, depth.decode()): n for (form, bands, depth), n in kinds.items()}
        ),
        [[sample.path for sample in copies] for copies in duplicates],
        problems,
        data.notes + duplicate_notes(duplicates) + size_note(data),
        None if sheet is None else Path(sheet),
    )


def _contact_sheet(data: Dataset, classes: list[str]) -> Image.Image:
    step, spec = _TILE + 4, data.records.spec
    sheet = Image.new("RGB", (_NAME_WIDTH + _PER_CLASS * step, len(classes) * step + 4), "white")
    labels = [sample.labels or [_NO_LABEL] for sample in data.samples]
    for row, name in enumerate(classes):
        members, top = np.flatnonzero([name in own for own in labels]), row * step + 4
        text = f"{' '.join(name.split())[:20]}\n{len(members):,} images"
        ImageDraw.Draw(sheet).text((6, top + 36), text, "black", ImageFont.load_default(14))
        spread = np.linspace(0, len(members) - 1, min(_PER_CLASS, len(members)), dtype=int)
        for column, index in enumerate(members[spread]):
            picture = displayable(spec.open(data.samples[index].path))
            sheet.paste(
                ImageOps.pad(picture, (_TILE, _TILE), color="white"),
                (_NAME_WIDTH + column * step, top),
            )
    return sheet


def main(dataset: str, sheet: str | None, **options: Any) -> int:
    stem = folder_name(str(Path(dataset).resolve()))
    found = inspect(dataset, sheet or f"{stem}-contact-sheet.jpg", **options)
    counts = {**found.counts, "(all)": sum(found.counts.values(), Counter())}
    rows = [
        (name, each.total(), *(each[split] for split in SPLITS)) for name, each in counts.items()
    ]
    show(table([(found.name, "images", *SPLITS), *rows]) + "\n")
    if found.groups:
        show(f"Groups: {found.groups:,}")
    by_area = sorted(found.sizes.elements(), key=lambda size: size[0] * size[1])
    least, middle, most = (f"{by_area[i][0]}×{by_area[i][1]}" for i in (0, len(by_area) // 2, -1))
    show(
        f"Sizes: all {least}"
        if len(found.sizes) == 1
        else f"Sizes: {least} to {most}, median {middle}"
    )
    for (form, bands, depth), count in sorted(found.kinds.items()):
        show(f"Kind: {count:,} {form}, {bands} band{'s' * (bands > 1)}, {depth}")
    show(f"Duplicates: {len(found.duplicates):,} sets")
    for copies in found.duplicates[:_LISTED]:
        show(f"  {' = '.join(copies)}")
    show(f"Problems: {len(found.problems):,}")
    for where, cause in found.problems:
        show(f"  {where}: {cause}")
    for note in found.notes:
        show(f"Note: {note}")
    show(f"Contact sheet: {found.sheet}")
    return 2 if found.problems else 0
