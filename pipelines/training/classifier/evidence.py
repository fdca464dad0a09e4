"""A frozen trunk under an `EvidenceHead`, fitted on the training and validation images together.

Each of its parts is fitted without each fold of them too. The answers of those that did not see an
image stand in for validation images: they set the parts' gains, the calibration and the threshold.
"""

import math
from typing import Any

import numpy as np

from ...backend import tf, traced
from ...console import say
from ...data.dataset import Dataset
from ...data.fingerprints import save_fingerprints
from ...inference.engine import Outputs
from ...inference.keras_engine import KerasEngine
from ...runs.folder import RunFolder
from ...settings import ClassifierConfig
from ..budget import Budget
from ..precision import building_in
from ..trainer import Trainer
from .calibration import fit_familiarity, fit_share, fit_stack, fit_temperature, stacked
from .discriminant import FORMS
from .ladder import EASY_AUC, Ladder
from .memory import Memory, with_unseen_flaws
from .model import FOLDS, announce, build_instances, with_novelty, with_tuned
from .rung import mean_auc
from .task import FIGURES, ClassifierTask, fusion_objective
from .tuning import can_tune, tune

from keras_recnn import Classifier
from keras_recnn.models.evidence import POOLINGS

_DROPOUT_MASKS = 4093
_MEMORY_CELLS, _NORMAL_MEMORY_CELLS = 1536, 3072  # For each fold, without and with --normal.
_WATCHED_IMAGES = 384  # That are validated after each epoch.
_FEWEST_VALIDATION = 30
_ZOOM_SHARE = 0.5  # Of the evidence. If the centre has more, tuning looks only there.
_FEWEST_TUNING, _MOST_TUNING = 1200, 4500  # Examples, of which the most is at 192 px.


class InstanceTrainer(Trainer):
    """The key instances. Each of their heads learns from the examples that are not in its fold."""

    def __init__(self, task: "EvidenceTask") -> None:
        super().__init__()
        self.instances = build_instances(task.config.ablation, len(task.class_weights))
        self.instances.build((None, *task.rung.cell_shape))
        self.fusion_loss = task.loss
        self.compile_for(task.config.fit, task.steps, FIGURES)

    def pairs(self, model: Classifier) -> list[tuple[Any, Any]]:
        return list(zip(model.head.instances.weights, self.instances.weights, strict=True))

    def call(self, cells: Any) -> Any:
        return self.instances(cells)

    def objective(self, labels: Any, outputs: Any, weights: Any) -> tuple[Any, dict[str, Any]]:
        logits, weights = tf.reshape(outputs, (-1, *outputs.shape[2:])), tf.reshape(weights, [-1])
        loss, figures = fusion_objective(
            self.fusion_loss, tf.repeat(labels, FOLDS, 0), logits, weights
        )
        return loss, figures | {"accuracy": weights * figures["accuracy"]}


