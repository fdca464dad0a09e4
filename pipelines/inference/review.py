"""The before-and-after page: one file, with no script and nothing to fetch."""

import heapq
import itertools
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .. import storage
from ..images.pixels import Decoded, displayable
from ..images.transforms import undo
from ..pages import data_url, render
from .estimate import Estimate

_SIDE, _MOST_SHOWN = 220, 500
_SECTIONS = {
    "straightened": "Straightened",
    "turned": "Turned by quarters",
    "unsure": "Unsure, and copied unchanged",
    "error": "Not usable, and copied unchanged if readable",
}


@dataclass(frozen=True)
class Outcome:
    path: str
    action: str
    estimate: Estimate | None = None
    cause: str = ""
    pictures: tuple[str, ...] = ()


def thumbnails(photo: Decoded, angle_degrees: float, whole: bool) -> tuple[str, ...]:
    """Before and, if there is an angle to undo, after."""
    pictures = [ImageOps.contain(displayable(photo), (2 * _SIDE, 2 * _SIDE))]
    if angle_degrees:
        pictures.append(Image.fromarray(undo(np.asarray(pictures[0]), angle_degrees, whole)))
    return tuple(data_url(ImageOps.contain(each, (_SIDE, _SIDE))) for each in pictures)


class Review:
    """Keeps the least sure photos of each kind, so that the page stays small enough to open."""

    def __init__(self) -> None:
        self._kept: dict[str, list[tuple[float, int, Outcome]]] = defaultdict(list)
        self._numbers = itertools.count(0, -1)

    def add(self, outcome: Outcome) -> None:
        if outcome.action in _SECTIONS:
            heap = self._kept[outcome.action]
            sure = outcome.estimate.confidence if outcome.estimate else 0
            push = heapq.heappush if len(heap) < _MOST_SHOWN else heapq.heappushpop
            push(heap, (-sure, next(self._numbers), outcome))

    def write(self, folder: Path, actions: Counter[str]) -> Path:
        names = (f"review{f'-{n}' if n > 1 else ''}.html" for n in itertools.count(1))
        file = next(folder / name for name in names if not os.path.lexists(folder / name))
        sections = [
            (
                title,
                actions[action],
                [each for *_, each in sorted(self._kept[action], reverse=True)],
            )
            for action, title in _SECTIONS.items()
            if actions[action]
        ]
        page = render("review", actions=actions, sections=sections)
        storage.write_text(file, page, new=True)
        return file
