"""The direct estimator: how far a photo is turned, as a distribution over the circle."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from safetensors import numpy as safetensors

from .. import geometry
from ..backbones import checkpoints, dinov2, hub
from ..base import Composite, Layer, Shape, Tensor, child_policy, register
from ..layers import CanonicalPose, ContentVotes, EdgeDirections, EdgeVotes
from ..layers.pose import disc_only

BINS, IMAGE_SIZE, WITHIN_DEGREES, PASSES = 180, 168, 10, 5
# DINOv2's last blocks know better what a thing is, and worse which way it points.
_BLOCKS = 9
_SURE = 0.9  # Of one pass. Below it, four more vote.
_BACKBONE = hub.CATALOGUE["dinov2_small"]["hub"]


@register
class UprightHead(Layer):
    """`[tokens, edges]` to the logits of each, which are trained apart and mixed afterwards.

    It is always float32: it is small, and bfloat16 would move the confidence by several points.
    """

    def __init__(self, grid: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.grid = grid
        self.content = ContentVotes(grid, BINS, name="content", **child_policy(self))
        self.edges = EdgeVotes(name="edges", **child_policy(self))

    def build(self, input_shape: list[Shape]) -> None:
        self.content.build(input_shape[0])
        self.edges.build(input_shape[1])

    def call(self, features: list[Tensor], training: bool = False) -> list[Tensor]:
        return [self.content(features[0], training=training), self.edges(features[1])]


@register
class UprightEstimator(Composite):
    """Square photos, [batch, size, size, 3], from 0 to 255, to how far each is turned.

    The outputs are the `angle`, counter-clockwise from −180 to 180; the `confidence`, which is the
    probability that it is right within 10°; and the `distribution` over 180 angles from 0. Only the
    inscribed disc is read, and a lossless quarter turn adds exactly 90° to the answer.
    """

    def __init__(self, trunk: keras.Model, head: UprightHead, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trunk, self.head = trunk, head
        self.pose, self.directions = CanonicalPose(name="pose"), EdgeDirections(BINS, name="edges")
        self.pose.build(trunk.input_shape)
        self.directions.build(trunk.input_shape)
        if not head.built:
            head.build(
                [trunk.output_shape, self.directions.compute_output_shape(trunk.input_shape)]
            )
        # For one pass and for five: the weights of content and edges. Then the slope and the offset
        # from the log odds of the distribution's peak to those of being right.
        self.mix = self.add_fixed("mix", 2, 2, start="ones")
        self.scaling = self.add_fixed("scaling", 2, start=keras.initializers.Constant([1, 0]))
        self.built = True

    def features(self, images: Tensor) -> list[Tensor]:
        """What the frozen parts make of the photos."""
        images = disc_only(images)
        return [self.trunk(images), self.directions(images)]

    def votes(self, images: Tensor, always: bool = False) -> dict[str, Tensor]:
        """Logits over the circle: of the `edges`, and of the content in `one` pass and in `five`.

        `voted` says for which photos the five count. Unless `always`, they are computed only if it
        is true of some.
        """
        posed, pose = self.pose.views(disc_only(images), 1)
        tokens, directions = self.features(posed)
        one, edges = self.head([tokens, directions])
        voted = self.is_unsure(one, edges)

        def vote() -> Tensor:
            # The backbone is surest of photos that stand square, so the views are lined up with the
            # best guess, whose mistakes are nearly all quarter turns.
            peak = _peak_bin(ops.softmax(self._mixed(0, one, edges)))
            square = geometry.warp(
                posed, ops.take(geometry.rotation(-geometry.circle(BINS)), peak, axis=0)
            )
            sides = geometry.symmetries(True)[[0, 5, 2, 7]]  # Two of the four are mirrored.
            warps = ops.tile(sides, (ops.shape(posed)[0], 1, 1))
            views = disc_only(geometry.permute(geometry.repeat(square, 4), warps))
            each = _carried_back(self.head.content(self.trunk(views)), warps)
            total = ops.sum(ops.reshape(each, (-1, 4, BINS)), 1)
            shifted = (ops.arange(BINS, dtype="int32") + BINS - peak[:, None]) % BINS
            return (one + _at_bins(total, shifted)) / PASSES

        five = vote() if always else ops.cond(ops.any(voted), vote, lambda: one)
        logits = {"one": one, "five": five, "edges": edges}
        carried = {name: _carried_back(each, pose) for name, each in logits.items()}
        return carried | {"voted": voted}

    def is_unsure(self, content: Tensor, edges: Tensor) -> Tensor:
        return read_peak(ops.softmax(self._mixed(0, content, edges)))[1] < _SURE

    def _mixed(self, row: int, content: Tensor, edges: Tensor) -> Tensor:
        return self.mix[row, 0] * content + self.mix[row, 1] * edges

    def conclude(self, votes: dict[str, Tensor]) -> dict[str, Tensor]:
        one, five = (
            self._mixed(i, votes[n], votes["edges"]) for i, n in enumerate(("one", "five"))
        )
        distribution = ops.softmax(ops.where(votes["voted"][:, None], five, one))
        angle, mass = read_peak(distribution)
        mass = ops.clip(mass, 1e-4, 1 - 1e-4)
        confidence = ops.sigmoid(self.scaling[0] * ops.log(mass / (1 - mass)) + self.scaling[1])
        return {"angle": angle, "confidence": confidence, "distribution": distribution}

    def call(self, images: Tensor) -> dict[str, Tensor]:
        return self.conclude(self.votes(images))

    def trained_variables(self) -> dict[str, Any]:
        """All that is not the backbone's."""
        own = {
            weight.path.partition(f"{self.head.name}/")[2]: weight for weight in self.head.weights
        }
        return own | {"mix": self.mix, "scaling": self.scaling}

    def save_head(self, file: Path) -> None:
        tensors = {name: weight.numpy() for name, weight in self.trained_variables().items()}
        file.write_bytes(safetensors.save(tensors))


