"""One contract for every registered layer."""

import doctest

import keras
import numpy as np
import pytest
from keras import ops

from keras_recnn import layers, models, upright
from keras_recnn.backbones.applications import ApplicationPreprocessing
from keras_recnn.models import plain
from keras_recnn.upright.estimator import UprightHead

MAP, COPIES, PHOTO, TOKENS, EDGES = (6, 6, 4), (3, 4, 6, 2), (42, 42, 3), (10, 6), (180, 20)


def trunk(size=6):
    return keras.Sequential([keras.Input((size, size, 3)), keras.layers.Conv2D(2, 3, name="conv")])


def detector():
    """Its features are small, since far out on a sigmoid a logit's last bit is several percent."""
    small = keras.Sequential([trunk(), keras.layers.Rescaling(0.1)])
    return upright.RotationDetector(small, layers.TemplateLayer())


def estimator():
    tokens = keras.Sequential([keras.Input(PHOTO), layers.PatchTokens(6, 14, disc=True)])
    return upright.UprightEstimator(tokens, UprightHead(3, name="head"))


def classifier():
    parts = layers.Decision(["a", "b"]), layers.Familiarity(2, 2), layers.Spotter(2, 3)
    return models.Classifier(None, layers.CanonicalPose(), trunk(), models.RECNNHead(2), *parts)


def instances():
    return models.KeyInstances([models.RECNNHead(2, 180, sharp=True) for _ in range(2)], 5)


CASES = [
    (layers.MultiAngleCCM, (3, 60), MAP),
    (layers.KeyInstanceSelection, (), COPIES),
    (layers.KeyInstanceAggregation, (), [COPIES, (3, 4, 6, 1), (4, 6, 1)]),
    (layers.KeyInstanceSelection, (1e-3, True), COPIES),
    (layers.KeyInstanceAggregation, (True,), [COPIES, COPIES, COPIES[1:]]),
    (layers.SemanticFusion, (), COPIES),
    (layers.CanonicalPose, ("disc", True), (8, 8, 3)),
    (layers.BandScaling, ([0] * 4, [10, 20, 30, 40], [1] * 4), MAP),
    (layers.BandTriples, (trunk,), MAP),
    (layers.Standardise, (), MAP),
    (layers.ConvNorm, (5, 3, 2, "relu"), MAP),
    (layers.ConvNorm, (None, 3, 1, "swish", "fixed"), MAP),
    (layers.SqueezeExcite, (2,), MAP),
    (layers.SqueezeExcite, (2, True), MAP),
    (layers.PatchConv, (4, 3, 2, 2, 2), MAP),
    (layers.GroupConv, (2, 3, 4), MAP),
    (layers.GroupConv, (2, 5, 8, 1, True, True), MAP),
    (layers.Linear, (3, True, True, True), TOKENS),
    (layers.PatchTokens, (4, 7, True), PHOTO),
    (layers.SelfAttention, (4, 2, 4, True), MAP),
    (layers.GridPooling, (3,), [MAP, (7, 7, 2), (3, 3, 1)]),
    (layers.TurnPooling, (trunk, 3), (6, 6, 3)),
    (layers.Spotter, (3, 5), MAP),
    (layers.Decision, (["a", "b"], "b", 0.3), (2,)),
    (layers.MultiLabelDecision, (["a", "b"],), (2,)),
    (layers.Familiarity, (3, 3, True), (5,)),
    (layers.EdgeDirections, (), PHOTO),
    (layers.EdgeVotes, (), EDGES),
    (layers.HistogramOfGradients, (), PHOTO),
    (layers.TemplateLayer, (), MAP),
    (layers.ContentVotes, (3,), TOKENS),
    (ApplicationPreprocessing, ("ResNet50",), PHOTO),
    (models.RECNNHead, (3, 30), MAP),
    (models.PoolHead, (3,), MAP),
    (models.AblatedHead, (3, "tl+kis+kia"), MAP),
    (models.KeyInstances, instances, MAP),
    (models.Novelty, (5,), MAP),
    (models.EvidenceHead, (instances, 4, lambda: models.Novelty(5)), [(3, 3, 7), MAP]),
    (
        models.EvidenceHead,
        (instances, 4, None, lambda: models.PoolHead(2), True),
        [MAP, MAP, (4, 4, 3)],
    ),
    (layers.CanonicalPose, ("full", True), (6, 10, 3)),
    (models.Classifier, classifier, (6, 6, 3)),
    (models.RECNNModel, lambda: models.add_recnn_head(trunk(), 2, dropout=0), (6, 6, 3)),
    (UprightHead, (3,), [TOKENS, EDGES]),
    (upright.UprightEstimator, estimator, PHOTO),
    (upright.RotationDetector, detector, (6, 6, 3)),
    (upright.Straighten, (estimator, 0.0), (20, 30, 3)),
    (upright.UprightPose, (estimator,), (8, 8, 3)),
]
each_case = pytest.mark.parametrize("case", CASES, ids=[case[0].__name__ for case in CASES])


