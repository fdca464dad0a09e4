"""`RECNNClassifier`: training and prediction as a scikit-learn estimator."""

import os
import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from .. import storage
from ..data.manifest import JOINER
from ..errors import UserError
from ..images.decode import from_pillow
from ..inference.loading import load_run
from ..inference.prediction import Prediction
from ..inference.predictor import Predictor
from .train import train


class RECNNClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of images that answers the same however they are turned.

    `X` is a list of paths, PIL images or arrays, or one array of [images, height, width] or
    [images, height, width, bands]. Floats are taken as measurements; pass uint8 for photos. `y` has
    a label for each image, or a row of 0 and 1 if an image may have several.

    Each argument is that of `train`, where None leaves it to the recipe.

    Args:
        random_state: the seed.
        settings: any further keywords of `train`.

    Attributes:
        classes_: the labels, in the order of the columns of `predict_proba`.
        model_: the bytes of the trained `model.keras`.
        metrics_: the content of the run's `metrics.json`.
    """

    def __init__(
        self,
        *,
        recipe: str | None = None,
        backbone: str | None = None,
        image_size: int | None = None,
        field: str | None = None,
        mirror: bool | None = None,
        views: int | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        time_limit: float | None = None,
        random_state: int | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.recipe, self.backbone, self.image_size = recipe, backbone, image_size
        self.field, self.mirror, self.views = field, mirror, views
        self.epochs, self.learning_rate, self.time_limit = epochs, learning_rate, time_limit
        self.random_state, self.settings = random_state, settings

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learns from all the images. Those of one of the `groups` are held out together."""
        images, y = _images(X), np.asarray(y)
        check_classification_targets(y)
        if len(y) != len(images) or (groups is not None and len(groups) != len(y)):
            raise UserError(
                f"`y` and `groups` need one entry for each of the {len(images)} images."
            )
        multi = y.ndim == 2 and y.shape[1] > 1
        self.classes_ = np.arange(y.shape[1]) if multi else np.unique(y)
        has = y > 0 if multi else y.reshape(-1, 1) == self.classes_
        # The names sort as the classes do, and say which is which in a message.
        names = np.array([f"{n:05d} {c}".replace(JOINER, "") for n, c in enumerate(self.classes_)])
        own = self.get_params()
        seed, further = own.pop("random_state"), own.pop("settings") or {}
        own |= {"seed": seed, **further}
        for name in own.keys() & {"positive", "normal"}:
            own[name] = ",".join(names[np.isin(self.classes_, own[name])]) or own[name]
        units = np.unique(np.arange(len(y)) if groups is None else groups, return_inverse=True)[1]
        with tempfile.TemporaryDirectory(prefix="recnn-") as folder:
            rows = [
                (
                    _as_file(image, Path(folder, f"{n:07d}")),
                    JOINER.join(names[row]) + JOINER * multi,
                    f"g{unit}",
                )
                for n, (image, row, unit) in enumerate(zip(images, has, units, strict=True))
            ]
            storage.write_csv(
                table := Path(folder, "images.csv"), [("path", "label", "group"), *rows]
            )
            own["group_column"] = "none" if groups is None else "group"
            fixed = {"class_names": "all", "multi_label": multi, "test_fraction": 0, "lean": True}
            run = train(table, out=Path(folder, "run"), **own | fixed)
            self.model_, self.metrics_ = run.model_file.read_bytes(), run.metrics()
        self._predictor: Predictor | None = None
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each image's label. It follows the class weights, so it need not be the most probable."""
        answers = self._answers(X)
        said = np.array([[name in each.labels for name in each.probabilities] for each in answers])
        return said.astype(int) if "thresholds" in self.metrics_ else self.classes_[said.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, [images, classes]."""
        each = np.array([list(answer.probabilities.values()) for answer in self._answers(X)])
        return each if "thresholds" in self.metrics_ else each / each.sum(1, keepdims=True)

    def _answers(self, X: Any) -> list[Prediction]:
        check_is_fitted(self)
        if self._predictor is None:
            with tempfile.TemporaryDirectory(prefix="recnn-") as folder:
                (file := Path(folder, "fitted.keras")).write_bytes(self.model_)
                self._predictor = load_run(file)
        return self._predictor.predict(_images(X))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_predictor": None}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.string = tags.classifier_tags.multi_label = True
        return tags


def _images(X: Any) -> list[Any]:
    if isinstance(X, np.ndarray) and X.dtype.kind in "uif" and X.ndim < 3:
        raise UserError(f"`X` needs the shape [images, height, width], but got {X.shape}.")
    return list(np.ravel(X) if hasattr(X, "columns") else X)


def _as_file(image: Any, stem: Path) -> str:
    if isinstance(image, str | os.PathLike):
        return os.path.abspath(image)  # noqa: PTH100
    if isinstance(image, bytes):
        stem.write_bytes(image)
        return str(stem)
    pixels = (
        from_pillow(image, "PIL").pixels if isinstance(image, Image.Image) else np.asarray(image)
    )
    pixels = np.atleast_3d(pixels if pixels.dtype.itemsize < 8 else pixels.astype("float32"))
    layout: Any = {"planarconfig": "contig"} if pixels.shape[-1] > 1 else {}
    tifffile.imwrite(
        file := stem.with_suffix(".tif"), pixels.squeeze(), photometric="minisblack", **layout
    )
    return str(file)
