"""The four layers and the loss against the paper's Eq. 5 to 17."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.special import softmax

import keras_recnn as recnn
from keras_recnn.models.ablation import MODULES, AblatedHead


def turn(plane, degrees):
    """Counter-clockwise, bilinear, at the same size, with zeros outside."""
    return ndimage.rotate(plane, degrees, reshape=False, order=1, mode="grid-constant")


def paper(x, w1, b1, w2, w3, step):
    """One image's two logit vectors, read straight from the equations."""
    x1 = x @ w1 + b1
    copies = [turn(x1, angle) for angle in range(0, 361, step)]
    total = sum(copies)
    weighted_total = softmax(total @ w3)[..., None] * total
    x2 = [softmax(copy @ w2)[..., None] * copy + weighted_total for copy in copies]
    return x2[0].sum((0, 1)), sum(np.abs(other - x2[0]) for other in x2[1:]).sum((0, 1))


def paper_loss(label, logits):
    p, y = softmax(logits), np.eye(len(logits))[label]
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


def random_head(shape, step=45, seed=0, classes=3):
    head, random = recnn.RECNNHead(classes, step), np.random.default_rng(seed)
    head.build(shape)
    for weight in head.confidence.weights + head.selection.weights:
        weight.assign(random.normal(0, 0.3, weight.shape))
    return head, random.normal(size=shape).astype("float32")


@given(
    st.integers(1, 7), st.integers(1, 7), st.sampled_from([15, 30, 45, 60, 75]), st.integers(0, 99)
)
def test_head_and_loss_follow_the_equations(height, width, step, seed):
    head, x = random_head((2, height, width, 4), step, seed)
    weights = (
        head.confidence.kernel,
        head.confidence.bias,
        head.selection.copy_kernel,
        head.selection.sum_kernel,
    )
    expected = np.array(
        [paper(each.astype("float64"), *(w.numpy() for w in weights), step) for each in x]
    )
    np.testing.assert_allclose(head(x), expected, rtol=1e-3, atol=2e-4)
    np.testing.assert_allclose(np.sum(head.shares(x), (1, 2)), expected[:, 0], rtol=1e-3, atol=2e-4)

    logits, labels = expected / np.abs(expected).max() * 8, np.array([2, 0])
    losses = [
        paper_loss(y, c) + 0.3 * paper_loss(y, r) for y, (c, r) in zip(labels, logits, strict=True)
    ]
    assert float(recnn.SemanticFusionLoss(0.3)(labels, logits)) == pytest.approx(
        np.mean(losses), 1e-4
    )


def test_case_worked_by_hand():
    # The map [[1, 2], [3, 4]] for one class and zeros for the other, in steps of 180°. The copies
    # are X, its reverse and X again, and sum to [[6, 7], [8, 9]]. Each position weighs 1/4.
    # The class logit is 10/4 + 30/4; the rotation logit is (3 + 1 + 1 + 3)/4.
    ccm, selection = recnn.MultiAngleCCM(2, 180), recnn.KeyInstanceSelection(stddev=0.0)
    ccm.build((1, 2, 2, 1))
    ccm.set_weights([np.array([[1.0, 0.0]]), np.zeros(2)])
    copies = ccm(np.arange(1.0, 5).reshape(1, 2, 2, 1))
    logits = recnn.SemanticFusion()(recnn.KeyInstanceAggregation()([copies, *selection(copies)]))
    np.testing.assert_allclose(logits, [[[10, 0]], [[2, 0]]], atol=1e-6)
    # With two classes both binary terms are equal, and the loss is log(1 + exp(logit)).
    loss = recnn.SemanticFusionLoss(0.5)(np.array([1]), np.stack(logits, 1))
    assert float(loss) == pytest.approx(np.log1p(np.exp(10)) + 0.5 * np.log1p(np.exp(2)))


def test_copies_turn_counter_clockwise():
    head, x = random_head((1, 5, 5, 4))
    copies = head.confidence(x).numpy()[0]
    np.testing.assert_allclose(copies[2], np.rot90(copies[0]), atol=1e-6)
    assert not np.allclose(copies[6], np.rot90(copies[0]), atol=1e-2)


def test_class_logits_ignore_a_quarter_turn_of_the_map():
    head, x = random_head((2, 6, 6, 4))
    logits = head(x)[:, 0]
    np.testing.assert_allclose(head(np.rot90(x, 1, (1, 2)))[:, 0], logits, atol=1e-4)
    assert not np.allclose(head(np.roll(x, 2, 1))[:, 0], logits, atol=1e-2)


@pytest.mark.parametrize("scale", [0, 50, 1e4, 1e20])
def test_loss_and_gradient_stay_finite(scale):
    logits = tf.constant(scale * np.array([[[1, -1, 0], [0, 0, 1]]]), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = recnn.SemanticFusionLoss()(np.array([1]), logits)
    gradient = tape.gradient(loss, logits).numpy()
    assert np.isfinite(loss) and np.isfinite(gradient).all()
    assert gradient[0, 0, 1] < 0 < gradient[0, 0, 0]


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_the_plain_loss_is_keras_cross_entropy(smoothing):
    logits, labels = np.random.default_rng(0).normal(size=(4, 2, 3)), np.eye(3)[[0, 2, 1, 1]]
    terms = [
        keras.losses.CategoricalCrossentropy(True, s)(labels, logits[:, n])
        for n, s in enumerate((smoothing, 0))
    ]
    loss = recnn.SemanticFusionLoss(0.3, smoothing, classwise=False)
    assert float(loss(labels.argmax(1), logits)) == pytest.approx(
        float(terms[0] + 0.3 * terms[1]), 1e-5
    )


def test_start_from_gives_the_linear_classifier():
    random = np.random.default_rng(0)
    mean = random.normal(size=4)
    deviation = random.uniform(1, 2, 4)
    kernel = random.normal(size=(4, 3))
    bias = random.normal(size=3)
    x = random.normal(size=(2, 6, 6, 4)).astype("float32")
    for head in (recnn.RECNNHead(3), recnn.PoolHead(3)):
        head.build(x.shape)
        head.start_from(mean, deviation, kernel, bias)
        expected = (np.array(head.embed(x)) - mean) / deviation @ kernel + bias
        np.testing.assert_allclose(head(x)[:, 0], expected, atol=0.02)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="`num_classes` needs a positive integer, but got 0"):
        recnn.MultiAngleCCM(0)
    with pytest.raises(ValueError, match="known height"):
        recnn.MultiAngleCCM(2)(keras.Input((None, None, 3)))


@pytest.mark.parametrize("modules", MODULES)
def test_an_ablated_heads_shares_and_start_give_its_logits(modules):
    random = np.random.default_rng(0)
    maps = random.normal(size=(2, 5, 5, 6)).astype("float32")
    (head := AblatedHead(3, modules, stddev=1e-9)).build(maps.shape)
    kernel, bias = random.normal(size=(6, 3)), random.normal(size=3)
    head.start_from(np.zeros(6), np.ones(6), kernel, bias)
    np.testing.assert_allclose(
        head(maps)[:, 0], np.asarray(head.embed(maps)) @ kernel + bias, atol=1e-4
    )
    for weight in (head.selection.copy_kernel, head.selection.sum_kernel):
        weight.assign(random.normal(size=3) * 5)
    logits = np.asarray(head(maps))
    np.testing.assert_allclose(keras.ops.sum(head.shares(maps), (1, 2)), logits[:, 0], atol=1e-4)
    assert logits[:, 1].any() == ("sf" in modules)