_APART = (geometry.circle(BINS) - geometry.circle(BINS)[:, None] + 180) % 360 - 180
_WINDOW = np.exp(-0.5 * (_APART / 3) ** 2) * (np.abs(_APART) <= WITHIN_DEGREES)


def _peak_bin(distribution: Tensor) -> Tensor:
    """The middle of the likeliest few degrees."""
    smooth = ops.matmul(distribution, _WINDOW)
    # Through integers, as Keras's argmax of floats cannot be exported.
    return ops.argmax(ops.cast(smooth == ops.max(smooth, 1, keepdims=True), "int32"), 1)


def read_peak(distribution: Tensor) -> tuple[Tensor, Tensor]:
    """The angle of each distribution's highest peak, and the probability within 10° of it."""
    peak = _peak_bin(distribution)
    near = ops.take(_WINDOW, peak, axis=0) * distribution
    offset = ops.sum(near * ops.take(_APART, peak, axis=0), 1) / ops.sum(near, 1)
    angle = ops.take(geometry.circle(BINS), peak) + offset
    within = np.clip((WITHIN_DEGREES - np.abs(_APART)) * BINS / 360 + 0.5, 0, 1)
    mass = ops.sum(ops.take(within, peak, axis=0) * distribution, 1)
    return ops.where(angle > 180, angle - 360, angle), mass


def _carried_back(logits: Tensor, warps: Tensor) -> Tensor:
    """Logits for views that these symmetries made, as logits for the photos before."""
    symmetries = geometry.symmetries(True)
    up = geometry.rotation(geometry.circle(BINS))[:, 1]  # Where a photo's "down" points.
    table = np.einsum("bi,sij,cj->sbc", up, symmetries, up).argmax(2)
    match = ops.sum(ops.multiply(warps[:, None], symmetries), (2, 3))
    index = ops.take(table.astype("int32"), ops.argmax(ops.cast(match > 1.5, "int32"), 1), axis=0)
    return _at_bins(logits, index)


def _at_bins(logits: Tensor, index: Tensor) -> Tensor:
    starts = ops.arange(ops.shape(logits)[0], dtype="int32")[:, None] * BINS
    return ops.take(ops.reshape(logits, (-1,)), index + starts)


def build_estimator(
    image_size: int = IMAGE_SIZE, weights: str | None = "imagenet", **kwargs: Any
) -> UprightEstimator:
    """An untrained estimator. `weights` are DINOv2-small's, as for `build_backbone`."""
    if image_size % dinov2.PATCH:
        raise ValueError(f"`image_size` needs a multiple of {dinov2.PATCH}, but got {image_size}.")
    images, pixels = checkpoints.normalised_input(image_size)
    plain = keras.layers.LayerNormalization(epsilon=1e-6, center=False, scale=False, name="norm")
    trunk = keras.Model(images, plain(dinov2.encode(pixels, _BLOCKS, True)[-1]), name="trunk")
    if weights is not None:
        source = f"hf://{_BACKBONE}" if weights == "imagenet" else str(weights)
        checkpoints.load(trunk, checkpoints.read(source), False, dinov2.adapt)
    trunk.trainable = False
    head = UprightHead(image_size // dinov2.PATCH, name="head")
    return UprightEstimator(trunk, head, name="estimator", **kwargs)


def pretrained_estimator(weights: str = "imagenet") -> UprightEstimator:
    """The estimator that comes with the package, trained on MiniPlaces.

    Its backbone is downloaded from the Hugging Face Hub, unless `weights` names a copy of it.
    """
    if weights not in ("imagenet", f"hf://{_BACKBONE}"):  # The head was trained on this one file.
        hub.require_copy_of(_BACKBONE, Path(weights))
    estimator = build_estimator(IMAGE_SIZE, weights)
    tensors = safetensors.load(files(__package__).joinpath("head.safetensors").read_bytes())
    for name, variable in estimator.trained_variables().items():
        variable.assign(tensors[name])
    estimator.trainable = False
    return estimator
