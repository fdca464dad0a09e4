"""What classes mean beside each other: which are positive, and whether they are ordered grades."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import UserError, match_name
from .manifest import fold

_MOST_GRADES = 7  # More classes that differ only in a number are likelier to be codes.
_NONE = "(no|none|normal|healthy)( .*)?"
_SCALES = (
    (_NONE, "minimal", "mild", "moderate", "severe", "very severe", "proliferat.*"),
    (_NONE, "very low", "low", "medium", "high", "very high"),
    (_NONE, "early", "intermediate", "advanced", "late"),
)


def positive_named(given: str, classes: Sequence[str]) -> str:
    """The class that `given` means, or the several, with commas between them."""
    names = [given] if fold(given) in map(fold, classes) else given.split(",")
    found = {match_name(name, classes, "class") for name in names if name.strip()}
    if len(found) in (0, len(classes)) and len(classes) > 1:
        raise UserError(f"--positive needs some of the classes but not all, and got {given!r}.")
    return ",".join(sorted(found))


def flagged_among(
    classes: Sequence[str], positive: str | None, normal: str | None = None
) -> np.ndarray:
    """Whether each class is one that a threshold looks for."""
    if normal:
        return np.array([name != normal for name in classes])
    named = [positive] if positive in classes else (positive or "").split(",")
    return np.array([name in named for name in classes])


def grades_of(classes: Sequence[str], given: Sequence[str] | None = None) -> np.ndarray | None:
    """Each class's rank from 0, if they are ordered: as `given`, or by a number or word in them."""
    if given:
        order = [match_name(name, classes, "class") for name in given]
        if sorted(order) != sorted(classes):
            raise UserError(f"--grades needs each class once: {', '.join(classes)}.")
        return np.array([order.index(name) for name in classes])
    if not 3 <= len(classes) <= _MOST_GRADES:
        return None
    plain = [re.sub(r"[\W_]+", " ", fold(name)).strip() for name in classes]
    numbers = [re.findall(r"\d+", name) for name in classes]
    readings = [[_step(name, scale) for name in plain] for scale in _SCALES]
    one_stem = len({re.sub(r"\d+", "", name) for name in plain}) == 1
    if all(len(each) == 1 for each in numbers) and one_stem:
        readings.append([int(each[0]) for each in numbers])
    for steps in readings:
        if min(steps) >= 0 and len(set(steps)) == len(steps):
            return np.argsort(np.argsort(steps))
    return None


def _step(name: str, scale: Sequence[str]) -> int:
    words = name.lstrip("0123456789 ")
    return next((n for n, each in enumerate(scale) if re.fullmatch(each, words)), -1)
