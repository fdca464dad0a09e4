"""Copies of a picture are found, and distinct parts under one camera are not taken for copies."""

import io

import numpy as np
import pytest
from helpers import encode, smooth
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from recnn_pipelines.data.duplicates import as_copies, find_families
from recnn_pipelines.data.resize import resize
from recnn_pipelines.data.sketches import describe


def photo(seed, size=(120, 90)):
    coarse = np.random.default_rng(seed).integers(0, 200, (9, 12, 3), "uint8")
    return Image.fromarray(coarse).resize(size, Image.BICUBIC)


def resaved(image, quality=70):
    return Image.open(io.BytesIO(encode(image, "JPEG", quality=quality)))


def copies_among(images, labels=None):
    arrays = [np.atleast_3d(image) for image in images]
    hashes, sketches = zip(*(describe(resize(each, 64)) for each in arrays), strict=True)
    hashes, aspects = np.array(hashes, "u8"), np.array([x.shape[1] / x.shape[0] for x in arrays])
    families = find_families(hashes, np.array(sketches), aspects)
    return as_copies(families, labels or ["a"] * len(images))


OTHERS = [photo(seed) for seed in range(20)]


@given(st.floats(0, 360), st.booleans(), st.floats(0.7, 1.25), st.sampled_from(["RGB", "L"]))
def test_an_augmented_copy_is_found(angle, mirrored, brightness, mode):
    image = (ImageOps.mirror(OTHERS[0]) if mirrored else OTHERS[0]).rotate(angle, Image.BICUBIC)
    copy = resaved(ImageEnhance.Brightness(image).enhance(brightness).convert(mode))
    labels = copies_among([*OTHERS, copy])
    assert labels[0] == labels[-1] and len(set(labels)) == len(OTHERS)


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.resize((60, 60)),
        lambda image: image.crop((2, 6, 108, 86)),
        lambda image: image.rotate(90, expand=True),
        lambda image: image.resize((99, 99)).rotate(40, Image.BICUBIC, expand=True),
    ],
)
def test_a_copy_in_another_frame_is_found(change):
    labels = copies_among([*OTHERS, change(OTHERS[0])])
    assert labels[0] == labels[-1] and len(set(labels)) == len(OTHERS)


@pytest.mark.parametrize(("photos", "each"), [(6, 3), (6, 5), (10, 13), (8, 30)])
def test_bursts_of_any_length(photos, each):
    images = [resaved(OTHERS[n], 97 - k) for n in range(photos) for k in range(each)]
    labels = copies_among(images, ["ab"[n // each % 2] for n in range(len(images))])
    assert len(set(labels)) == photos and not np.ptp(labels.reshape(photos, each), axis=1).any()


@pytest.mark.parametrize(("kinds", "each"), [(1, 100), (2, 6), (8, 12)])
@pytest.mark.parametrize(("noise", "degrees"), [(2, 0), (20, 0), (8, 3), (8, 180)])
def test_parts_under_a_fixed_camera_are_not_copies(kinds, each, noise, degrees):
    random, images = np.random.default_rng(0), []
    for number in range(kinds * each):
        part = Image.fromarray(smooth(number // each) // 2).rotate(
            random.uniform(-degrees, degrees), Image.BICUBIC
        )
        images.append(np.asarray(part) + random.integers(0, noise, (48, 48, 3), "uint8"))
    labels = copies_among([*images, images[0]], [str(n // each) for n in [*range(len(images)), 0]])
    assert labels[0] == labels[-1] and len(set(labels)) == len(images)
