"""One contract for every layer, and the pose's own promises."""

import doctest

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made import smooth
from PIL import Image

from keras_recnn import PoolHead, RECNNHead, geometry, layers
from keras_recnn.models import heads

MAP, COPIES = (6, 6, 4), (3, 4, 6, 2)
CASES = [
    (lambda: layers.MultiAngleCCM(3, 60), MAP),
    (layers.KeyInstanceSelection, COPIES),
    (layers.KeyInstanceAggregation, [COPIES, (3, 4, 6, 1), (4, 6, 1)]),
    (layers.SemanticFusion, COPIES),
    (lambda: layers.CanonicalPose("disc", mirror=True), (8, 8, 3)),
    (lambda: layers.BandScaling([0] * 4, [1, 2, 3, 4], [1] * 4), MAP),
    (
        lambda: layers.BandTriples(
            keras.Sequential([keras.Input((6, 6, 3)), keras.layers.Conv2D(2, 3)])
        ),
        MAP,
    ),
    (lambda: layers.ConvNorm(5, 3, 2, "relu"), MAP),
    (lambda: layers.ConvNorm(None, 3, 1, "swish", "fixed"), MAP),
    (lambda: layers.SqueezeExcite(2), MAP),
    (lambda: layers.GridPooling(3), [MAP, (7, 7, 2), (3, 3, 1)]),
    (layers.Standardise, MAP),
    (lambda: layers.Spotter(3, 5), MAP),
    (lambda: layers.Decision(["a", "b"], "b", 0.3), (2,)),
    (lambda: layers.Familiarity(2, 3), (5,)),
    (lambda: RECNNHead(3, 30), MAP),
    (lambda: PoolHead(3), MAP),
]


@pytest.mark.parametrize(
    ("make", "shapes"), CASES, ids=[type(make()).__name__ for make, _ in CASES]
)
def test_contract(make, shapes, tmp_path):
    random, several = np.random.default_rng(0), isinstance(shapes, list)
    inputs = [keras.Input(shape) for shape in shapes] if several else keras.Input(shapes)
    model = keras.Model(inputs, make()(inputs))
    model.set_weights([random.uniform(0.1, 1, w.shape) for w in model.weights])
    x = keras.tree.map_structure(
        lambda i: random.uniform(0, 9, (3, *i.shape[1:])).astype("f"), inputs
    )
    model.save(tmp_path / "layer.keras")
    reloaded = keras.saving.load_model(tmp_path / "layer.keras")
    alone = model(keras.tree.map_structure(lambda batch: batch[1:2], x))
    for symbolic, whole, again, one in zip(
        *map(keras.tree.flatten, (model.outputs, model(x), reloaded(x), alone)), strict=True
    ):
        assert tuple(whole.shape[1:]) == symbolic.shape[1:]
        np.testing.assert_array_equal(again, whole)
        np.testing.assert_allclose(np.float32(one), np.float32(whole[1:2]), rtol=1e-4, atol=1e-5)


def test_docstring_examples_run():
    for module in (heads, layers.multi_angle_ccm):
        result = doctest.testmod(module)
        assert result.attempted and not result.failed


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
    size, random = (
        draw(st.sampled_from([4, 9, 16])),
        np.random.default_rng(draw(st.integers(0, 999))),
    )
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


def test_scaling_fills_what_is_missing():
    scaling = layers.BandScaling([100, 0], [200, 1], [150, 1])
    scaled = scaling(np.float32([[np.nan, 0], [200, -np.inf], [1e30, 0.5]]))
    np.testing.assert_allclose(scaled, [[127.5, 0], [255, 255], [510, 127.5]], rtol=1e-6)
