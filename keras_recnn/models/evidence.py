"""The head that finds the evidence in a frozen trunk's maps, however large or small it is."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from .. import geometry
from ..base import Layer, Shape, Tensor, child_policy, register
from ..layers import Linear
from .heads import Head

POOLINGS = ("mean", "max", "centre")
_CENTRE_DEVIATION = 0.15  # As a share of the side.


@register
class KeyInstances(Layer):
    """A small encoder of each cell, and several heads that each read their own part of its units.

    The heads train apart, each without one fold of the images. So every training image has a head
    that has not seen it, and their mean has learnt from all.

    Shapes: [batch, height, width, channels] to [batch, heads, 2, classes].
    """

    def __init__(self, heads: Sequence[Head], units: int = 48, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.units = list(heads), units
        self.encoder = Linear(units * len(heads), name="encoder", **child_policy(self))

    def build(self, input_shape: Shape) -> None:
        self.encoder.build(input_shape)
        for head in self.heads:
            if not head.built:  # It is, when it has been loaded.
                head.build((*input_shape[:-1], self.units))

    def _parts(self, cells: Tensor) -> Any:
        encoded = ops.split(ops.relu(self.encoder(cells)), len(self.heads), -1)
        return zip(self.heads, encoded, strict=True)

    def call(self, cells: Tensor) -> Tensor:
        return ops.stack([head(own) for head, own in self._parts(cells)], 1)

    def shares(self, cells: Tensor) -> Tensor:
        """As `Head.shares`, of the heads' mean."""
        return sum(head.shares(own) for head, own in self._parts(cells)) / len(self.heads)


