"""The head that finds the evidence in a frozen trunk's maps, however large or small it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from .. import geometry
from ..base import Layer, Shape, Tensor, child_policy, register
from ..layers import Linear
from .heads import Head

POOLINGS = ("mean", "max", "centre")
_CENTRE_DEVIATION = 0.15  # As a share of the side.
_CANDIDATES, _NEIGHBOURS, _BLEND_RIDGE = 24, 32, 0.01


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

    def shares(self, cells: Tensor, sharp: bool) -> Tensor:
        """Of the heads' mean."""
        return sum(_shares(head, own, sharp) for head, own in self._parts(cells)) / len(self.heads)


@register
class Novelty(Layer):
    """How unlike a `memory` of the cells of flawless images an image's strangest cells are.

    The cells that are farthest from the memory are each compared with the best blend of their
    neighbours in it, which allows for a part that lies between two that were seen. An image's
    novelty is the mean of the three largest differences.

    Args:
        views: a classifier takes at least as many. Only an image's least novel view counts, so with
            fewer it would seem more novel than those that set the threshold.

    Shapes: [batch, height, width, channels] to each cell's share of it, [batch, height, width].
    """

    def __init__(self, size: int, views: int = 1, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.size, self.views = size, views

    def build(self, input_shape: Shape) -> None:
        self.memory = self.add_fixed("memory", self.size, input_shape[-1])

    def call(self, cells: Tensor) -> Tensor:
        return self.against(cells, self.memory)

    @staticmethod
    def against(cells: Tensor, memory: Tensor) -> Tensor:
        """The same for any memory, [size, channels]."""
        _, height, width, channels = cells.shape
        positions, flat = height * width, ops.reshape(cells, (-1, channels))
        count = min(_CANDIDATES, positions)
        nearness = ops.matmul(flat, 2 * ops.transpose(memory))
        nearness = ops.add(nearness, -ops.sum(ops.square(memory), 1))
        squares = ops.sum(ops.square(flat), 1) - ops.max(nearness, 1)
        places = ops.top_k(ops.reshape(squares, (-1, positions)), count)[1]
        firsts = ops.arange(ops.shape(places)[0], dtype="int32")[:, None] * positions
        rows = ops.reshape(ops.cast(places, "int32") + firsts, (-1,))
        nearest = ops.top_k(ops.take(nearness, rows, 0), min(_NEIGHBOURS + 1, memory.shape[0]))[1]
        steps = ops.take(memory, nearest, 0) - ops.take(flat, rows, 0)[:, None]
        gaps = ops.reshape(_gap_to_blend(steps), (-1, count))

        novelty = ops.mean(ops.top_k(gaps, min(3, count))[0], 1, True)
        level = ops.min(gaps, 1, True)
        heat = ops.square(gaps - level) + 1e-6
        heat *= (novelty - level) / ops.sum(heat, 1, True)
        shares = ops.sum(ops.cast(ops.one_hot(places, positions), "float32") * heat[..., None], 1)
        return ops.reshape(shares + level / positions, (-1, height, width))


def _gap_to_blend(steps: Tensor) -> Tensor:
    """From the steps to a cell's neighbours, [cells, neighbours, channels], to [cells]."""
    count, squares = steps.shape[1], ops.sum(ops.square(steps), -1) + 1e-4
    # The farthest neighbour gets next to no say, so that it may change by rounding.
    near = 1.001 * ops.max(squares, 1, True) - squares
    say = near / ops.max(near, 1, True)
    ridge = _BLEND_RIDGE * ops.mean(squares, 1, True)
    scales = ops.sqrt(say / (say * squares + ridge))[..., None]
    products = ops.matmul(steps * scales, ops.swapaxes(steps * scales, 1, 2))
    # The system has a unit diagonal. ONNX and LiteRT have no solver, so its inverse is summed as a
    # geometric series, whose length doubles with each squaring.
    eye = ops.convert_to_tensor(np.eye(count, dtype="float32"))
    power, blend = eye - (products * (1 - eye) + eye) / (count + 1), scales
    for _ in range(15):
        blend, power = blend + ops.matmul(power, blend), ops.matmul(power, power)
    blend *= scales
    gap = ops.sum(steps * blend, 1) / ops.sum(blend, 1)
    return ops.sqrt(ops.sum(ops.square(gap), -1) + 1e-4)


@register
class EvidenceHead(Layer):
    """A trunk's coarse map and its fine one, to [batch, 2, classes] as a `Head` gives them.

    The class logits are a sum of up to four kinds of evidence:

    - linear classifiers of the coarse map's mean, maximum and centre, for what fills the picture;
    - key `instances` on the whitened fine map, for what lies in a few cells;
    - the `novelty` of those cells, if some class is flawless, for flaws of any kind;
    - a `tuned` head on a third map, from later blocks that were trained with it.

    The linear classifiers, and the `gains` of the others for each class, are set from
    cross-validation.

    Args:
        channels: of the whitened fine map.
        zoomed: whether the third map shows only the middle half of each side.
        seeks_flaws: whether one class is flawless, which decides how `shares` are dealt out.
    """

    def __init__(
        self,
        instances: KeyInstances,
        channels: int,
        novelty: Novelty | None = None,
        tuned: Head | None = None,
        zoomed: bool = False,
        seeks_flaws: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.instances = instances
        self.channels = channels
        self.novelty = novelty
        self.tuned, self.zoomed, self.seeks_flaws = tuned, zoomed, seeks_flaws
        self.num_classes = instances.heads[0].num_classes

    def build(self, input_shape: Sequence[Shape]) -> None:
        (_, height, width, wide), fine = input_shape[:2]
        self.means = self.add_fixed("means", len(POOLINGS), wide)
        self.kernels = self.add_fixed("kernels", len(POOLINGS), wide, self.num_classes)
        self.bias = self.add_fixed("bias", self.num_classes)
        # What the kernels make of each place of any image. Padding makes the border differ.
        self.resting = self.add_fixed("resting", height, width, self.num_classes)
        self.gains = self.add_fixed("gains", 3, self.num_classes)
        self.cell_mean = self.add_fixed("cell_mean", fine[-1])
        self.whitening = self.add_fixed("whitening", fine[-1], self.channels)
        for part in (self.instances, self.novelty):
            if part is not None and not part.built:
                part.build((*fine[:-1], self.channels))
        if self.tuned is not None and not self.tuned.built:
            self.tuned.build(input_shape[2])
        x, y = geometry.offsets(height, width)
        bell = np.exp(-0.5 * ((x / width) ** 2 + (y / height) ** 2) / _CENTRE_DEVIATION**2)
        self.centre = (bell / bell.sum()).reshape(height, width, 1)

    def pooled(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """[batch, channels] for each of `POOLINGS`."""
        coarse = ops.cast(maps[0], "float32")
        return [
            self.embed(maps),
            ops.max(coarse, (1, 2)),
            ops.sum(ops.multiply(coarse, self.centre), (1, 2)),
        ]

    def embed(self, maps: Sequence[Tensor]) -> Tensor:
        return ops.mean(ops.cast(maps[0], "float32"), (1, 2))

    def cells(self, fine: Tensor) -> Tensor:
        """The fine map, whitened."""
        centred = ops.cast(fine, "float32") - self.cell_mean
        cells = ops.matmul(ops.reshape(centred, (-1, centred.shape[-1])), self.whitening)
        return ops.reshape(cells, (-1, *centred.shape[1:3], self.channels))

    def _linear(self, maps: Sequence[Tensor]) -> Tensor:
        parts = enumerate(self.pooled(maps))
        return sum((ops.matmul(x - self.means[i], self.kernels[i]) for i, x in parts), self.bias)

    def call(self, maps: Sequence[Tensor], views: int = 1) -> Tensor:
        """An image's `views` lie next to each other, and the mean of their logits is its own."""
        cells = self.cells(maps[1])
        found = ops.mean(self.instances(cells), 1)
        logits = self._linear(maps) + self.gains[0] * found[:, 0]
        if self.novelty is not None:
            logits += self.gains[1] * ops.sum(_least_of_views(self.novelty(cells), views), (1, 2))
        if self.tuned is not None:
            logits += self.gains[2] * self.tuned(maps[2])[:, 0]
        return ops.stack([logits, found[:, 1]], 1)

    def shares(self, maps: Sequence[Tensor], views: int = 1) -> Tensor:
        """As `Head.shares`, on the fine map.

        Where flaws are sought, the heat follows attention, and the logits of maps that are too
        coarse to point at a flaw are spread evenly. Elsewhere it follows each place's own class
        confidence: attention rests on one cell even where all say the same.
        """
        cells, sharp = self.cells(maps[1]), self.seeks_flaws
        fine = self.gains[0] * self.instances.shares(cells, sharp)
        parts = [self._linear(maps)[:, None, None]]
        if not sharp:
            coarse = ops.cast(maps[0], "float32")
            own = ops.matmul(ops.reshape(coarse, (-1, coarse.shape[-1])), ops.sum(self.kernels, 0))
            parts = [_adding_up(ops.reshape(own, (-1, *self.resting.shape)) - self.resting, *parts)]
        if self.novelty is not None:
            fine += self.gains[1] * _least_of_views(self.novelty(cells), views)
        if self.tuned is not None:
            tuned = self.gains[2] * _shares(self.tuned, maps[2], sharp)
            if self.zoomed:
                margins = [side // 4 for side in cells.shape[1:3]]
                middle = tuple(side - side // 4 * 2 for side in cells.shape[1:3])
                tuned = ops.pad(_spread(tuned, middle), [(n, n) for n in (0, *margins, 0)])
            parts.append(tuned if self.novelty is None else ops.sum(tuned, (1, 2), True))
        return sum((_spread(part, cells.shape[1:3]) for part in parts), fine)


def _shares(head: Head, features: Tensor, sharp: bool) -> Tensor:
    if sharp:
        return ops.cast(head.shares(features), "float32")
    own = head.confidence(head.standardise(features))[:, 0]
    return _adding_up(ops.cast(own, "float32"), head(features)[:, :1, None])


def _adding_up(confidences: Tensor, logits: Tensor) -> Tensor:
    """Shares of `logits`, [batch, 1, 1, classes], that differ as the places' confidences do."""
    _, height, width, _ = confidences.shape
    return (confidences - ops.mean(confidences, (1, 2), keepdims=True) + logits) / (height * width)


def _least_of_views(shares: Tensor, views: int) -> Tensor:
    """Leaves each image only its least novel view's shares, as [batch, height, width, 1]."""
    scores = ops.reshape(ops.sum(shares, (1, 2)), (-1, views))
    least = ops.cast(scores <= ops.min(scores, 1, True), "float32")
    return shares[..., None] * ops.reshape(least / ops.mean(least, 1, True), (-1, 1, 1, 1))


def _spread(shares: Tensor, grid: Shape) -> Tensor:
    """Parts each position's share among the cells of a grid that is at least as fine."""
    for axis, side in enumerate(grid, 1):
        sources = np.arange(side) * shares.shape[axis] // side
        each = np.bincount(sources)[sources].reshape(-1, *[1] * (3 - axis))
        shares = ops.take(shares, sources, axis) / each.astype("float32")
    return shares
