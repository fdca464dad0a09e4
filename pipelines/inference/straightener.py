"""A straightener in Python: `load_straightener().estimate(photo)`."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import frozen, keras
from ..data.preprocess import ImageLike, ImageSpec
from ..errors import UserError, match_name
from ..images.decode import decode, read_bytes
from ..images.pixels import Decoded, displayable
from ..images.transforms import turned_disc, working_size
from ..runs.folder import RunFolder
from ..settings import StraightenerConfig, check_settings
from .estimate import MODES, MOST_TILT_DEGREES, Estimate, from_distribution
from .keras_engine import load_model, loading_weights
from .search import GRID, bayesian, exhaustive

from keras_recnn.upright import RotationDetector, UprightEstimator, pretrained_estimator
from keras_recnn.upright.estimator import PASSES

SEARCHES = ("bayes", "exhaustive")
_BATCH = 12


class Straightener:
    """The direct estimator, or a detector with its search. It is safe to share between threads."""

    def __init__(self, model: UprightEstimator | RotationDetector) -> None:
        self.model, self.size = model, model.input_shape[1]
        self.is_direct = isinstance(model, UprightEstimator)
        self.spec = ImageSpec(self.size if self.is_direct else working_size(self.size), "disc")
        self.graph = frozen(
            model.variables, self._with_passes if self.is_direct else model, model.input_shape[1:]
        )

    def _with_passes(self, images: Any) -> dict[str, Any]:
        votes = self.model.votes(images)
        return self.model.conclude(votes) | {"passes": keras.ops.where(votes["voted"], PASSES, 1)}

    def open(self, photo: ImageLike | Decoded) -> Decoded:
        """The photo as its EXIF asks. A large JPEG is decoded at a fraction of its size."""
        if isinstance(photo, str | os.PathLike | bytes):
            data = photo if isinstance(photo, bytes) else read_bytes(photo)
            return decode(data, least_side=2 * self.spec.size).measured()
        return photo if isinstance(photo, Decoded) else self.spec.open(photo)

    def prepare(self, photo: ImageLike | Decoded) -> np.ndarray:
        """The middle square, small and in 8-bit RGB."""
        square = Decoded(self.spec.resized(self.open(photo)), "array")
        return np.asarray(displayable(square))

    def estimate(
        self, photo: ImageLike | Decoded, mode: str = "any", search: str = "bayes"
    ) -> Estimate:
        """Takes a path, encoded bytes, a PIL image or an array.

        Args:
            mode: "any" angle, "quarters" only, or a small "tilt" only.
            search: for a detector, "bayes" or "exhaustive".
        """
        mode, search = match_name(mode, MODES, "mode"), match_name(search, SEARCHES, "search")
        return self.estimate_prepared(self.prepare(photo), mode, search)

    def estimate_prepared(
        self, square: np.ndarray, mode: str = "any", search: str = "bayes"
    ) -> Estimate:
        if self.is_direct:
            # One at a time, so that only the photos that need more passes get them.
            found = {k: v.numpy()[0] for k, v in self.graph(square[None].astype("float32")).items()}
            angle, confidence = float(found["angle"]), float(found["confidence"])
            return from_distribution(
                found["distribution"], angle, confidence, mode, int(found["passes"])
            )
        grids = {"quarters": GRID % 90 == 0, "tilt": np.abs(GRID) <= MOST_TILT_DEGREES}
        score: Callable[[np.ndarray], np.ndarray] = functools.partial(self.scores, square)
        if mode == "any" and search == "bayes":
            best = bayesian(score, float(self.model.threshold.numpy()))
        else:
            best = exhaustive(score, GRID[grids.get(mode, slice(None))])
        return Estimate(best.angle, 1 - best.score, evaluations=best.evaluations)

    def scores(self, square: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """A detector's scores for a prepared photo, with each of these angles undone."""
        views = np.stack([turned_disc(square, -a, self.size) for a in angles], dtype="float32")
        batches = np.array_split(views, -(-len(views) // _BATCH))
        return np.concatenate([self.graph(batch).numpy() for batch in batches])


def load_straightener(
    run: str | os.PathLike[str] | None = None, weights: str | os.PathLike[str] | None = None
) -> Straightener:
    """Opens a run of `recnn upright train`, or else the straightener that comes with the package.

    Args:
        weights: for that one, a copy of the `model.safetensors` of facebook/dinov2-small, where the
            Hugging Face Hub cannot be reached.
    """
    return Straightener(load_upright_model(run, weights))


def load_upright_model(
    run: str | os.PathLike[str] | None, weights: str | os.PathLike[str] | None = None
) -> Any:
    if run is not None:
        if weights is not None:
            raise UserError("A run holds its own weights; leave out --weights.")
        return load_model(RunFolder.finished_at(run, StraightenerConfig).model_file)
    with loading_weights():
        return pretrained_estimator(check_settings({"weights": weights}).get("weights", "imagenet"))
