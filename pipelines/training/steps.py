"""The steps of every run, of a classifier or of a straightener, once its data is ready."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from .. import storage
from ..backend import keras
from ..console import say
from ..data.dataset import Dataset
from ..data.fingerprints import key_of
from ..inference.keras_engine import loading_weights
from ..runs.folder import RunFolder
from ..runs.tensorboard import Board
from ..settings import ClassifierConfig
from .budget import Budget
from .classifier.evidence import EvidenceTask
from .classifier.finetuning import FinetuningTask
from .classifier.frozen import FrozenTask
from .classifier.model import announce, build_classifier
from .fit import fit
from .memory import require_room
from .straightener.tasks import DetectorTask, EstimatorTask
from .trainer import Task
from .workers import Workers


def train_prepared(config: Any, dataset: Dataset, run: RunFolder, started: float) -> None:
    """`started` is when the run began, on the monotonic clock."""
    say((workers := Workers()).describe())
    workers.require_same(
        int(key_of(dataset)[:7], 16), "The workers were given different images or splits."
    )
    keras.utils.set_random_seed(config.fit.seed)
    with loading_weights():
        task = _task(config, dataset, run, workers, started)
    with closing(Board(run.logs)) as board:
        state = fit(task, workers, run.checkpoint, board)
        task.go_on()
        workers.gather()  # The chief is about to remove features that the others may be reading.
        if not workers.is_chief:
            return
        results = task.calibrate() | {"best_epoch": state.best_epoch, "history": state.history}
        with storage.atomic(run.model_file) as partial:
            task.model.save(partial)
        storage.remove(run.saved_model)
        # Exporting is mostly Python on one core, so it costs little beside the test pass.
        with ThreadPoolExecutor(1) as beside:
            exported = beside.submit(task.exporter())
            if task.times_its_test:
                exported.result()
            results = task.test(results, board)
            exported.result()
    storage.write_json(run.metrics_file, results)
    task.clean_up()
    storage.remove(run.checkpoint)


def _task(config: Any, dataset: Dataset, run: RunFolder, workers: Workers, started: float) -> Task:
    if not isinstance(config, ClassifierConfig):
        kind = DetectorTask if config.model.detector else EstimatorTask
        return kind(config, dataset, run, workers)
    if config.model.evidence:
        budget = Budget(config.model.time_limit, started, run.checkpoint / "choices.json", workers)
        return EvidenceTask(config, dataset, run, budget)
    model = build_classifier(config, train := dataset.split("train"))
    announce(config, model, train, workers.replicas)
    if config.model.frozen:
        return FrozenTask(config, dataset, run, model, workers)
    require_room(model.trunk, config.fit.batch_size, workers.count)
    return FinetuningTask(config, dataset, run, model)
