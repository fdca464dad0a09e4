"""From a classifier's settings to its labelled files, and to how their images are to be read."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import ImageError, UserError, listing, match_name
from ..settings import ClassifierConfig, backbone_catalogue
from .frame import find_frame, has_bars, usual_aspect
from .manifest import Manifest, Sample, image_files, subfolders
from .meanings import grades_of, positive_named
from .preprocess import ImageSpec
from .sources import read_source

ANOMALY = "anomaly"
_LEAST_OF_A_KIND = 5  # Images, for several kinds of flaw to be told apart.
_SAMPLE = 16


def read_classes(config: ClassifierConfig) -> Manifest:
    """With its `positive` and `normal` classes settled."""
    normal, folder = config.classes.normal, Path(config.data.dataset)
    if normal and folder.is_dir() and not subfolders(folder) and (files := image_files(folder)):
        manifest = Manifest(folder.name, [Sample(file, normal) for file in files])
    else:
        manifest = read_source(config.data)
    taught = Counter(sample.label for sample in manifest.samples if sample.split != "test")
    may_be_normal = config.model.evidence and not config.data.multi_label
    if not normal and may_be_normal and len(taught) == 1 < len(manifest.classes):
        (normal,) = taught
        manifest.notes.append(f"Only {normal!r} has training images, so it is taken as --normal.")
    if normal:
        manifest.normal = match_name(normal, manifest.classes, "class")
        _settle_flaws(manifest, taught)
    if positive := config.classes.positive or manifest.positive:
        known = sorted({*manifest.classes, manifest.positive or manifest.classes[0]})
        manifest.positive = positive_named(positive, known)
        if manifest.normal in (manifest.positive, *manifest.positive.split(",")):
            raise UserError(
                f"The class {manifest.normal!r} cannot be both --normal and --positive."
            )
    grades_of(manifest.classes, config.classes.grades)  # Refuses a mistake before any decoding.
    return manifest


def _settle_flaws(manifest: Manifest, taught: Counter[str]) -> None:
    """The other classes keep their names only if training can learn every one of them."""
    kinds = [name for name in manifest.classes if name != manifest.normal]
    least = _LEAST_OF_A_KIND if len(kinds) > 1 else 1
    if not kinds or min(taught[name] for name in kinds) < least:
        if manifest.normal == ANOMALY:
            raise UserError(f"The normal class needs another name than {ANOMALY!r}.")
        if kinds:
            manifest.notes.append(
                f"These count as {ANOMALY!r}, with too few training images to be classes of their "
                f"own: {listing(kinds)}."
            )
        manifest.samples = [
            s if s.label == manifest.normal else s._replace(label=ANOMALY) for s in manifest.samples
        ]
        kinds = [ANOMALY]
    manifest.positive = kinds[0] if len(kinds) == 1 else None


def choose_spec(config: ClassifierConfig, manifest: Manifest) -> ImageSpec:
    """A few of the images decide the frame, and whether to start at the largest size."""
    data, model, rotation = config.data, config.model, config.rotation
    spec = ImageSpec(model.image_size, rotation.field, data.bands, data.nodata)
    if model.frame == "square" and not model.max_image_size:
        return spec
    pictures = some_pictures(manifest, spec, 2 * max(model.max_image_size, spec.size))
    if model.frame == "fit" and has_bars(pictures):
        spec = replace(spec, trim=True)
        pictures = [find_frame(each, True, False).of(each) for each in pictures]
    lies_flat = (model.frame, rotation.field, rotation.pose) == ("fit", "full", "canonical")
    if lies_flat and backbone_catalogue()[model.backbone].get("oblong"):
        spec = replace(spec, aspect=usual_aspect([each.shape for each in pictures]))
    least_side = min((np.sqrt(np.prod(each.shape[:2])) for each in pictures), default=0)
    if 0 < 2 * model.max_image_size <= least_side and not model.time_limit:
        spec = replace(spec, size=model.max_image_size)  # Decoding twice would cost more.
    return spec


def some_pictures(manifest: Manifest, spec: ImageSpec, least_side: int) -> list[np.ndarray]:
    """Evenly spaced ones. Large ones come smaller, but with at least this side."""
    pictures = []
    for sample in manifest.samples[:: -(-len(manifest.samples) // _SAMPLE) or 1]:
        with suppress(ImageError):  # It is reported with the others.
            pixels = spec.open(sample.path, least_side).pixels
            step = max(1, min(pixels.shape[:2]) // least_side)
            pictures.append(pixels[::step, ::step].copy())
    return pictures
