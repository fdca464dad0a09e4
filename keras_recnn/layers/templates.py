"""How far a photo is turned, from what it shows and where that lies."""

import math
from typing import Any

import numpy as np
from keras import layers, ops

from .. import geometry
from ..base import Layer, Shape, Tensor, check_map, child_policy, register
from .bands import Standardise
from .transformer import Linear

_WIDTH, _RINGS, _SPOKES, _CHANNELS, _TEMPLATES = 256, 3, 24, 40, 128
_LAYOUT_HARMONICS, _HARMONICS = 8, 24


@register
class TemplateLayer(Layer):
    """One convolution as large as the whole feature map, on standardised channels.

    Shapes: [batch, height, width, channels] to one logit, [batch, 1]. Its sigmoid is the paper's
    score: 0 for upright, 1 for turned.
    """

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        self.standardise = Standardise(name="standardise", **child_policy(self))
        self.standardise.build(input_shape)
        self.kernel = self.add_weight((*input_shape[1:], 1), "zeros", name="kernel")
        self.bias = self.add_weight((1,), "zeros", name="bias")

    def call(self, features: Tensor) -> Tensor:
        # With one position to go to, the convolution is a product. The scale lets one learning rate
        # serve maps of any size.
        length = math.prod(features.shape[1:])
        flat = ops.reshape(self.standardise(features), (-1, length))
        return ops.matmul(flat, ops.reshape(self.kernel, (length, 1))) * length**-0.5 + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1)


@register
class ContentVotes(Layer):
    """How far a photo is turned, from what its patches show and where they lie.

    Two things vote. Patches are laid on rings and spokes, and a small network scores that layout at
    each of 24 angles with the same weights: a template layer that tries every angle at once. And
    the patches, pooled by attention, say which way their own content points. The logits are a sum
    of harmonics, so they are smooth round the circle.

    Shapes: the tokens of a disc on a `grid`, [batch, 1 + patches, channels], to [batch, bins].
    """

    def __init__(self, grid: int, bins: int = 180, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid, self.bins, policy = grid, bins, child_policy(self)
        self.standardise = Standardise(name="standardise", **policy)
        self.dropout = layers.Dropout(0.1, name="dropout", **policy)
        self.patches = Linear(_WIDTH, name="patches", **policy)
        self.whole = Linear(_WIDTH, gelu=True, name="whole", **policy)
        self.narrow = Linear(_CHANNELS + 1, name="narrow", **policy)
        self.templates = Linear(_TEMPLATES, gelu=True, name="templates", **policy)
        self.pointing = Linear(5 * _CHANNELS + 2 * _HARMONICS, name="pointing", **policy)
        self.joined = Linear(_TEMPLATES, gelu=True, name="joined", **policy)
        self.score = Linear(1, use_bias=False, name="score", **policy)

    def build(self, input_shape: Shape) -> None:
        _, tokens, channels = input_shape
        self.standardise.build((None, tokens * channels))
        self.positions = self.add_weight((tokens, _WIDTH), "zeros", name="positions")
        for layer, inputs in (
            (self.patches, channels),
            (self.whole, channels),
            (self.narrow, _WIDTH),
            (self.templates, 8 * _RINGS * _CHANNELS),
            (self.pointing, _WIDTH),
            (self.joined, _TEMPLATES + _CHANNELS),
            (self.score, _TEMPLATES),
        ):
            layer.build((None, inputs))

        x, y = (
            each[geometry.cells_in_disc(self.grid)]
            for each in geometry.offsets(self.grid, self.grid)
        )
        spokes = np.deg2rad(geometry.circle(_SPOKES))
        rings = (np.arange(_RINGS) + 0.6) / _RINGS * 0.475 * self.grid
        places = (np.exp(1j * spokes)[:, None] * rings).reshape(-1, 1)
        nearness = np.exp(-0.5 * (np.abs(places - (x - 1j * y)) * 13 / self.grid) ** 2)
        self.polar = np.pad(nearness / nearness.sum(1, keepdims=True), ((0, 0), (1, 0))).astype(
            "float32"
        )
        # Each angle's template sees every third spoke, starting from its own.
        self.seen = (np.arange(_SPOKES)[:, None] + np.arange(0, _SPOKES, 3)) % _SPOKES
        self.slow = np.concatenate([np.ones((1, _SPOKES), "float32"), _waves(2, _SPOKES)]).T
        slow_fine = _waves(_LAYOUT_HARMONICS, self.bins)
        self.interpolation = _waves(_LAYOUT_HARMONICS, _SPOKES).T @ slow_fine * (16 / _SPOKES)
        orders = np.tile(np.arange(1, _HARMONICS + 1, dtype="float32"), 2)[:, None]
        self.harmonics = _waves(_HARMONICS, self.bins) / np.sqrt(orders)

    def call(self, tokens: Tensor, training: bool = False) -> Tensor:
        def constant(array: np.ndarray) -> Tensor:
            return ops.cast(array, self.compute_dtype)

        _, count, channels = tokens.shape
        flat = self.standardise(ops.reshape(tokens, (-1, count * channels)))
        tokens = ops.reshape(flat, (-1, count, channels))
        patches = ops.relu(self.patches(tokens) + self.positions)
        narrow = self.narrow(patches)
        attention = ops.softmax(narrow[:, None, :, -1])
        summary = 3 * ops.matmul(attention, patches)[:, 0] + 0.5 * self.whole(tokens[:, 0])
        slow, direct = ops.split(self.pointing(summary), [5 * _CHANNELS], -1)

        polar = ops.matmul(constant(self.polar), narrow[..., :-1])
        polar = self.dropout(
            ops.reshape(polar, (-1, _SPOKES, _RINGS * _CHANNELS)), training=training
        )
        layouts = ops.reshape(
            ops.take(polar, self.seen, axis=1), (-1, _SPOKES, 8 * polar.shape[-1])
        )
        pointing = ops.matmul(constant(self.slow), ops.reshape(slow, (-1, 5, _CHANNELS)))
        scores = self.score(self.joined(ops.concatenate([self.templates(layouts), pointing], -1)))
        logits = ops.matmul(scores[..., 0], constant(self.interpolation))
        return logits + ops.matmul(direct, constant(self.harmonics))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.bins)


def _waves(orders: int, bins: int) -> np.ndarray:
    """[2 · orders, bins]: cosines and then sines round the circle, from the first order."""
    phases = np.arange(1, orders + 1)[:, None] * np.deg2rad(geometry.circle(bins))
    return np.concatenate([np.cos(phases), np.sin(phases)]).astype("float32")
