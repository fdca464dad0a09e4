"""Finds copies of one picture: identical or re-saved, turned by quarters or mirrored."""

from collections.abc import Callable

import numpy as np
import xxhash

from .resize import resize

THUMBNAIL_SIZE = 8
_CHECK_SIZE = 48
# Differences in units of the picture's own contrast. Re-saving spreads a small one everywhere; a
# defect or a lesion makes a large one somewhere.
_THUMBNAIL_RMS, _CHECK_RMS, _CHECK_PEAK = 0.06, 0.06, 0.3
# More near copies than this are look-alikes, such as good parts under a fixed camera.
_MOST_COPIES = 12


def _poses(images: np.ndarray, axes: tuple[int, int] = (0, 1)) -> list[np.ndarray]:
    return [
        np.rot90(side, k, axes) for side in (images, np.flip(images, axes[0])) for k in range(4)
    ]


def describe(pixels: np.ndarray) -> tuple[int, float, np.ndarray]:
    """A hash that turning and mirroring keep, the contrast, and a thumbnail in units of it."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels)
    small = resize(pixels, 2 * THUMBNAIL_SIZE).mean(-1, dtype="float64")
    thumbnail = small.reshape(THUMBNAIL_SIZE, 2, THUMBNAIL_SIZE, 2).mean((1, 3))
    # The thumbnail picks the pose to hash, which saves turning the whole image eight times.
    keys = [pose.tobytes() for pose in _poses(small)]
    fingerprint = min(
        xxhash.xxh3_64_intdigest(pose.tobytes())
        for key, pose in zip(keys, _poses(pixels), strict=True)
        if key == min(keys)
    )
    sample = pixels[::3, ::3] if len(pixels) > 64 else pixels
    contrast = float(sample.mean(-1, dtype="float64").std())
    return fingerprint, contrast, (thumbnail - thumbnail.mean()) / (contrast or 1)


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A label for each of `count` items, shared by those that the pairs connect."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def find_copies(
    info: np.ndarray, thumbnails: np.ndarray, read: Callable[[int], np.ndarray | None]
) -> np.ndarray:
    """A label for each image, shared by its copies."""
    _, originals, exact = np.unique(info["fingerprint"], return_index=True, return_inverse=True)
    first, second = _candidates(thumbnails[originals].astype("float32"))
    limit = min(_MOST_COPIES, max(2, len(originals) // 8))
    clusters = components(len(originals), first, second)
    apart = np.bincount(clusters)[clusters[first]] <= limit
    confirmed = [
        (a, b)
        for a, b in zip(first[apart], second[apart], strict=True)
        if _same_picture(read(originals[a]), read(originals[b]), info["contrast"][originals[a]])
    ]
    return components(len(originals), *np.array(confirmed, int).reshape(-1, 2).T)[exact]


def _candidates(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs whose thumbnails agree in some pose."""
    from scipy.spatial import KDTree

    count, half = len(thumbnails), THUMBNAIL_SIZE // 2
    coarse = thumbnails.reshape(count, half, 2, half, 2).mean((2, 4))
    # Turning only reorders the corner, edge and middle cells among themselves, so sort each kind.
    kinds = np.add.outer(*[np.array([0, 1, 1, 0])] * 2)
    keys = np.concatenate([np.sort(coarse[:, kinds == kind], 1) for kind in range(3)], 1)
    _, nearest = KDTree(keys).query(keys, 4, eps=2, distance_upper_bound=6 * _THUMBNAIL_RMS)
    pairs = np.stack([np.repeat(np.arange(count), 4), nearest.ravel()], 1)
    pairs = np.unique(
        np.sort(pairs[(pairs[:, 0] != pairs[:, 1]) & (pairs[:, 1] < count)], 1), axis=0
    )
    close = []
    for first, second in (block.T for block in np.array_split(pairs, len(pairs) // 20_000 + 1)):
        ours, theirs = thumbnails[first], thumbnails[second]
        gaps = [np.square(pose - theirs).mean((1, 2)) for pose in _poses(ours, (1, 2))]
        close.append(np.min(gaps, 0) <= _THUMBNAIL_RMS**2)
    first, second = pairs[np.concatenate(close)].T
    return first, second


def _same_picture(first: np.ndarray | None, second: np.ndarray | None, contrast: float) -> bool:
    if first is None or second is None:
        return False
    size = min(_CHECK_SIZE, len(first))
    ours, theirs = (resize(np.nan_to_num(p.astype("float32")), size) for p in (first, second))
    if 1 not in (ours.shape[-1], theirs.shape[-1]) and ours.shape != theirs.shape:
        return False
    gaps = (np.abs(pose - theirs).mean(-1) for pose in _poses(ours))
    return any(
        gap.max() <= _CHECK_PEAK * contrast
        and np.square(gap).mean() <= (_CHECK_RMS * contrast) ** 2
        for gap in gaps
    )
