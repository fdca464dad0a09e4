"""The steps of a straightener's run once its photos are ready."""

from contextlib import closing

import keras

from keras_recnn.backbones import WeightsError
from keras_recnn.models import build_detector, build_estimator

from .. import storage
from ..config import UprightConfig
from ..data.dataset import Dataset
from ..errors import UserError
from ..run_folder import RunFolder
from ..training.board import Board
from ..training.checkpoint import State
from ..training.fit import fit
from ..training.strategy import make_strategy, require_agreement, worker_index
from .calibration import calibrate_detector, calibrate_estimator
from .tasks import DetectorTask, EstimatorTask, UprightTask

_MOST_TESTED = 500


def train_prepared(config: UprightConfig, photos: Dataset, key: str, run: RunFolder) -> None:
    strategy, is_chief = make_strategy(), not worker_index()
    require_agreement(strategy, int(key[:7], 16), "The workers were given different photos.")
    task = _task(config, photos, run)
    task.start()
    with closing(Board(run.logs)) as board:

        def show_epochs(state: State) -> None:
            if is_chief:
                board.epochs(state)

        if is_chief:
            board.start(config)
        state = fit(task, strategy, run.checkpoint, show_epochs)
    if not is_chief:
        return
    if isinstance(task, EstimatorTask):
        calibrate_estimator(task)
        with storage.atomic(run.path / "head.safetensors") as partial:
            task.model.save_head(partial)
    elif isinstance(task, DetectorTask):
        calibrate_detector(task)
    with storage.atomic(run.model_file) as partial:
        task.model.save(partial)

    from .evaluate import measure
    from .export import write_saved_model
    from .straightener import Straightener

    straightener, tested = Straightener(task.model), [s.path for s in photos.split("test").samples]
    if isinstance(task, EstimatorTask):
        storage.remove(run.saved_model)
        write_saved_model(straightener, run.saved_model)
    test = measure(straightener, tested[:: -(-len(tested) // _MOST_TESTED)], run.path, run.name)
    results = {"test": test, "best_epoch": state.best_epoch, "history": state.history}
    storage.write_json(run.metrics_file, results)
    storage.remove(run.checkpoint)


def _task(config: UprightConfig, photos: Dataset, run: RunFolder) -> UprightTask:
    keras.utils.set_random_seed(config.seed)
    weights, folder = (
        None if config.weights == "none" else config.weights,
        run.checkpoint / "features",
    )
    try:
        if config.model == "direct":
            return EstimatorTask(
                config, build_estimator(config.image_size, weights), photos, folder
            )
        model = build_detector(config.model, config.image_size, weights)
    except WeightsError as error:
        raise UserError(str(error)) from error
    return DetectorTask(config, model, photos, folder)
