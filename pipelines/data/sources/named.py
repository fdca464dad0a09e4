"""The paper's benchmarks in their official layouts, and the built-in demo."""

import re
from pathlib import Path

from ...errors import UserError
from ..manifest import Manifest, Sample, fold, image_files, subfolders
from . import generated
from .folders import read_folders

_LAG_CLASSES = ("non_glaucoma", "suspicious_glaucoma")
_KYLBERG_NAME = re.compile(r"([a-z]+\d+)[-.]([a-d])-p\d+(-r\d+)?\.\w+", re.IGNORECASE)
_MNIST_FILES = (
    "train-images.idx3-ubyte*",
    "train-labels.idx1-ubyte*",
    "t10k-images.idx3-ubyte*",
    "t10k-labels.idx1-ubyte*",
)


def read_named(name: str, data_dir: Path) -> Manifest:
    if name == "demo":
        return Manifest(name, generated.as_files(name, 1, generated.demo_digits))
    if name.startswith("mnist-rot"):
        return _digits(name, data_dir)
    return {"aid": _aid, "ktd": _ktd, "lag": _lag}[name](data_dir)


def _folders(data_dir: Path) -> list[Path]:
    """The data folder and the two levels below it, where an unpacked archive may have landed."""
    if not data_dir.is_dir():
        return []
    children = subfolders(data_dir)
    return [data_dir, *children, *(sub for child in children for sub in subfolders(child))]


def is_lag(folder: Path) -> bool:
    return all((folder / label / "image").is_dir() for label in _LAG_CLASSES)


def _lag(data_dir: Path) -> Manifest:
    for root in _folders(data_dir):
        if is_lag(root):
            samples = [Sample(f, c) for c in _LAG_CLASSES for f in image_files(root / c / "image")]
            note = "LAG has no patient ids, so one patient's images may lie in several splits."
            return Manifest("lag", samples, positive=_LAG_CLASSES[1], notes=[note])
    raise UserError(
        "LAG was not found: request it from its authors at https://github.com/smilell/AG-CNN "
        f"(academic use), and unpack it so that {data_dir / 'LAG_database_part_1'} holds "
        "non_glaucoma/image and suspicious_glaucoma/image."
    )


def _aid(data_dir: Path) -> Manifest:
    for root in _folders(data_dir):
        if fold(root.name) == "aid":
            manifest = read_folders(root)
            manifest.name = "aid"
            return manifest
    raise UserError(
        "AID was not found: get it from https://captain-whu.github.io/AID and unpack it so that "
        f"{data_dir / 'AID'} holds the class folders."
    )


def _ktd(data_dir: Path) -> Manifest:
    for root in _folders(data_dir):
        if re.match("ktd|kylberg", fold(root.name)):
            manifest = Manifest("ktd", [])
            for file in image_files(root):
                if parts := _KYLBERG_NAME.fullmatch(Path(file).name):
                    label = parts[1].lower()
                    manifest.samples.append(Sample(file, label, f"{label}-{parts[2].lower()}"))
                else:
                    manifest.problems.append((file, "not named like blanket1-a-p001.png"))
            if manifest.samples:
                return manifest
    raise UserError(
        "The Kylberg textures were not found: get them from "
        "https://kylberg.org/kylberg-texture-dataset-v-1-0 and unpack them into "
        f"{data_dir / 'KTD'}."
    )


def _find(data_dir: Path, patterns: tuple[str, ...]) -> list[Path] | None:
    for folder in _folders(data_dir):
        # Some copies write idx3-ubyte after a dot, and others after a hyphen.
        found = [sorted(filter(Path.is_file, folder.glob(p.replace(".", "?")))) for p in patterns]
        if all(found):
            return [matches[0] for matches in found]
    return None


def _versions(files: list[Path]) -> list[tuple[str, int, int]]:
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _digits(name: str, data_dir: Path) -> Manifest:
    stem = "mnist_all_rotation_normalized_float"
    small = name == "mnist-rot-12k"
    if small and (amat := _find(data_dir, (f"{stem}_train_valid.amat", f"{stem}_test.amat"))):
        return Manifest(
            name, generated.as_files(name, _versions(amat), lambda: generated.amat_digits(*amat))
        )
    if not (files := _find(data_dir, _MNIST_FILES)):
        original = "the two .amat files of mnist_rotation_new.zip, or " if small else ""
        raise UserError(
            f"{name} was not found: put {original}MNIST's four idx files in {data_dir / 'mnist'}."
        )
    return Manifest(
        f"{name} (regenerated)",
        generated.as_files(
            name, _versions(files), lambda: generated.regenerated_digits(files, small)
        ),
        notes=["Regenerated from MNIST with a fixed seed; these are not the published files."],
    )
