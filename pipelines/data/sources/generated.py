"""Sources that are not image files. They are written once to the cache as files."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from ... import storage
from ...console import progress
from ...errors import UserError
from .. import cache
from ..manifest import Sample

# An array or an encoded file, its label and its split.
Example = tuple[np.ndarray | bytes, str, str]

_ROTATION_SEED = 2007
# Samples name their files by path, so these stay held for as long as the process lives.
_HELD: dict[Path, cache.Entry] = {}


def as_files(name: str, key: object, examples: Callable[[], Iterable[Example]]) -> list[Sample]:
    def build(folder: Path) -> None:
        rows = []
        for number, (image, label, split) in enumerate(
            progress(f"Unpacking {name}", None, examples())
        ):
            file = folder / f"{number // 1000:04d}" / f"{number:07d}"
            file.parent.mkdir(exist_ok=True)
            if isinstance(image, bytes):
                file.write_bytes(image)
            else:
                file = file.with_suffix(".png")
                Image.fromarray(image).save(file, compress_level=1)
            rows.append((file.relative_to(folder), label, split))
        storage.write_csv(folder / "index.csv", [("path", "label", "split"), *rows])
        (folder / "seal.txt").write_text(_seal(folder))

    def is_whole(folder: Path) -> bool:
        seal = folder / "seal.txt"
        return seal.is_file() and seal.read_bytes() == _seal(folder).encode()

    entry = cache.ensure(
        "images", cache.digest(name, key), f"the images of {name}", build, is_whole
    )
    _HELD[folder := entry.content] = entry
    rows = storage.read_csv(folder / "index.csv")
    return [Sample(f"{folder}/{row['path']}", row["label"], "", row["split"]) for row in rows]


def _seal(folder: Path) -> str:
    """Changes when a file in the folder is written to, added or removed."""
    files = sorted(map(str, [folder / "index.csv", *folder.glob("*/*")]))
    return cache.digest([stamp[:2] for stamp in map(cache.stamp, files)])


def _turned(images: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(_ROTATION_SEED)
    for image in images:
        picture = Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC)
        yield np.asarray(picture.rotate(random.uniform(0, 360), Image.Resampling.BICUBIC))


def demo_digits() -> Iterator[Example]:
    """scikit-learn's 1,797 handwritten digits, each turned by a random angle."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    padded = np.pad(digits.images * 255 / 16, ((0, 0), (1, 1), (1, 1))).astype("uint8")
    for image, label in zip(_turned(padded, 48), digits.target, strict=True):
        yield image, str(label), ""


def amat_digits(train_valid: Path, test: Path) -> Iterator[Example]:
    """The original MNIST-rot-12k. The last sixth of the first file is validation."""
    for file, split in ((train_valid, "train"), (test, "test")):
        try:
            rows = np.loadtxt(file, "float32", ndmin=2)
            images = rows[:, :-1].reshape(len(rows), 28, 28)
        except ValueError as error:
            raise UserError(f"{file} needs rows of 784 values and a label ({error}).") from error
        for number, (image, label) in enumerate(zip(images, rows[:, -1], strict=True)):
            held = split == "train" and number >= len(rows) * 5 // 6
            pixels = np.rint(image.clip(0, 1) * 255).astype("uint8")
            yield pixels, str(int(label)), "validation" if held else split


def regenerated_digits(files: list[Path], twelve_thousand: bool) -> Iterator[Example]:
    """Rotated digits made from MNIST's training images and labels, then its test ones."""

    def content(file: Path, header_bytes: int) -> np.ndarray:
        data = file.read_bytes()
        return np.frombuffer(gzip.decompress(data) if file.suffix == ".gz" else data, "u1")[
            header_bytes:
        ]

    try:
        images = np.concatenate([content(file, 16).reshape(-1, 28, 28) for file in files[::2]])
        train_labels, test_labels = (content(file, 8) for file in files[1::2])
        labels = np.concatenate([train_labels, test_labels]).reshape(len(images))
    except (ValueError, OSError, EOFError) as error:
        raise UserError(f"The MNIST files in {files[0].parent} are damaged ({error}).") from error
    if twelve_thousand:  # 10,000, 2,000 and 50,000 of the 70,000.
        order = np.random.default_rng(_ROTATION_SEED).permutation(len(images))
        images, labels = images[order], labels[order]
        counts = [len(images) * part // 70 for part in (10, 2, 50)]
    else:  # MNIST's own test set, and 2,000 of the 60,000 for validation.
        held = len(train_labels) // 30
        counts = [len(train_labels) - held, held, len(test_labels)]
    splits = np.repeat(["train", "validation", "test"], counts).tolist()
    yield from zip(_turned(images, 28), map(str, labels), splits, strict=False)
