"""The whole fixed-shape model: scale, pose, views, trunk, head and calibration."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ..base import Composite, Tensor, check_positive, register
from ..layers import BandScaling, CanonicalPose, Decision, Familiarity, MultiLabelDecision, Spotter
from ..layers.bands import off_scale
from ..layers.pose import NEUTRAL_GREY
from .evidence import EvidenceHead
from .heads import Head


@register
class Classifier(Composite):
    """Decoded, resized images, [batch, height, width, bands], to calibrated probabilities.

    The cut between `trunk` and `head` is where a frozen trunk's output can be cached.

    Args:
        scaling: for deep images; None takes pixels from 0 to 255 as they are, and NaN as grey.
        spotter: only models that keras-recnn 0.2 or earlier stored have one.
        views: how many evenly spaced turns of the posed image are averaged, as logits.
    """

    def __init__(
        self,
        scaling: BandScaling | None,
        pose: CanonicalPose,
        trunk: keras.Model,
        head: Head | EvidenceHead,
        decision: Decision,
        familiarity: Familiarity,
        spotter: Spotter | None = None,
        views: int = 1,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(metadata, **kwargs)
        self.scaling, self.pose, self.trunk, self.head = scaling, pose, trunk, head
        self.spotter, self.decision, self.familiarity = spotter, decision, familiarity
        self.views = check_positive("views", views)
        shapes: Any = (
            (pose, trunk.input_shape),
            (head, trunk.output_shape),
            (spotter, trunk.output_shape),
            (decision, (None, head.num_classes)),
            (familiarity, (None, trunk.outputs[0].shape[-1])),
        )
        for layer, shape in shapes:
            if layer is not None and not layer.built:
                layer.build(shape)
        self.built = True

    @property
    def class_names(self) -> list[str]:
        return list(self.decision.class_names)

    @property
    def multi_label(self) -> bool:
        return isinstance(self.decision, MultiLabelDecision)

    def call(self, images: Tensor) -> Tensor:
        """An image on another scale than the training images gets NaN, as a graph cannot raise."""
        probabilities = self.analyse(images)["probabilities"]
        levels = self.metadata.get("reading", {}).get("levels")
        if self.scaling is not None and levels is None:
            return probabilities
        return ops.where(off_scale(images, levels)[:, None], float("nan"), probabilities)

    def scale(self, images: Tensor) -> Tensor:
        images = ops.cast(images, "float32")
        if self.scaling is None:  # An 8-bit image can have missing values too.
            return ops.where(ops.abs(images) < 3e38, images, NEUTRAL_GREY)
        return self.scaling(images)

    def count_views(self, asked: int | None = None) -> int:
        """How many views an answer takes: its own or those `asked` for, as far as they can be."""
        step = getattr(getattr(self.head, "novelty", None), "views", 1)
        return self.pose.distinct(-(-(asked or self.views) // step) * step)

    def analyse(
        self,
        images: Tensor,
        views: int | None = None,
        trunk: Callable[[Tensor], Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """All that `classify_features` gives, and the `warps` that led to each view.

        Those are [batch, views, 2, 2]. `trunk` may stand in for the model's own, such as a compiled
        copy of it.
        """
        if tuple(images.shape[1:]) != self.input_shape[1:]:
            raise ValueError(
                f"The model takes shape {self.input_shape}, but got {tuple(images.shape)}. "
                "`recnn_pipelines.load_run` predicts on images of any size."
            )
        views = self.count_views(views)
        posed, warps = self.pose.views(self.scale(images), views)
        features = (self.trunk if trunk is None else trunk)(posed)
        return {
            **self.classify_features(features, views),
            "warps": ops.reshape(warps, (-1, views, 2, 2)),
        }

    def classify_features(self, features: Tensor, views: int) -> dict[str, Tensor]:
        """Everything after the cut, from the trunk's output for `views` views of each image.

        `heat`, [batch, views, height, width], is each position's share of the chosen class's
        logit less its share of the mean logit, which a softmax ignores. With several labels an
        image it has a last axis of classes, `present` says which it has, and `confidence` is that
        of the least sure yes or no.
        """

        def by_image(batch: Tensor) -> Tensor:
            return ops.reshape(ops.cast(batch, "float32"), (-1, views, *batch.shape[1:]))

        how = {"views": views} if isinstance(self.head, EvidenceHead) else {}
        both_logits = ops.mean(by_image(self.head(features, **how)), 1)
        logits, shares = both_logits[:, 0], by_image(self.head.shares(features, **how))
        if self.spotter is not None:
            spots, mix = by_image(self.spotter(features)), ops.convert_to_tensor(self.spotter.mix)
            logits = mix[0] * logits + mix[1] * ops.mean(ops.sum(spots, (2, 3)), 1)
            shares = mix[0] * shares + mix[1] * spots
        probabilities, index = self.decision(logits)
        embedding = ops.mean(by_image(self.head.embed(features)), 1)
        unfamiliar_score, unfamiliar = self.familiarity(embedding)
        outputs = {
            "logits": logits,
            "rotation_logits": both_logits[:, 1],
            "probabilities": probabilities,
            "index": index,
            "embedding": embedding,
            "unfamiliar_score": unfamiliar_score,
            "unfamiliar": unfamiliar,
        }
        if isinstance(self.decision, MultiLabelDecision):
            present = self.decision.present(probabilities)
            confidence = ops.min(ops.where(present, probabilities, 1 - probabilities), -1)
            return outputs | {"present": present, "confidence": confidence, "heat": shares / views}
        chosen = ops.cast(ops.one_hot(index, self.head.num_classes), "float32")
        contrast = (chosen - 1 / self.head.num_classes)[:, None, None, None, :]
        return outputs | {
            "confidence": ops.sum(probabilities * chosen, -1),
            "heat": ops.sum(shares * contrast, -1) / views,
        }

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.head.num_classes)
