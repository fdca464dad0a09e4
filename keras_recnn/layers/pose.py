"""The canonical pose, which gives every quarter turn of an image the same pixels."""

from typing import Any

import numpy as np
from keras import ops

from .. import geometry
from ..base import Layer, Shape, Tensor, check_choice, check_map, check_positive, register
from .bands import gain_to_bytes

NEUTRAL_GREY = 118.0  # About ImageNet's mean, which a pretrained trunk reads as nothing.


def disc_only(images: Tensor) -> Tensor:
    """Blanks all but the inscribed disc of square images."""
    return ops.where(geometry.disc(images.shape[1]), ops.cast(images, "float32"), NEUTRAL_GREY)


@register
class CanonicalPose(Layer):
    """Turns each image to a pose that depends on its content alone.

    The pose points the brightness centroid, weighted to fade towards the rim, to the right.

    For quarter turns, and for mirrors with `mirror=True`, the promise is exact: every turned copy
    of an image gives the same array. The centroid is computed in integers, and a tie goes to the
    candidate whose pixels come first in lexicographic order, so only identical candidates can
    remain tied. `field="disc"` then turns by the remaining angle, which holds at other angles as
    far as interpolation allows.

    Args:
        field: "full" keeps the whole frame; "disc" blanks all but the inscribed disc.
        mirror: whether a mirror image counts as the same image.
        enabled: False leaves the pose as it came, and still applies the field and the views.

    An oblong frame keeps its shape, so it has only half turns, and no disc.

    Shapes: [batch, height, width, channels], in and out, on any scale. Always float32.
    """

    def __init__(
        self, field: str = "full", mirror: bool = False, enabled: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.field = check_choice("field", field, ("full", "disc"))
        self.mirror = mirror
        self.enabled = enabled

    def build(self, input_shape: Shape) -> None:
        check_map(self, input_shape)
        _, height, width, _ = input_shape
        self.square = height == width
        if min(height, width) < 4 or (self._turns_freely and not self.square):
            raise ValueError(
                f"CanonicalPose needs {'square ' * self._turns_freely}images of 4 pixels or more, "
                f"but got {height}×{width}."
            )
        x, y = geometry.offsets(height, width)
        stretched = y * ((width - 3) / (height - 3))
        radius_squared = (x.astype("float64") ** 2 + stretched**2) / (width / 2 - 1.5) ** 2
        fade = np.maximum(0, 1 - radius_squared)
        # As fine as int32 allows. Truncating keeps the weights antisymmetric.
        limit = 2**29 / (255 * max(np.abs(x * fade).sum(), 1))
        self.centroid_weights = np.trunc(np.stack([x, y]) * fade * limit).astype("int32")
        # A second measure with another radial profile tells a posed disc from its mirror image.
        self.hand_weights = (y * fade * (radius_squared - 1 / 3)).astype("float32")

    @property
    def _turns_freely(self) -> bool:
        return self.field == "disc"

    def call(self, images: Tensor) -> Tensor:
        gain = gain_to_bytes(images)
        return self.views(images * gain, 1)[0] / gain

    def distinct(self, count: int) -> int:
        """How many views `views` gives when asked for `count`."""
        return count if self.square else min(count, 2)

    def views(self, images: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The posed image at `count` evenly spaced turns, and the warp that led to each.

        The images are from about 0 to 255. Returns [batch · count, height, width, channels] and
        [batch · count, 2, 2], with the views of one image next to each other.
        """
        count = self.distinct(check_positive("views", count))
        images = self.mask(images)
        exact = rest = ops.tile(np.eye(2, dtype="float32")[None], (ops.shape(images)[0], 1, 1))
        if self.enabled:
            exact, centroid = self._best_symmetry(images)
            images = geometry.permute(images, exact)
            if self._turns_freely:
                rest = self._remaining_turn(images, centroid)
        interpolate = 4 % count != 0 or (self.enabled and self._turns_freely)
        if count > 1:
            turns = geometry.rotation(np.arange(count) * 360 / count)
            rest = ops.reshape(geometry.compose(rest[:, None], turns[None]), (-1, 2, 2))
            images, exact = (geometry.repeat(each, count) for each in (images, exact))
        if interpolate:
            images = self.mask(geometry.warp(images, rest))
        elif count > 1:
            images = geometry.permute(images, rest)
        return images, geometry.compose(exact, rest)

    def mask(self, images: Tensor) -> Tensor:
        """Applies the field of view."""
        return disc_only(images) if self.field == "disc" else images

    def _best_symmetry(self, images: Tensor) -> tuple[Tensor, Tensor]:
        _, height, width, channels = images.shape
        levels = ops.cast(ops.clip(images, 0, 255), "int32")
        brightness = ops.reshape(ops.sum(levels, -1) // channels, (-1, 1, height * width))
        centroid = ops.sum(ops.multiply(brightness, self.centroid_weights), -1)
        warps = geometry.symmetries(self.mirror, self.square)
        # Where the centroid lies after each warp: [batch, warps, 2].
        moved = ops.sum(ops.multiply(centroid[:, None, :, None], warps.astype("int32")), 2)
        # Mirroring about the x axis keeps x, so there y has to count too.
        scores = 2 * moved[..., 0] + moved[..., 1] if self.mirror else moved[..., 0]
        tied = ops.cast(scores == ops.max(scores, 1, keepdims=True), "int32")
        best = ops.cond(
            ops.max(ops.sum(tied, 1)) > 1,
            lambda: _break_ties(images, tied, warps),
            lambda: ops.argmax(tied, 1),
        )
        chosen = ops.cast(ops.one_hot(best, len(warps)), "float32")[..., None]
        exact = ops.reshape(ops.take(warps, best, axis=0), (-1, 2, 2))  # LiteRT needs the shape.
        return exact, ops.sum(chosen * ops.cast(moved, "float32"), 1)

    def _remaining_turn(self, images: Tensor, centroid: Tensor) -> Tensor:
        # The half keeps a centroid of zero pointing right.
        x, y = centroid[:, 0] + 0.5, centroid[:, 1]
        length = ops.sqrt(x * x + y * y)
        turn = ops.reshape(ops.stack([x, -y, y, x], -1) / length[:, None], (-1, 2, 2))
        if not self.mirror:
            return turn
        posed = geometry.warp(ops.mean(images, -1, keepdims=True), turn)
        levels = ops.reshape(posed, (-1, len(self.hand_weights)))
        hand = ops.sum(ops.cast(ops.multiply(levels, self.hand_weights), "int32"), 1)
        flip = ops.where(hand < 0, -1.0, 1.0)
        return turn * ops.stack([ops.ones_like(flip), flip], -1)[:, None, :]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def _break_ties(images: Tensor, tied: Tensor, warps: np.ndarray) -> Tensor:
    """The index of the lexicographically greatest among each image's tied candidates."""
    length = int(np.prod(images.shape[1:]))
    leader = ops.argmax(tied, 1)

    def pixels(index: Tensor) -> Tensor:
        return ops.reshape(geometry.permute(images, ops.take(warps, index, axis=0)), (-1, length))

    def challenge(index: Tensor, leader: Tensor) -> tuple[Tensor, Tensor]:
        rival = ops.zeros_like(leader) + index
        theirs, ours = pixels(rival), pixels(leader)
        countdown = length - ops.arange(length, dtype="int32")
        first_above = ops.max(ops.cast(theirs > ours, "int32") * countdown, 1)
        first_below = ops.max(ops.cast(theirs < ours, "int32") * countdown, 1)
        wins = ops.logical_and(first_above > first_below, ops.take(tied, index, axis=1) > 0)
        return index + 1, ops.where(wins, rival, leader)

    return ops.while_loop(lambda index, _: index < len(warps), challenge, (1, leader))[1]
