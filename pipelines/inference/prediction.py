"""One image's answer, and its heatmap."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from PIL import Image, ImageOps

from ..data.frame import Frame
from ..errors import UserError, match_name
from ..images.transforms import warp


@dataclass(frozen=True)
class Heat:
    """Each position's share of the logit, which can be carried back through the pose."""

    shares: np.ndarray  # [views, rows, columns], in each view's own frame.
    warps: np.ndarray  # [views, 2, 2]
    shape: tuple[int, ...]  # The original's height and width.
    frame: Frame
    disc: bool

    def on_image(self, height: int | None = None, width: int | None = None) -> np.ndarray:
        """The evidence for the label in the original's frame, at its size or the given one."""
        total = np.zeros((height or self.shape[0], width or self.shape[1]), "float32")
        box = self.frame.rows, self.frame.columns
        rows, columns = (
            slice(part.start * new // old, -(-part.stop * new // old))
            for part, new, old in zip(box, total.shape, self.shape, strict=True)
        )
        height, width = (read := total[rows, columns]).shape
        span = np.full(2, min(width, height)) if self.disc else np.array([width, height])
        turn = np.array([[0, -1], [1, 0]]) if self.frame.turned else np.eye(2)
        for shares, pose in zip(self.shares, self.warps, strict=True):
            linear = span[:, None] * (turn @ pose) / shares.shape[::-1]
            read += warp(shares[..., None], linear, (width, height), "edge")[..., 0]
        if self.disc:
            y, x = np.ogrid[:height, :width]
            read[np.hypot(x - (width - 1) / 2, y - (height - 1) / 2) > span[0] / 2] = 0
        return total


@dataclass(frozen=True)
class Prediction:
    """One image's answer. If it could not be read, `error` says why and the rest is empty.

    Attributes:
        label: the class. With several labels an image, those that it has, joined by ";".
        labels: the same as a list.
        confidence: the label's probability. With several, that of the least sure yes or no.
        probabilities: of each class.
        unfamiliar: whether the image is unlike the training images.
        heat: the evidence for the label. With several, for the clearest one.
        heats: with several labels an image, the evidence for each class.
    """

    label: str = ""
    confidence: float = float("nan")
    probabilities: dict[str, float] = field(default_factory=dict)
    unfamiliar: bool = False
    unfamiliar_score: float = float("nan")
    error: str = ""
    labels: list[str] = field(default_factory=list, repr=False)
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)
    heat: Heat | None = field(default=None, repr=False, compare=False)
    heats: dict[str, Heat] = field(default_factory=dict, repr=False, compare=False)
    picture: Image.Image | None = field(default=None, repr=False, compare=False)

    def heatmap(self, side: int | None = None, label: str | None = None) -> Image.Image:
        """The evidence in colour over the picture, optionally fitted to `side`.

        With several labels an image, `label` says whose evidence.
        """
        if self.heat is None or self.picture is None:
            raise UserError("Heatmaps need the run folder, not an exported file.")
        heats = self.heats or {self.label: self.heat}
        heat = heats[match_name(label, heats, "heatmap for")] if label else self.heat
        picture = ImageOps.contain(self.picture, (side, side)) if side else self.picture
        evidence = np.maximum(heat.on_image(picture.height, picture.width), 0)
        strength = (evidence / (evidence.max() or 1)) ** 2  # Squared, so the picture shows through.
        colours = cv2.applyColorMap((64 + 191 * strength).astype("uint8"), cv2.COLORMAP_INFERNO)[
            ..., ::-1
        ]
        opacity = (0.7 * strength)[..., None]
        # On grey, since a warm spot on a fundus photo in its own colours looks like a lesion.
        ground = np.asarray(picture.convert("L"))[..., None]
        return Image.fromarray((0.9 * ground * (1 - opacity) + colours * opacity).astype("uint8"))
