"""What is kept of an image to know it again: a hash and a small grey sketch, and its likeness."""

import cv2
import numpy as np
import xxhash

from .resize import resize

SKETCH_SIZE = 32
_MIDDLE = (SKETCH_SIZE - 1) / 2
RADIUS = _MIDDLE - 1.5
_RINGS, _SPOKES, _HARMONICS = 8, 32, 6
_FIT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
_FROM_MIDDLE = np.hypot(*(np.mgrid[:SKETCH_SIZE, :SKETCH_SIZE] - _MIDDLE))
_DISC = _FROM_MIDDLE <= RADIUS


def _poses(image: np.ndarray) -> list[np.ndarray]:
    return [np.rot90(side, k) for side in (image, image[::-1]) for k in range(4)]


def describe(pixels: np.ndarray) -> tuple[int, np.ndarray]:
    """A hash that quarter turns and mirrors keep, and the sketch, which fills the range of int8."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels)
    # A small copy picks the pose to hash, which saves turning the whole image eight times.
    keys = [pose.tobytes() for pose in _poses(resize(pixels, 16).mean(-1, dtype="float64"))]
    fingerprint = min(
        xxhash.xxh3_64_intdigest(pose.tobytes())
        for key, pose in zip(keys, _poses(pixels), strict=True)
        if key == min(keys)
    )
    small = resize(pixels, SKETCH_SIZE).astype("float64")
    # As image editors make grey, so that a grey copy gets the same sketch.
    grey = small @ (0.299, 0.587, 0.114) if small.shape[-1] == 3 else small.mean(-1)
    return fingerprint, np.rint((grey - grey.min()) * 254 / (np.ptp(grey) or 1) - 127).astype(
        "int8"
    )


def on_rings(sketches: np.ndarray, ellipse: np.ndarray) -> np.ndarray:
    """[count, rings, spokes] within an ellipse: its (x, y) middle and radii, in units of `RADIUS`.

    Each has mean 0 and length 1. A turn of the picture only shifts it along the spokes.
    """
    radii = np.sqrt((np.arange(_RINGS)[:, None] + 0.5) / _RINGS)  # Of equal areas.
    points = (RADIUS * radii * np.exp(2j * np.pi * np.arange(_SPOKES) / _SPOKES)).ravel()
    offsets, weights = np.arange(SKETCH_SIZE) - _MIDDLE, []
    for along, middle, radius in zip((points.real, points.imag), *ellipse, strict=True):
        gaps = offsets[:, None] - radius * along - RADIUS * middle
        weights.append((each := np.exp(-0.5 * np.square(gaps / radius))) / each.sum(0))
    reading = (weights[1][:, None] * weights[0]).reshape(-1, len(points)).astype("float32")
    rings = sketches.reshape(len(sketches), -1).astype("float32") @ reading
    rings -= rings.mean(1, keepdims=True)
    rings /= np.linalg.norm(rings, axis=1, keepdims=True) + 1e-6
    return np.asarray(rings.reshape(-1, _RINGS, _SPOKES))


def turn_free_keys(rings: np.ndarray) -> np.ndarray:
    """[count, numbers] that no turn or mirror changes, for finding neighbours."""
    waves = np.fft.rfft(rings)[..., : _HARMONICS + 1] / _SPOKES**0.5
    sizes = np.abs(waves[..., 1:])
    # How each wave lies against the same one two rings farther out.
    products = (waves[:, 2:, 1:] * waves[:, :-2, 1:].conj()).real
    together = products / (np.sqrt(sizes[:, 2:] * sizes[:, :-2]) + 1e-6)
    parts = waves[..., 0].real, 2 * sizes, together
    return np.concatenate([each.reshape(len(rings), -1) for each in parts], 1, dtype="float32")


def best_turns(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pairs of rings: their best correlation, and the 2×2 turn or mirror that gives it."""
    ours, theirs, steps = np.fft.rfft(first), np.fft.rfft(second), 4 * _SPOKES
    spectra = np.stack([(ours.conj() * theirs).sum(1), (ours * theirs).sum(1)], 1)
    scores = (np.fft.irfft(spectra, steps) * steps / _SPOKES).reshape(len(first), 2 * steps)
    mirrored, step = np.divmod(scores.argmax(1), steps)
    turn, sign = np.exp(2j * np.pi * step / steps), 1 - 2 * mirrored
    matrices = np.stack([turn.real, -sign * turn.imag, turn.imag, sign * turn.real], -1)
    return scores.max(1), matrices.reshape(-1, 2, 2)


def distance(first: np.ndarray, second: np.ndarray, linear: np.ndarray, shift: np.ndarray) -> float:
    """The share of the first sketch's detail that the second leaves unexplained, from 0 to 1.

    `linear` and `shift` roughly take offsets from the first's middle to the second's, and are
    refined to the best affine map. Only the inscribed disc counts, as a turn changes corners.
    """
    ours, theirs = first.astype("float32"), second.astype("float32")
    warp = np.column_stack([linear, shift + _MIDDLE - linear.sum(1) * _MIDDLE]).astype(
        "float32", "C"
    )
    try:
        mask = _DISC.view("uint8")
        warp = cv2.findTransformECC(ours, theirs, warp, cv2.MOTION_AFFINE, _FIT, mask, 3)[1]
    except cv2.error as error:
        if error.code != cv2.Error.StsNoConv:
            raise
        return 1.0  # They have nothing in common.
    size, back = (SKETCH_SIZE, SKETCH_SIZE), cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(
        theirs, warp, size, flags=cv2.INTER_CUBIC | back, borderMode=cv2.BORDER_REPLICATE
    )
    zoom = abs(np.linalg.det(warp[:, :2])) ** 0.5  # The one that shows more has less detail.
    # What lies round a copy that was shrunk, such as black corners, blurs into its rim.
    inside = SKETCH_SIZE / 2 - 2 / min(max(zoom, 0.7), 1) ** 2 >= _FROM_MIDDLE
    shared = inside & (cv2.warpAffine(mask, warp, size, flags=cv2.INTER_NEAREST | back) > 0)
    if shared.sum() < 0.4 * _DISC.sum():
        return 1.0
    a, b = _detail(ours, shared, 1 / zoom), _detail(moved, shared, zoom)
    return float(np.sqrt(max(0, 1 - max(0, a @ b) ** 2 / (a @ a * (b @ b) + 1e-6))))


def _detail(sketch: np.ndarray, within: np.ndarray, sharper: float) -> np.ndarray:
    """Without the broad shading that unrelated pictures share, or the finest grain."""
    both = np.dstack([sketch * within, within.astype("float32")])
    grain = (0.6 + 0.4 * min(max(1, sharper), 2) ** 2) ** 0.5
    fine, broad = (cv2.GaussianBlur(both, (0, 0), sigma)[within] for sigma in (grain, 3))
    return np.asarray(fine[:, 0] / fine[:, 1] - broad[:, 0] / broad[:, 1], "float64")
