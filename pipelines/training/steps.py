"""The steps of every run, of a classifier or of a straightener, once its data is ready."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from .. import storage
from ..backend import keras
from ..data.dataset import Dataset
from ..data.fingerprints import key_of
from ..inference.keras_engine import loading_weights
from ..runs.folder import RunFolder
from ..runs.tensorboard import Board
from ..settings import ClassifierConfig
from .classifier.evidence import EvidenceTask
from .classifier.finetuning import FinetuningTask
from .classifier.frozen import FrozenTask
from .fit import fit
from .straightener.tasks import DetectorTask, EstimatorTask
from .trainer import Task
from .workers import Workers


def train_prepared(config: Any, dataset: Dataset, run: RunFolder) -> None:
    workers = Workers()
    workers.require_same(
        int(key_of(dataset)[:7], 16), "The workers were given different images or splits."
    )
    keras.utils.set_random_seed(config.fit.seed)
    with loading_weights():
        task: Task = _kind_of_task(config)(config, dataset, run, workers)
    with closing(Board(run.logs)) as board:
        state = fit(task, workers, run.checkpoint, board)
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
    storage.remove(run.checkpoint)


def _kind_of_task(config: Any) -> Any:
    if isinstance(config, ClassifierConfig):
        if config.model.evidence:
            return EvidenceTask
        return FrozenTask if config.model.frozen else FinetuningTask
    return DetectorTask if config.model.detector else EstimatorTask
