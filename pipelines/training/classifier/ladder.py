"""How much effort an `EvidenceHead` gets: start cheap, and go on only while mistakes are left.

The choices rest on the cross-validated linear classifiers, which take seconds to fit. Those cannot
tell what small flaws gain from pixels, so hard data with a flawless class always gets more. A time
limit rules out the steps that do not fit in it, and lets easy data take those that do.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...console import say
from ...data.dataset import Dataset
from ...data.split import assign_folds
from ...settings import ClassifierConfig, backbone_catalogue
from ..budget import Budget
from ..kept_features import KeptFeatures
from .costs import Costs, Effort
from .model import FOLDS
from .rung import Rung

EASY_AUC = 0.99
_EASY_FLAWS_AUC = 0.998  # The coarse maps reach 0.99 without being able to point at a flaw.
_RIDGE, _HARD_RIDGE = 0.3, 1.0  # Where classes overlap, the discriminants need more restraint.
_FEWEST_VIEWS = 1800  # Of a small set: fewer would save next to no time.
_FINER_LOSS = 0.95  # The share of the log loss below which a finer picture is worth its cost.
_SMALLER_SIZES = (128, 96)


class Ladder:
    """Climbs as far as the data and the time call for.

    Attributes:
        rung, effort: what has been chosen so far.
        hard: whether cross-validation left mistakes.
        tried: each step, with its cross-validated AUC.
        kept: the features of each size that was tried.
        why: the reason for going no further.
    """

    def __init__(
        self, config: ClassifierConfig, dataset: Dataset, folder: Path, budget: Budget
    ) -> None:
        self.config, self.folder, self.budget = config, folder, budget
        known, model = dataset.split("train", "validation"), config.model
        folds = assign_folds(known.samples, known.copies, FOLDS, config.fit.seed)
        self.rung, self.tried = Rung(config, dataset, folds), dict[str, str]()
        self.kept = dict[int, KeptFeatures]()
        self.costs, self.hard = Costs(self.rung), dataset.normal is not None
        cached = min(model.max_cached_views, round(_FEWEST_VIEWS / len(folds)))
        cached = min(max(config.fit.cached_views, cached), self.rung.most_views)
        self.effort = Effort(self.rung.spec.size, cached, config.rotation.views, self.hard)
        self.why = "the recipe has no more to try"
        if budget.seconds:
            self._start_within_limit()
        if not self.hard:
            self._validate(self.rung, self.effort.cached_views)
            easy = _EASY_FLAWS_AUC if self.rung.may_remember else EASY_AUC
            self.hard = bool(budget.settle("hard", lambda: not self.rung.auc >= easy))
        if self.hard or budget.seconds:
            self._go_on()
        else:
            self.why = "more would not help"

    def _start_within_limit(self) -> None:
        """Takes fewer views and pixels than the recipe starts with, if it must."""
        model, first, efforts = self.config.model, self.effort, [self.effort]
        if model.max_cached_views:
            efforts += [replace(first, cached_views=n) for n in range(first.cached_views)[:0:-1]]
        entry = backbone_catalogue()[model.backbone]
        if model.max_image_size and not entry.keys() & {"size_step", "min_size"}:
            efforts += [replace(efforts[-1], size=n) for n in _SMALLER_SIZES if n < first.size]

        def choose() -> int:
            needed = np.array([self.costs.of(each, self.rung) for each in efforts])
            if (needed <= self.budget.left).any():
                return int((needed <= self.budget.left).argmax())
            least = float(self.budget.seconds or 0) - self.budget.left + needed.min()
            say(f"Note: the cheapest run takes about {least:.0f} s here, past the --time-limit.")
            return int(needed.argmin())

        if (effort := efforts[self.budget.settle("start", choose)]).size != first.size:
            self.rung = self._rung_at(effort.size)
        self.effort = effort

    def _go_on(self) -> None:
        model, first = self.config.model, self.rung
        if self.hard:
            self._take(thorough=True)
        larger = replace(self.effort, size=self._larger_size())
        if larger.size > self.effort.size and self._affords(larger):
            finer = self._rung_at(larger.size)
            if not (better := self.hard and first.normal is not None):
                # One view must do better than several of the smaller size.
                self._validate(finer, 1)
                better = bool(
                    self.budget.settle("finer", lambda: finer.loss < _FINER_LOSS * first.loss)
                )
            if better:
                self.rung, self.effort = finer, larger
        if self.config.rotation.pose == "canonical":
            self._take(views=max(self.effort.views, model.max_views))
        most = min(model.max_cached_views, self.rung.most_views)
        self._take(cached_views=max(self.effort.cached_views, most))
        if self.effort.thorough or self.rung.views != self.effort.cached_views:
            self._validate(
                self.rung, self.effort.cached_views, _HARD_RIDGE if self.hard else _RIDGE
            )

    def _take(self, **more: int) -> None:
        if (effort := replace(self.effort, **more)) != self.effort and self._affords(effort):  # type: ignore[arg-type]
            self.effort = effort

    def _affords(self, effort: Effort) -> bool:
        if not (fits := self.budget.allows(str(effort), lambda: self.costs.of(effort, self.rung))):
            self.why = "more would pass the time limit"
        return fits

    def _rung_at(self, size: int) -> Rung:
        return Rung(self.config, self.rung.dataset.at_size(size), self.rung.folds)

    def _validate(self, rung: Rung, views: int, ridge: float = _RIDGE) -> None:
        rung.climb(views, ridge, self.folder, self.budget.workers)
        self.kept |= {rung.spec.size: rung.kept}
        self.note(f"{rung.spec.sides} px with {views} view{'s' * (views > 1)}", rung.auc)

    def note(self, step: str, auc: float = math.nan) -> None:
        self.tried[step] = step if math.isnan(auc) else f"{step} (AUC {auc:.4f})"

    @property
    def summary(self) -> str:
        return (
            f"Tried, on images held out: {'; '.join(self.tried.values())}. Stopped, as {self.why}."
        )

    def _larger_size(self) -> int:
        """The usual side of the images, within what the recipe and the backbone allow."""
        entry, info = backbone_catalogue()[self.config.model.backbone], self.rung.known.info
        sides = np.sqrt(1.0 * info["height"] * info["width"])
        if self.config.rotation.field == "disc":
            sides = np.minimum(info["height"], info["width"])
        step = math.lcm(32, entry.get("size_step", 1))
        most = min(self.config.model.max_image_size, entry.get("max_size", 1024)) // step
        return step * min(round(float(np.median(sides)) / step), most)
