"""The turned views of upright photos that a straightener learns from."""

import cv2
import numpy as np

from ...images.transforms import turned_disc
from ...settings import StraightenerSettings


def draw_angles(
    settings: StraightenerSettings, photos: int, views: int, random: np.random.Generator
) -> np.ndarray:
    """[photos, views]. For a detector the first view is upright, or within its band."""
    angles = random.uniform(-180, 180, (photos, views))
    if settings.detector:
        angles[:, 0] *= settings.band / 180
    return angles


def training_view(
    photo: np.ndarray,
    angle_degrees: float,
    settings: StraightenerSettings,
    random: np.random.Generator,
) -> np.ndarray:
    """The photo zoomed, perhaps mirrored, turned, and then perhaps spoilt as files are."""
    widening = max(1, settings.stretch ** random.uniform(-0.4, 1)) * random.choice([-1, 1])
    shape = np.diag([widening, 1]) * random.uniform(1, 1.12)
    view = turned_disc(photo.astype("uint8"), angle_degrees, settings.image_size, shape)
    if random.random() < 0.04:
        view = np.repeat(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)[..., None], 3, -1)
    if random.random() < 0.25:
        # A tilted photo's JPEG blocks lie square to its frame, and must not count as its edges.
        side = round(len(view) * random.uniform(0.55, 1))
        small = cv2.resize(view[..., ::-1], (side, side), interpolation=cv2.INTER_AREA)
        encoded = cv2.imencode(
            ".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(60, 96))]
        )
        view = cv2.resize(
            np.asarray(cv2.imdecode(encoded[1], cv2.IMREAD_COLOR_RGB)), view.shape[:2]
        )
    return view