def built(case, policy="float32"):
    """A model of the one layer, with seeded weights that are not zero, and an input for it."""
    (kind, arguments, shapes), random = case, np.random.default_rng(0)
    keras.config.set_dtype_policy(policy)
    try:
        layer = (
            arguments()
            if callable(arguments)
            else kind(*(a() if callable(a) else a for a in arguments))
        )
        inputs = list(map(keras.Input, shapes)) if isinstance(shapes, list) else keras.Input(shapes)
        model = keras.Model(inputs, layer(inputs))
    finally:
        keras.config.set_dtype_policy("float32")
    for weight in model.weights:
        is_kernel, inputs_each = "kernel" in weight.name, np.prod(weight.shape[:-1])
        drawn = (
            random.normal(0, 1, weight.shape)
            if is_kernel
            else random.uniform(0.1, 0.5, weight.shape)
        )
        weight.assign(drawn / np.sqrt(inputs_each if is_kernel else 1))
    draw = lambda each: random.integers(0, 9, (3, *each.shape[1:])).astype("f")  # noqa: E731
    return model, keras.tree.map_structure(draw, inputs)


def test_the_cases_cover_every_registered_layer():
    known = keras.saving.get_custom_objects().items()
    ours = {
        each
        for name, each in known
        if name.startswith("keras_recnn>") and issubclass(each, keras.Layer)
    }
    assert {case[0] for case in CASES} == ours


@each_case
def test_shapes_saving_and_independence_of_the_batch(case, tmp_path):
    model, x = built(case)
    model.save(tmp_path / "layer.keras")
    reloaded = keras.saving.load_model(tmp_path / "layer.keras")
    alone = model(keras.tree.map_structure(lambda batch: batch[1:2], x))
    for symbolic, whole, again, one in zip(
        *map(keras.tree.flatten, (model.outputs, model(x), reloaded(x), alone)), strict=True
    ):
        assert tuple(whole.shape[1:]) == symbolic.shape[1:]
        whole, again, one = map(ops.convert_to_numpy, (whole, again, one))
        np.testing.assert_array_equal(again, whole)
        rounding = 1e-5 * np.abs(np.float32(whole)).max()
        np.testing.assert_allclose(np.float32(one), np.float32(whole[1:2]), 1e-4, rounding)


def gradients(loss, model, x):
    """Of the inputs and then of the trainable weights, by the backend's own means."""
    weights = model.trainable_variables
    inputs = list(map(ops.convert_to_tensor, keras.tree.flatten(x)))

    def of(inputs):
        return loss(model(keras.tree.pack_sequence_as(x, inputs), training=True))

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(inputs)
            value = of(inputs)
        return map(tf.convert_to_tensor, tape.gradient(value, [*inputs, *weights]))
    if keras.backend.backend() == "torch":
        import torch

        inputs = [each.requires_grad_() for each in inputs]
        return torch.autograd.grad(of(inputs), [*inputs, *(weight.value for weight in weights)])
    import jax

    def stateless(inputs, values):
        with keras.StatelessScope(list(zip(weights, values, strict=True))):
            return of(inputs)

    return keras.tree.flatten(jax.grad(stateless, (0, 1))(inputs, [w.value for w in weights]))


@each_case
def test_gradients_reach_the_input_and_every_weight(case):
    def loss(outputs):
        floats = [y for y in keras.tree.flatten(outputs) if "float" in str(y.dtype)]
        return sum(ops.sum(y * keras.random.normal(y.shape, seed=1)) for y in floats)

    model, x = built(case)
    sources = [*keras.tree.flatten(x), *model.trainable_weights]
    for source, gradient in zip(sources, gradients(loss, model, x), strict=True):
        values = ops.convert_to_numpy(gradient)
        assert np.isfinite(values).all() and values.any(), getattr(source, "path", "the input")


@each_case
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_is_close_to_float32(case, policy):
    (model, x), (mixed, _) = built(case), built(case, policy)
    assert {weight.dtype for weight in mixed.weights} <= {"float32"}
    for exact, rounded in zip(*map(keras.tree.flatten, (model(x), mixed(x))), strict=True):
        exact, rounded = (
            ops.convert_to_numpy(ops.cast(each, "float32")) for each in (exact, rounded)
        )
        # bfloat16 keeps eight bits, so a few layers in a row cost about a hundredth.
        assert np.linalg.norm(rounded - exact) <= 0.03 * np.linalg.norm(exact)


def test_docstring_examples_run():
    for module in (plain, layers.recnn):
        result = doctest.testmod(module)
        assert result.attempted and not result.failed


def test_scaling_fills_what_is_missing():
    scaling = layers.BandScaling([100, 0], [200, 1], [150, 1])
    scaled = scaling(np.float32([[np.nan, 0], [200, -np.inf], [1e30, 0.5]]))
    np.testing.assert_allclose(
        ops.convert_to_numpy(scaled), [[127.5, 0], [255, 255], [510, 127.5]], rtol=1e-6
    )
