"""The rotation detectors of "Compensating for large in-plane rotations in natural images"."""

from typing import Any

import keras
from keras import ops

from ..backbones import build_backbone
from ..base import Composite, Tensor, check_choice, register
from ..layers import HistogramOfGradients, TemplateLayer
from ..layers.pose import disc_only

# The layers of ResNet-18 that stand in for AlexNet's second and fifth convolutions. They have the
# same strides, 8 and 16, and see 67 and 211 pixels where those see 51 and 163.
_CUTS = {"3-cnn": "layer2.0.out", "3t-cnn": "layer2.0.out", "6t-cnn": "layer3.1.out"}
DETECTORS = (*_CUTS, "hog-svm")


@register
class RotationDetector(Composite):
    """Square photos, [batch, size, size, 3], to a score from 0, upright, to 1, turned.

    Only the inscribed disc is read. A search may stop at a score below `threshold`.
    """

    def __init__(self, trunk: keras.Model, head: TemplateLayer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trunk, self.head = trunk, head
        self.threshold = self.add_fixed("threshold")
        if not head.built:
            head.build(trunk.output_shape)
        self.built = True

    def features(self, images: Tensor) -> list[Tensor]:
        """What the frozen part makes of the photos."""
        return [self.trunk(disc_only(images))]

    def call(self, images: Tensor) -> Tensor:
        return ops.sigmoid(self.head(*self.features(images))[:, 0])


def build_detector(
    kind: str, image_size: int = 160, weights: str | None = "imagenet", **kwargs: Any
) -> RotationDetector:
    """An untrained detector, one of `DETECTORS`. `weights` are ResNet-18's."""
    if check_choice("kind", kind, DETECTORS) == "hog-svm":
        images = keras.Input((image_size, image_size, 3))
        features = HistogramOfGradients(name="hog")(images)
    else:
        early = build_backbone("resnet18", image_size, weights, fixed_norm=True, cut=_CUTS[kind])
        # AlexNet pools after both of those layers.
        images, features = early.input, keras.layers.MaxPooling2D(name="last_pool")(early.output)
    trunk = keras.Model(images, features, name="trunk")
    trunk.trainable = False
    return RotationDetector(trunk, TemplateLayer(name="template"), name="detector", **kwargs)
