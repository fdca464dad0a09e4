"""How long the rest of an `auto` run will take, from three things that are timed on this machine.

Those are a view through the trunk, reading one file, and the Python that builds and traces a model.
The factors between them and each step come from the time lines of whole runs.
"""

import functools
import time
from dataclasses import dataclass

import numpy as np

from ...evaluation.angles import quick_count
from ...inference.keras_engine import batch_size
from ...parallel import batches_in_flight, cores, overlapped
from .rung import Rung

_USUAL_SIZE = 192
_PICTURES = 36  # That the report and TensorBoard show.
# In views at the same size.
_CACHED_VIEW, _INSTANCE_EXAMPLE, _MEMORY_VIEW, _TUNING_EXAMPLE = 1.35, 0.2, 1.0, 4.5
# In views at the usual size.
_DISCRIMINANTS, _DISCRIMINANT_ROW, _MEMORY = 900, 0.25, 1200
# In setups.
_FIT, _TUNING, _EXPORT = 1.5, 5.0, 3.5


@dataclass(frozen=True)
class Effort:
    """
    Attributes:
        cached_views, views: of each image, for training and for each answer.
        thorough: the key instances train long, and a flawless class gets a memory.
    """

    size: int
    cached_views: int
    views: int
    thorough: bool

    def epoch_size(self, images: int) -> int:
        """Of the key instances."""
        return max(3200, images) if self.thorough else 640


class Costs:
    def __init__(self, first: Rung) -> None:
        self.first, self.setup = first, first.setup_seconds
        self.known, self.tests = len(first.labels), len(first.dataset.split("test").samples)

    @functools.cached_property
    def _usual_view(self) -> float:
        model, trunk = self.first.engine.model, self.first.engine.trunk
        batch = np.zeros((batch_size(model, 1), *model.input_shape[1:]), "float32")
        trunk(batch)
        batches, started = 4 * batches_in_flight(), time.monotonic()
        list(overlapped(trunk, [batch] * batches))
        each = (time.monotonic() - started) / batches / len(batch)
        return each * (_USUAL_SIZE / self.first.spec.size) ** 2

    @functools.cached_property
    def _read(self) -> float:
        spec, samples = self.first.spec, self.first.known.samples
        some, started = samples[:: -(-len(samples) // 4)], time.monotonic()
        for sample in some:
            spec.resized(spec.open(sample.path))
        return (time.monotonic() - started) / len(some) / cores()

    def _view(self, size: int) -> float:
        return self._usual_view * (size / _USUAL_SIZE) ** 2

    def of(self, effort: Effort, rung: Rung) -> float:
        """The seconds to the end of a run with this `effort`, once it has come as far as `rung`."""
        view, seconds, cached = self._view(effort.size), self.to_finish(effort), rung.views
        if effort.size != rung.spec.size:
            seconds += self.setup + (self.known + self.tests) * (self._read + view / 4)
            cached = 0
        if effort.cached_views > cached or effort.thorough:
            seconds += self.known * (effort.cached_views - cached) * _CACHED_VIEW * view
            rows = self.known * effort.cached_views
            seconds += (_DISCRIMINANTS + rows * _DISCRIMINANT_ROW) * self._usual_view
        examples = (
            rung.config.fit.epochs * effort.epoch_size(self.known) * bool(np.ptp(rung.labels))
        )
        seconds += _FIT * self.setup * bool(examples)
        seconds += (examples + self.known * effort.views) * _INSTANCE_EXAMPLE * view
        if effort.thorough and rung.may_remember:
            seconds += _MEMORY * self._usual_view + self.known * effort.views * _MEMORY_VIEW * view
        return seconds

    def to_finish(self, effort: Effort, passes: float = 1) -> float:
        """Of the test, the report and the export, if a view costs this many of the trunk's."""
        turned = quick_count(self.tests)
        passes += _MEMORY_VIEW * (effort.thorough and self.first.may_remember)
        views = (self.tests + 8 * turned + _PICTURES) * effort.views * passes
        return (
            _EXPORT * self.setup
            + views * self._view(effort.size)
            + 2 * (turned + _PICTURES) * self._read
        )

    def tuning_examples(self, effort: Effort, seconds: float) -> int:
        """How many the later blocks can be tuned on, so that the run ends within `seconds`."""
        view, checked = self._view(effort.size), len(self.first.known.split("validation").samples)
        fixed = _TUNING * self.setup + self.to_finish(effort, 2) + 4 * checked * effort.views * view
        return max(0, int((seconds - fixed) / (_TUNING_EXAMPLE * view)))
