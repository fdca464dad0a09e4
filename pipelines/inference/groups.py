"""One answer for each patient or scene, from those of its images."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..data.meanings import flagged_among, grades_of
from .engine import Engine, Outputs, join, rows_of


class Groups:
    """Where some classes are worse than others, a group is as bad as its worst image.

    Otherwise its images vote. With several labels an image, it has all that any image has.

    Attributes:
        members: the numbers of each group's images, by its name. An image with no name has none.
    """

    def __init__(self, names: Sequence[str], engine: Engine, positive: str | None = None) -> None:
        self.members: dict[str, list[int]] = defaultdict(list)
        for number, name in enumerate(names):
            if name:
                self.members[name].append(number)
        classes, normal = engine.classes, None if positive else engine.normal
        ranks = grades_of(classes, engine.grades)
        flagged = flagged_among(classes, positive or engine.positive, normal)
        self._severity = len(classes) * flagged + (0 if ranks is None else ranks)
        self.rule = "what most of its images get"
        if engine.multi_label or self._severity.any():
            self.rule = "all its images' labels" if engine.multi_label else "its worst image's"

    def answers(self, outputs: Outputs) -> Outputs:
        return join(
            (self._answer(rows_of(outputs, rows)) for rows in self.members.values()), outputs
        )

    def _answer(self, own: Outputs) -> Outputs:
        probabilities = own["probabilities"]
        answer = {name: values.max(0, keepdims=True) for name, values in own.items()}
        if "present" in own:
            sure = np.where(answer["present"], answer["probabilities"], 1 - answer["probabilities"])
            return answer | {"confidence": sure.min(1)}
        if self._severity.any():
            worst = np.lexsort((probabilities @ self._severity, self._severity[own["index"]]))[-1:]
            index, probabilities = own["index"][worst], probabilities[worst]
        else:
            probabilities = probabilities.mean(0, keepdims=True)
            votes = np.bincount(own["index"], minlength=probabilities.size)
            index = (votes + probabilities / 2).argmax(1)
        return answer | {
            "index": index,
            "probabilities": probabilities,
            "confidence": probabilities[0, index],
        }

    def truths(self, labels: np.ndarray) -> np.ndarray:
        """By the same rule. Instead of a vote, a group of mixed classes gets -1."""

        def truth(own: np.ndarray) -> np.ndarray:
            if own.ndim == 2:
                return np.asarray(own.max(0))
            if self._severity.any() or not np.ptp(own):
                return np.asarray(own[self._severity[own].argmax()])
            return np.array(-1)

        return np.array([truth(labels[rows]) for rows in self.members.values()])
