"""Finds the copies of a picture: re-saved, resized, cropped, brightened, mirrored or at any angle.

No fixed likeness tells copies from distinct parts under one camera. So a family is a few pictures
that are much nearer to each other than to any other. Each is compared with only its nearest
neighbours, so the cost grows about linearly.
"""

import itertools
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np

from ..parallel import overlapped
from .sketches import RADIUS, best_turns, distance, on_rings, turn_free_keys

# The parts of a picture that a copy may show, as discs: their (x, y) middles and radii. The third
# is for a frame that was enlarged for a turn of 45°, and the rest are for crops.
_PARTS = [
    (0, 0, 1),
    (0, 0, 0.86),
    (0, 0, 0.72),
    *((x, y, 0.83) for x in (-0.12, 0.12) for y in (-0.12, 0.12)),
]
_NEIGHBOURS, _REFINED, _LIKELY, _POSSIBLE = 10, 3, 0.75, 0.5
# A family's own distances are at most the first, and its distance to the rest is `_APART` times
# theirs. Any distance below the second is noise.
_FARTHEST, _NOISE, _APART = 0.45, 0.025, 2
_MOST_COPIES, _FEW_COPIES = 64, 8
LEVELS = 6  # As many doublings as fit between noise and the farthest copy, and the identical.
_BLOCK = 1024


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A label for each of `count` items, shared by those that the pairs connect."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def find_families(
    fingerprints: np.ndarray, sketches: np.ndarray, aspects: np.ndarray
) -> np.ndarray:
    """Labels, [images, levels], that a family shares. Those of later levels may hold several.

    `aspects` are widths over heights.
    """
    _, originals, exact = np.unique(fingerprints, return_index=True, return_inverse=True)
    pairs = _Pairs(sketches[originals], aspects[originals])
    families = _isolated(len(originals), pairs.pictures, pairs.distances)
    # First each picture's nearest, and then what lies nearest outside each family.
    for least, level in ((_LIKELY, 0), (_POSSIBLE, 1), (_POSSIBLE, -1)):
        ends = families[pairs.pictures, level]
        is_open = (ends[:, 0] != ends[:, 1]) & (pairs.scores >= least)
        counts = (np.bincount(families[:, level])[ends] > 1) | (level == 0)
        ranks = _ranks(ends[is_open].ravel()).reshape(-1, 2)
        pairs.refine(np.flatnonzero(is_open)[((ranks < _REFINED) & counts[is_open]).any(1)])
        families = _isolated(len(originals), pairs.pictures, pairs.distances)
    return np.asarray(families[exact])


def as_copies(families: np.ndarray, labels: Sequence[str | None]) -> np.ndarray:
    """A label for each image, shared by its copies: its widest family that is not much of a class.

    One that is holds parts of one kind. An image with no label counts for no class.
    """
    copies = families[:, 0]  # Identical pictures.
    originals = np.unique(copies, return_index=True)[1].tolist()
    originals = [index for index in originals if labels[index] is not None]
    names = [labels[index] for index in originals]
    sizes = Counter(names)
    for wider in families.T[1:]:
        kinds = [
            family
            for (family, name), count in Counter(
                zip(wider[originals].tolist(), names, strict=True)
            ).items()
            if count > max(_FEW_COPIES, sizes[name] / 3) or count > max(2, sizes[name] / 2)
        ]
        copies = np.where(np.isin(wider, kinds), copies, wider)
    return copies