class EvidenceTask(ClassifierTask):
    def __init__(
        self, config: ClassifierConfig, dataset: Dataset, run: RunFolder, budget: Budget
    ) -> None:
        self.ladder = Ladder(config, dataset, run.checkpoint / "features", budget)
        self.rung = rung = self.ladder.rung
        effort, self.budget = self.ladder.effort, budget
        super().__init__(config, rung.engine, rung.dataset, run, rung.known, rung.known)
        announce(config, self.model, self.train, budget.workers.replicas)
        self.model.views = self.model.count_views(effort.views)
        seeks_flaws = effort.thorough and (config.ablation.head != "pool" or dataset.normal)
        self.normal = rung.normal if seeks_flaws else None
        self.model.head.seeks_flaws = self.normal is not None
        self.remembers = bool(seeks_flaws and rung.may_remember)
        # With flawless images alone there is nothing to tell them from.
        self.epoch_size = effort.epoch_size(len(self.labels)) if np.ptp(self.labels) else 0
        instances = self.model.head.instances
        self._find = traced(lambda cells: instances(cells), tf.TensorSpec((None, *rung.cell_shape)))
        self._watched = self.some_of_each(_WATCHED_IMAGES, 1)
        self._logits, self._results = np.zeros(0), dict[str, Any]()

    def _balanced_rows(self) -> np.ndarray:
        """Rows of the features, each class in turn, without views that may have lost a flaw."""
        rung, random, rows = self.rung, np.random.default_rng([self.config.fit.seed, 2]), []
        fit, members = self.config.fit, self.members()
        length = math.ceil(fit.epochs * self.steps * fit.batch_size / len(members))
        flawless = len(self.class_weights) if self.multi_label else self.normal
        for label, images in enumerate(members):
            views = np.flatnonzero(rung.whole[: rung.views] | (flawless in (None, label)))
            own = views[:, None] * len(self.labels) + images
            rows.append(np.resize(random.permutation(own.ravel()), length))
        return np.stack(rows, 1).ravel()

    def build_trainer(self) -> InstanceTrainer:
        with building_in("float32"):
            return InstanceTrainer(self)

    def load(self, rows: Any, places: Any) -> tf.data.Dataset:
        rate, random = self.config.model.dropout, np.random.default_rng([self.config.fit.seed, 4])
        masks = (random.random((_DROPOUT_MASKS, 1, 1, self.rung.cell_shape[-1])) >= rate) / (
            1 - rate
        )
        mask = tf.gather(masks.astype("f"), places % _DROPOUT_MASKS)
        examples = self._balanced_rows()
        rows = tf.gather(examples, places % len(examples))
        images = rows % len(self.labels)
        weights = tf.one_hot(tf.gather(self.rung.folds, images), FOLDS, 0.0, FOLDS / (FOLDS - 1))
        return self.rung.features.read(rows, "fine").map(
            lambda fine: (
                self.rung.cells(fine) * mask,
                tf.gather(self.labels, images),
                weights,
            )
        )

    def _instance_logits(self, views: np.ndarray, images: np.ndarray) -> np.ndarray:
        """[images, 2, classes], each by the head that has not seen it."""

        def score(some: np.ndarray, cells: np.ndarray) -> np.ndarray:
            every = self._find(cells).numpy()
            return np.asarray(every[np.arange(len(some)), self.rung.folds[some]])

        return np.asarray(self.rung.over_views(score, views, images).mean(0))

    def validation_figures(self) -> dict[str, float]:
        both = self._instance_logits(np.zeros(1, int), self._watched)
        outputs = {"logits": both[:, 0], "rotation_logits": both[:, 1]}
        return self.figures_of(outputs, self.labels[self._watched])

    def describe(self, figures: dict[str, float]) -> str:
        return f"{super().describe(figures)} by the key instances alone"

    def go_on(self) -> None:
        """Joins the parts, and tunes the later blocks if they leave mistakes."""
        ladder, scored = self.ladder, self.rung.scored
        self._join_parts()
        self.require_distinct_classes(self._logits)
        auc = mean_auc(self.labels[scored], self._logits[scored])
        used = ["key instances"] * bool(self.epoch_size) + ["a memory"] * self.remembers
        ladder.note(" and ".join(used), auc)
        if self.budget.seconds or (
            ladder.hard and self.budget.settle("tune", lambda: auc < EASY_AUC)
        ):
            self._consider_tuning()
        elif auc >= EASY_AUC:
            ladder.why = "more would not help"
        say(ladder.summary)

    def _join_parts(self) -> None:
        rung, head, classes = self.rung, self.model.head, len(self.class_weights)
        views = np.flatnonzero(rung.whole[: rung.views])[: self.model.views]
        everyone = np.arange(len(self.labels))
        parts = [*np.moveaxis(rung.parts[views].mean(0), -1, 0)]
        parts.append(self._instance_logits(views, everyone)[:, 0] if self.epoch_size else parts[0])
        against_normal, seen = -1.0 * (np.arange(classes) == self.normal), 0
        if self.remembers:
            size = _NORMAL_MEMORY_CELLS if self.dataset.normal else _MEMORY_CELLS
            memory = Memory(rung, self.model.views, size)
            seen = len(np.unique(rung.known.units()[rung.scored & (self.labels != self.normal)]))
            parts = [part * bool(seen) for part in parts]
            parts.append(memory.held_out(views)[:, None] * against_normal)
        cases = every, _, _ = np.stack(parts, -1), self.labels, rung.weights
        if self.dataset.normal and self.normal is not None:
            cases = with_unseen_flaws(*cases, self.normal, seen)
        gains, bias, _ = fit_stack(*cases)
        if not self.dataset.normal:  # The stack's prior leaves it too unsure of easy data.
            temperature, _ = fit_temperature(stacked(every, gains, bias), self.labels, rung.weights)
            gains, bias = gains / temperature, bias / temperature
        self._logits = self._frozen_logits = stacked(every, gains, bias)

        means, kernels = head.means.numpy(), head.kernels.numpy()
        for index, (*_, found) in enumerate(rung.linear):
            own = gains[..., FORMS * index : FORMS * (index + 1)]
            forms, biases = (stacked(each, own) for each in found.forms())
            means[index], kernels[index], bias = found.mean, forms, bias + biases
        on_instances = gains[..., FORMS * len(rung.linear)] * np.ones(classes)
        on_novelty, kernels = gains[-1] if self.remembers else 0, self.contrast(kernels)
        for weight, value in (
            (head.means, means),
            (head.kernels, kernels),
            (head.resting, rung.usual_map @ kernels.sum(0)),
            (head.bias, self.contrast(bias)),
            (head.gains, [on_instances, on_novelty * against_normal, [0] * classes]),
        ):
            weight.assign(np.array(value))
        if on_novelty:
            self._adopt(with_novelty(self.model, np.concatenate(memory.folds)))
        names = np.array(
            [*np.repeat(POOLINGS[: len(rung.linear)], FORMS), "key_instances", "novelty"]
        )
        swings = (gains * self.contrast(every, 1).std(0)).mean(0)
        swings = np.append(swings / (swings.sum() or 1), 0)[: len(names)]
        self._results["evidence"] = {n: float(swings[names == n].sum()) for n in names.tolist()}

    def _adopt(self, model: Classifier) -> None:
        if model.trunk is not self.model.trunk:
            self.engine = KerasEngine(model)
        self.model = self.engine.model = model

    def _consider_tuning(self) -> None:
        config, ladder, budget = self.config, self.ladder, self.budget
        if not can_tune(config, self.model):
            return
        if config.classes.point(self.dataset.normal):
            ladder.why = "tuning would leave too few images to set the threshold on"
            return
        if len(self.dataset.split("validation").samples) < _FEWEST_VALIDATION:
            ladder.why = "there are too few validation images to judge tuning on"
            return
        most = _MOST_TUNING * (192 / ladder.effort.size) ** 2
        examples = int(
            max(_FEWEST_TUNING, min(most, config.model.tuning_passes * len(self.labels)))
        )
        if budget.seconds:
            affordable = ladder.costs.tuning_examples
            examples = min(
                3 * examples,
                budget.settle("examples", lambda: affordable(ladder.effort, budget.left)),
            )
        if examples < _FEWEST_TUNING / 2:
            ladder.why = "more would pass the time limit"
            return

        has_flaws = self.model.head.seeks_flaws
        centre = 0 if has_flaws else self._results["evidence"].get("centre", 0)
        has_quarters = not any(np.mod(self.rung.spec.shape, 4))
        zoomed = bool(budget.settle("zoom", lambda: has_quarters and centre > _ZOOM_SHARE))
        tuning, self._results["tuning_history"], logits = tune(
            self, examples, has_flaws or self.multi_label, zoomed, budget.workers
        )
        held = np.array([sample.split == "validation" for sample in self.validation.samples])
        labels = self.labels[held]
        temperature, _ = fit_temperature(logits, labels, weights := self.weights_of(labels))
        share = fit_share(self._logits[held], logits / temperature, labels, weights)
        mixed = (1 - share) * self._logits[held] + share * logits / temperature
        before = mean_auc(labels, self._logits[held])
        ladder.note(
            f"tuning the later blocks{' on the middle, enlarged' * zoomed} (AUC {before:.4f} to "
            f"{mean_auc(labels, mixed):.4f} on the validation images)",
        )
        if share:
            self._adopt(with_tuned(self.model, tuning.finished(), share, temperature, zoomed))
            evidence = {name: (1 - share) * own for name, own in self._results["evidence"].items()}
            self._results["evidence"] = evidence | {"tuned": share}
            self.validation, self.validation_labels, self._logits = tuning.validation, labels, mixed

    def validate(self) -> Outputs:
        return {"logits": self._logits.astype("float32"), "embedding": np.zeros(0)}

    def calibrate(self) -> dict[str, Any]:
        save_fingerprints(self.run, self.dataset)  # At the size that was chosen.
        decided = self.decide(self.validate(), temperature=1)  # The gains hold it.
        self.unseen = self.train, self.probabilities(self._frozen_logits)
        return decided | {"tried": self.ladder.summary} | self._results

    def clean_up(self) -> None:
        for kept in self.ladder.kept.values():
            kept.leave()

    def fit_familiarity(self, embeddings: np.ndarray) -> None:
        """Its scale needs images that it has not seen, so it is of all folds but the first."""
        (held,) = self.rung.features.get(np.flatnonzero(self.rung.folds == 0)[:2000], POOLINGS[0])
        fit_familiarity(self.model, self.rung.linear[0][0], held)
