"""The geometry, and the promises of the canonical pose."""

import numpy as np
import pytest
from helpers import smooth
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_recnn import geometry, layers


def test_warp_turns_like_pillow():
    image = smooth(0, 40, 40, 1)[..., 0].astype("float32")
    ours = np.array(geometry.warp(image[None, ..., None], geometry.rotation([30])))[0, ..., 0]
    inside = geometry.disc(40)[..., 0]
    for angle, agrees in ((30, True), (-30, False)):
        theirs = np.asarray(Image.fromarray(image).rotate(angle, Image.BILINEAR))
        assert np.allclose(ours[inside], theirs[inside], atol=0.01) == agrees


@st.composite
def awkward_images(draw):
    """Blank, symmetric and nearly symmetric images, where a pose rule has least to go on."""
    size = draw(st.sampled_from([4, 9, 16]))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    image = random.integers(0, 60, (size, size, 2)) * draw(st.sampled_from([0, 1]))
    for symmetry in draw(st.lists(st.sampled_from([np.rot90, np.flip, np.fliplr]), max_size=2)):
        image = image + (symmetry(image) if symmetry is not np.flip else image[::-1, ::-1])
    for _ in range(draw(st.integers(0, 2))):
        image[draw(st.sampled_from([0, 1, size // 2])), draw(st.sampled_from([0, -1, 2])), 0] += 1
    return image.astype("float32")


@pytest.mark.parametrize("field", ["full", "disc"])
@pytest.mark.parametrize("mirror", [False, True])
@given(awkward_images())
def test_every_turned_copy_gets_the_same_pose(field, mirror, image):
    sides = [image, image[:, ::-1]] if mirror else [image]
    copies = np.stack([np.rot90(side, k) for side in sides for k in range(4)])
    pose = layers.CanonicalPose(field, mirror)
    posed = np.array(pose(copies))
    assert all(np.array_equal(each, posed[0]) for each in posed)
    assert np.array_equal(pose(copies[1:2])[0], posed[0])
    if field == "full":
        assert any(np.array_equal(copy, posed[0]) for copy in copies)


def test_a_mirror_image_is_another_image_unless_asked():
    image = smooth(1, 16, 16).astype("float32")
    posed = layers.CanonicalPose()(np.stack([image, image[:, ::-1]]))
    assert not np.array_equal(posed[0], posed[1])


@pytest.mark.parametrize("mirror", [False, True])
def test_disc_pose_holds_at_any_angle(mirror):
    picture = Image.fromarray(smooth(2, 64, 64))
    turned = np.float32([picture.rotate(angle, Image.BICUBIC) for angle in range(0, 360, 23)])
    if mirror:
        turned[::2] = turned[::2, :, ::-1]
    posed = np.array(layers.CanonicalPose("disc", mirror)(turned))
    # Two interpolations of a smooth image cost about a grey level.
    assert np.abs(posed - posed[0]).mean((1, 2, 3)).max() < 1.5
    assert np.abs(turned - turned[0]).mean() > 20


@pytest.mark.parametrize(("field", "count"), [("full", 1), ("full", 4), ("full", 3), ("disc", 2)])
def test_views_report_the_warp_that_made_them(field, count):
    images = np.float32([smooth(seed, 32, 32) for seed in range(3)])
    pose = layers.CanonicalPose(field, mirror=True)
    pose.build(images.shape)
    views, warps = pose.views(images, count)
    expected = pose.mask(geometry.warp(pose.mask(np.repeat(images, count, 0)), warps))
    np.testing.assert_allclose(views, expected, atol=0.01)
