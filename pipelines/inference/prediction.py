"""One image's answer, its heatmap, and its row in a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from ..data.frame import Frame
from ..errors import UserError
from ..images.transforms import warp

_TRAILING = ("unfamiliar", "unfamiliar_score", "error")


@dataclass(frozen=True)
class Heat:
    """Each position's share of the logit, which can be carried back through the pose."""

    shares: np.ndarray  # [views, rows, columns], in each view's own frame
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
    """One image's answer. If it could not be read, `error` says why and the rest is empty."""

    label: str = ""
    confidence: float = float("nan")
    probabilities: dict[str, float] = field(default_factory=dict)
    unfamiliar: bool = False
    unfamiliar_score: float = float("nan")
    error: str = ""
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)
    heat: Heat | None = field(default=None, repr=False, compare=False)
    picture: Image.Image | None = field(default=None, repr=False, compare=False)

    def heatmap(self, side: int | None = None) -> Image.Image:
        """The evidence for the label in colour over the picture, optionally fitted to `side`."""
        if self.heat is None or self.picture is None:
            raise UserError("Heatmaps need the run folder; an exported file does not hold them.")
        picture = ImageOps.contain(self.picture, (side, side)) if side else self.picture
        evidence = np.maximum(self.heat.on_image(picture.height, picture.width), 0)
        strength = (evidence / (evidence.max() or 1)) ** 2  # Squared, so the picture shows through.
        colours = cv2.applyColorMap((64 + 191 * strength).astype("uint8"), cv2.COLORMAP_INFERNO)[
            ..., ::-1
        ]
        opacity = (0.7 * strength)[..., None]
        # On grey, since a warm spot on a fundus photo in its own colours looks like a lesion.
        ground = np.asarray(picture.convert("L"))[..., None]
        return Image.fromarray((0.9 * ground * (1 - opacity) + colours * opacity).astype("uint8"))


def table_header(classes: list[str]) -> list[str]:
    fixed = ("path", "label", "confidence", "truth", *_TRAILING)
    names = [f"class:{name}" if name in fixed else name for name in classes]
    return ["path", "label", "confidence", *names, *_TRAILING]


def table_row(
    path: str,
    label: str,
    confidence: float,
    probabilities: Iterable[float],
    unfamiliar: bool,
    score: float,
) -> list[Any]:
    numbers = [float(f"{value:.7g}") for value in (confidence, *probabilities)]
    return [path, label, *numbers, str(bool(unfamiliar)).lower(), round(float(score), 3), ""]