class _Pairs:
    """Each picture with those few that look most like it, the likeliest first.

    Attributes:
        pictures: [pairs, 2].
        scores: their correlations at the best turn.
        distances: infinite until they are refined.
    """

    def __init__(self, sketches: np.ndarray, aspects: np.ndarray) -> None:
        owners, ellipses, rings, whole = _views(sketches, aspects)
        keys = np.concatenate(
            [turn_free_keys(rings[rows].astype("f")) for rows in _blocks(len(rings))]
        )
        cv2.setRNGSeed(0)
        index = cv2.flann.Index(keys[:whole], {"algorithm": 1, "trees": 4})

        def compare(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            nearest, _ = index.knnSearch(keys[rows], min(whole, _NEIGHBOURS), params={"checks": 48})
            views = np.column_stack([np.repeat(rows, nearest.shape[1]), nearest.ravel()])
            is_other = (views[:, 1] >= 0) & (owners[views[:, 0]] != owners[views[:, 1]])
            views = views[is_other]
            views = views[_ranks(views[:, 0]) < np.where(views[:, 0] < whole, _NEIGHBOURS, 2)]
            return views, *best_turns(*(rings[each].astype("float32") for each in views.T))

        found = zip(*overlapped(compare, _blocks(len(keys))), strict=True)
        views, scores, turns = map(np.concatenate, found)
        order = np.argsort(-scores, kind="stable")
        numbers = np.sort(owners[views[order]], 1) @ (len(sketches), 1)
        order = order[np.sort(np.unique(numbers, return_index=True)[1])]  # Each pair's best views.
        self.pictures, self.scores = owners[views[order]], scores[order]
        self.distances = np.full(len(order), np.inf)
        self._sketches, self._turns, self._ellipses = sketches, turns[order], ellipses[views[order]]

    def refine(self, rows: np.ndarray) -> None:
        def one(row: int) -> float:
            part, whole = self._sketches[self.pictures[row]]
            (middle, radii), (_, whole_radii) = self._ellipses[row]
            return distance(
                whole, part, radii[:, None] * self._turns[row].T / whole_radii, RADIUS * middle
            )

        rows = rows[np.isinf(self.distances[rows])]
        blocks = [rows[block] for block in _blocks(len(rows))]
        self.distances[rows] = np.concatenate(list(overlapped(lambda b: list(map(one, b)), blocks)))


def _views(
    sketches: np.ndarray, aspects: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Each view's picture, ellipse and rings, and how many of the first show a whole picture."""
    # A picture may have been squashed to a square, or turned in its own shape.
    steps = np.rint(10 * np.log(aspects)).clip(-7, 7)
    shapes = [(np.arange(len(sketches)), np.ones(2))]
    shapes += [
        (np.flatnonzero(steps == s), np.minimum(1, np.exp([-s / 10, s / 10])))
        for s in np.unique(steps)
        if s
    ]
    kinds = [
        (rows[block], np.array([(x, y), radius * radii]))
        for x, y, radius in _PARTS
        for rows, radii in (shapes if not x else shapes[:1])
        for block in _blocks(len(rows))
    ]
    rings = [on_rings(sketches[rows], ellipse).astype("float16") for rows, ellipse in kinds]
    ellipses = np.repeat([ellipse for _, ellipse in kinds], [len(rows) for rows, _ in kinds], 0)
    owners = np.concatenate([rows for rows, _ in kinds])
    return owners, ellipses.astype("float32"), np.concatenate(rings), sum(len(r) for r, _ in shapes)


def _blocks(count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), count // _BLOCK + 1)


def _ranks(items: np.ndarray) -> np.ndarray:
    """How many equal items come before each."""
    order, ranks = np.argsort(items, kind="stable"), np.empty(len(items), int)
    ranks[order] = np.arange(len(items)) - np.searchsorted(items[order], items[order])
    return ranks


def _isolated(count: int, pairs: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Joins pictures from the nearest up, and keeps each cluster that stood well apart."""
    from scipy.cluster.hierarchy import DisjointSet

    clusters, widths, names = DisjointSet(range(count)), np.zeros(count), itertools.count(count)
    families, depths = np.tile(np.arange(count)[:, None], LEVELS), np.zeros(count, int)

    def keep(root: int, nearest_other: float) -> None:
        is_apart = nearest_other >= _APART * max(widths[root], _NOISE)
        if (
            is_apart
            and 1 < clusters.subset_size(root) <= _MOST_COPIES
            and widths[root] <= _FARTHEST
        ):
            members = list(clusters.subset(root))
            depths[members] = depth = min(depths[members].max() + 1, LEVELS - 1)
            families[members, depth:] = next(names)

    order = np.argsort(distances, kind="stable")[: np.sum(distances < _APART * _FARTHEST)]
    for (a, b), gap in zip(pairs[order].tolist(), distances[order].tolist(), strict=True):
        if not clusters.connected(a, b):
            keep(clusters[a], gap)
            keep(clusters[b], gap)
            clusters.merge(a, b)
            widths[clusters[a]] = gap
    for root in {clusters[item] for item in range(count)}:
        keep(root, np.inf)
    return families
