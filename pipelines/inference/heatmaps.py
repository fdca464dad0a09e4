"""Each position's share of the logit, carried back through the pose onto the user's image."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from ..data.decode import Decoded
from ..data.reading import Reading
from ..errors import UserError

if TYPE_CHECKING:
    from .predictor import Prediction

MAX_PICTURE_SIDE = 2048


@dataclass(frozen=True)
class Heat:
    shares: np.ndarray  # [views, rows, columns], in each view's own frame
    warps: np.ndarray  # [views, 2, 2]
    shape: tuple[int, ...]  # The original's height and width.
    disc: bool

    def on_image(self, height: int | None = None, width: int | None = None) -> np.ndarray:
        """The evidence for the label in the original's frame, at its size or the given one."""
        import cv2

        height, width = height or self.shape[0], width or self.shape[1]
        extent = np.array([width, height], float)
        span = np.full(2, extent.min()) if self.disc else extent
        total = np.zeros((height, width), "float32")
        for shares, warp in zip(self.shares, self.warps, strict=True):
            grid = len(shares)
            linear = grid * warp.T / span
            affine = np.column_stack([linear, (grid - 1) / 2 - linear @ ((extent - 1) / 2)])
            total += cv2.warpAffine(
                shares,
                affine,
                (width, height),
                flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )
        if self.disc:
            y, x = np.ogrid[:height, :width]
            total[np.hypot(x - (width - 1) / 2, y - (height - 1) / 2) > span[0] / 2] = 0
        return total


def displayable(decoded: Decoded, reading: Reading) -> Image.Image:
    """An RGB picture of any image: its first three bands, stretched if they are deep."""
    bands = slice(3 if decoded.pixels.shape[-1] >= 3 else 1)
    pixels = decoded.pixels[..., bands]
    if pixels.dtype != np.uint8:
        step = -(-max(pixels.shape) // MAX_PICTURE_SIDE)
        valid = reading.valid(decoded)
        values = pixels[::step, ::step].astype("float32")
        if valid is not None:
            values[~valid[::step, ::step, bands]] = np.nan
        present = values[np.isfinite(values)]
        low, high = np.percentile(present, [1, 99]) if present.size else (0, 1)
        pixels = (
            np.nan_to_num(255 * (values - low) / (high - low or 1)).clip(0, 255).astype("uint8")
        )
    picture = Image.fromarray(
        np.ascontiguousarray(pixels.squeeze(-1) if bands.stop == 1 else pixels)
    )
    picture.thumbnail((MAX_PICTURE_SIDE, MAX_PICTURE_SIDE))
    return picture.convert("RGB")


def overlay(answer: "Prediction", side: int | None = None) -> Image.Image:
    """The evidence for the label in colour over the picture, optionally fitted to `side`."""
    import cv2

    if answer.heat is None or answer.picture is None:
        raise UserError("Heatmaps need the run folder; an exported file does not hold them.")
    picture = ImageOps.contain(answer.picture, (side, side)) if side else answer.picture
    evidence = np.maximum(answer.heat.on_image(picture.height, picture.width), 0)
    strength = (evidence / (evidence.max() or 1)) ** 2  # Squared, so the picture shows through.
    colours = cv2.applyColorMap((64 + 191 * strength).astype("uint8"), cv2.COLORMAP_INFERNO)[
        ..., ::-1
    ]
    opacity = (0.7 * strength)[..., None]
    # On grey, since a warm spot on a fundus photo in its own colours looks like a lesion.
    ground = np.asarray(picture.convert("L"))[..., None]
    return Image.fromarray((0.9 * ground * (1 - opacity) + colours * opacity).astype("uint8"))
