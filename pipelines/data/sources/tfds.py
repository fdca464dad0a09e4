"""Any image classification set of TensorFlow Datasets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ... import backend  # noqa: F401 (starts TensorFlow before TFDS does)
from ...errors import UserError
from ..manifest import Manifest, split_named
from . import generated

# isort: split
import tensorflow_datasets as tfds


def read_tfds(name: str, data_dir: Path) -> Manifest:
    builder = _builder(name, data_dir)
    image_key, label_key = (
        _feature(builder, name, kind) for kind in (tfds.features.Image, tfds.features.ClassLabel)
    )
    names = builder.info.features[label_key].names
    known = {
        split: split_named(split)
        for split in builder.info.splits
        if split.isalpha() and split_named(split)
    }
    splits = known or dict.fromkeys(builder.info.splits, "")

    def examples() -> Iterator[generated.Example]:
        for source_split, split in splits.items():
            encoded = {image_key: tfds.decode.SkipDecoding()}
            for row in builder.as_dataset(split=source_split, decoders=encoded).as_numpy_iterator():
                if row[label_key] >= 0:  # Sets with a hidden test split label it -1.
                    yield row[image_key], names[row[label_key]], split

    info = Path(builder.data_dir, "dataset_info.json")
    samples = generated.as_files(f"tfds:{name}", (str(info), info.stat().st_mtime_ns), examples)
    manifest = Manifest(f"tfds:{name}", samples)
    if unused := sorted(builder.info.splits.keys() - splits.keys()):
        manifest.notes.append(f"Not read: the splits {', '.join(unused)}.")
    return manifest


def _builder(name: str, data_dir: Path) -> Any:
    # `tfds.builder` asks the network even for a set that is on disk, so look there first.
    for root in (data_dir, Path(tfds.core.constants.DATA_DIR).expanduser()):
        prepared = [
            file.parent for file in (root / name.replace(":", "/")).rglob("dataset_info.json")
        ]
        versions = [folder for folder in prepared if tfds.core.Version.is_valid(folder.name)]
        if len(configs := sorted({folder.parent.name for folder in versions})) > 1:
            raise UserError(
                f"tfds:{name} has several configurations; name one, as in tfds:{name}/{configs[0]}."
            )
        if versions:
            newest = max(versions, key=lambda folder: tfds.core.Version(folder.name))
            return tfds.builder_from_directory(newest)
    if name.split("/")[0].split(":")[0] not in tfds.list_builders(with_community_datasets=False):
        raise UserError(f"tfds:{name} is neither under {data_dir} nor in the TFDS catalogue.")
    try:
        builder = tfds.builder(name, data_dir=data_dir)
        builder.download_and_prepare()
    except Exception as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"tfds:{name} is not under {data_dir} and could not be downloaded ({cause})."
        ) from error
    return builder


def _feature(builder: Any, name: str, kind: type) -> str:
    keys = [key for key, feature in builder.info.features.items() if isinstance(feature, kind)]
    preferred = [key for key in keys if key in (builder.info.supervised_keys or ("image", "label"))]
    if len(preferred or keys) != 1:
        raise UserError(f"tfds:{name} needs one {kind.__name__} feature, but has {len(keys)}.")
    return str((preferred or keys)[0])