@register
class Novelty(Layer):
    """How far each cell is from the nearest in a `memory` of the cells of flawless images.

    An image's novelty is the mean distance of its three farthest cells.

    Shapes: [batch, height, width, channels] to each cell's share of it, [batch, height, width].
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.size = size

    def build(self, input_shape: Shape) -> None:
        self.memory = self.add_weight(
            (self.size, input_shape[-1]), "zeros", trainable=False, name="memory"
        )

    def call(self, cells: Tensor) -> Tensor:
        return self.against(cells, self.memory)

    @staticmethod
    def against(cells: Tensor, memory: Tensor) -> Tensor:
        """The same for any memory, [size, channels]."""
        _, height, width, channels = cells.shape
        flat = ops.reshape(cells, (-1, channels))
        nearness = ops.matmul(flat, 2 * ops.transpose(memory))
        nearness = ops.max(ops.add(nearness, -ops.sum(ops.square(memory), 1)), 1)
        squares = ops.maximum(ops.sum(ops.square(flat), 1) - nearness, 1e-3)
        distances = ops.reshape(ops.sqrt(squares), (-1, height * width))
        count = min(3, height * width)
        last = ops.top_k(distances, count)[0][:, -1:]
        # The cells that tie for the last place, as those of a blank ground do, share what is left.
        above, tied = (ops.cast(each, "float32") for each in (distances > last, distances == last))
        left = (count - ops.sum(above, 1, True)) / ops.sum(tied, 1, True)
        level = ops.mean(distances, 1, True)
        excess = (above + tied * left) / count * (distances - level)
        return ops.reshape(excess + level / (height * width), (-1, height, width))


@register
class EvidenceHead(Layer):
    """A trunk's coarse map and its fine one, to [batch, 2, classes] as a `Head` gives them.

    The class logits are a sum of three kinds of evidence:

    - linear classifiers of the coarse map's mean, maximum and centre, for what fills the picture;
    - key `instances` on the whitened fine map, for what lies in a few cells;
    - the `novelty` of those cells, if some class is flawless, for flaws of any kind.

    Only the key instances train by gradient. The rest, and the `gains` of the last two for each
    class, are set from cross-validation.

    Args:
        channels: of the whitened fine map.
    """

    def __init__(
        self, instances: KeyInstances, channels: int, novelty: Novelty | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.instances, self.channels, self.novelty = instances, channels, novelty
        self.num_classes = instances.heads[0].num_classes

    def build(self, input_shape: Sequence[Shape]) -> None:
        def fixed(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(shape, "zeros", trainable=False, name=name)

        (_, height, width, wide), fine = input_shape
        self.means = fixed("means", len(POOLINGS), wide)
        self.kernels = fixed("kernels", len(POOLINGS), wide, self.num_classes)
        self.bias, self.gains = fixed("bias", self.num_classes), fixed("gains", 2, self.num_classes)
        self.cell_mean = fixed("cell_mean", fine[-1])
        self.whitening = fixed("whitening", fine[-1], self.channels)
        for part in (self.instances, self.novelty):
            if part is not None and not part.built:
                part.build((*fine[:-1], self.channels))
        x, y = geometry.offsets(height, width)
        bell = np.exp(-0.5 * ((x / width) ** 2 + (y / height) ** 2) / _CENTRE_DEVIATION**2)
        self.centre = (bell / bell.sum()).reshape(height, width, 1)

    def pooled(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """[batch, channels] for each of `POOLINGS`."""
        coarse = ops.cast(maps[0], "float32")
        return [self.embed(maps), ops.max(coarse, (1, 2)), ops.sum(coarse * self.centre, (1, 2))]

    def embed(self, maps: Sequence[Tensor]) -> Tensor:
        return ops.mean(ops.cast(maps[0], "float32"), (1, 2))

    def cells(self, maps: Sequence[Tensor]) -> Tensor:
        """The whitened fine map."""
        centred = ops.cast(maps[1], "float32") - self.cell_mean
        cells = ops.matmul(ops.reshape(centred, (-1, centred.shape[-1])), self.whitening)
        return ops.reshape(cells, (-1, *centred.shape[1:3], self.channels))

    def _linear(self, maps: Sequence[Tensor]) -> Tensor:
        parts = enumerate(self.pooled(maps))
        return sum((ops.matmul(x - self.means[i], self.kernels[i]) for i, x in parts), self.bias)

    def call(self, maps: Sequence[Tensor]) -> Tensor:
        cells = self.cells(maps)
        found = ops.mean(self.instances(cells), 1)
        logits = self._linear(maps) + self.gains[0] * found[:, 0]
        if self.novelty is not None:
            logits += self.gains[1] * ops.sum(self.novelty(cells), (1, 2))[:, None]
        return ops.stack([logits, found[:, 1]], 1)

    def shares(self, maps: Sequence[Tensor]) -> Tensor:
        """As `Head.shares`, on the fine map.

        Where flaws are sought, the linear classifiers' logit is spread evenly. They can tell that
        there is a flaw, but their map is too coarse to point at it.
        """
        cells = self.cells(maps)
        shares = self.gains[0] * ops.cast(self.instances.shares(cells), "float32")
        if self.novelty is None:
            return shares + self._linear_shares(ops.cast(maps[0], "float32"))
        level = self._linear(maps)[:, None, None] / (cells.shape[1] * cells.shape[2])
        return shares + level + self.gains[1] * self.novelty(cells)[..., None]

    def _linear_shares(self, coarse: Tensor) -> Tensor:
        """Four cells of the fine map part a coarse cell's share."""
        _, height, width, wide = coarse.shape
        peaks = ops.cast(coarse >= ops.max(coarse, (1, 2), keepdims=True), "float32")
        weights = (1 / (height * width), peaks / ops.sum(peaks, (1, 2), keepdims=True), self.centre)
        shares = self.bias / (height * width)
        for index, weight in enumerate(weights):
            flat = ops.reshape((coarse - self.means[index]) * weight, (-1, wide))
            shares += ops.matmul(flat, self.kernels[index])
        shares = ops.reshape(shares / 4, (-1, height, width, self.num_classes))
        for axis, side in ((1, height), (2, width)):
            shares = ops.take(shares, np.arange(2 * side) // 2, axis)
        return shares
