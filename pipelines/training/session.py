"""The steps of a run once its data is ready: build, fit, calibrate, test and save."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from keras_recnn import Classifier
from keras_recnn.backbones.timm_weights import is_checkpoint

from .. import storage
from ..config import Config, backbone_catalogue
from ..console import say
from ..data.dataset import Dataset
from ..errors import UserError
from ..evaluation import metrics
from ..evaluation.angles import quick_sweep
from ..evaluation.plots import confusion_picture
from ..evaluation.report import write_report
from ..evaluation.scoring import score
from ..inference.engine import KerasEngine, as_arrays
from ..inference.heatmaps import overlay
from ..inference.predictor import Predictor
from ..inference.saved_model import write_version
from ..run_folder import RunFolder
from .assembly import build_classifier
from .board import Board
from .calibration import calibrate, fit_familiarity
from .checkpoint import State
from .classification import Classification
from .features import FeatureInputs
from .fit import fit
from .inputs import ImageInputs
from .orientation import check_orientation
from .preparation import Prepared
from .strategy import make_strategy, require_agreement, worker_index


def train_prepared(config: Config, prepared: Prepared, run: RunFolder) -> None:
    strategy = make_strategy()
    require_agreement(
        strategy, int(prepared.key[:7], 16), "The workers were given different images or splits."
    )
    classes, is_chief = prepared.classes, not worker_index()
    train, validation = (prepared.dataset.split(name) for name in ("train", "validation"))
    model = build_classifier(config, train, classes, prepared.positive)
    engine, labels = KerasEngine(model), validation.labels(classes)
    _announce(config, model, train, strategy.num_replicas_in_sync)

    inputs: Classification
    if config.recipe == "fast":
        inputs = FeatureInputs(config, engine, train, validation, run.checkpoint / "features")
    else:
        inputs = ImageInputs(config, engine, train, validation)
    if config.recipe != "paper" and config.weights != "none" and not config.init_deviation:
        inputs.start_head()

    with closing(Board(run.logs)) as board:

        def show_epochs(state: State) -> None:
            if is_chief:
                board.epochs(state)
                if inputs.guesses is not None:
                    board.confusion(labels, inputs.guesses, classes)

        if is_chief:
            board.start(config)
        state = fit(inputs, strategy, run.checkpoint, show_epochs)
        if not is_chief:
            return
        outputs = inputs.validate()
        if config.pose == "canonical" and not config.ignore_orientation:
            try:
                check_orientation(engine, train, validation, outputs["logits"])
            except UserError:
                storage.remove(run.checkpoint)  # Of no use to the run that has to follow.
                raise
        calibrate(model, outputs, labels, inputs.class_weights, config.sensitivity)
        fit_familiarity(model, inputs.whitening(), outputs["embedding"])
        with storage.atomic(run.model_file) as partial:
            model.save(partial)

        probabilities, index = model.decision(outputs["logits"])
        decided = as_arrays({"probabilities": probabilities, "index": index})
        results = {
            "validation": metrics.summarise(labels, decided, classes, prepared.positive),
            "best_epoch": state.best_epoch,
            "temperature": float(model.decision.temperature.numpy()),
            "threshold": model.decision.threshold,
            "history": state.history,
        }
        if config.lean:
            scored = score(Predictor(engine), prepared.dataset.split("test"))
            scored.write_predictions(run.path / "predictions.csv")
            results = {"test": scored.metrics, **results}
        else:
            results = _test_and_export(engine, prepared.dataset, results, run, board)
    storage.write_json(run.metrics_file, results)
    storage.remove(run.checkpoint)


def _announce(config: Config, model: Classifier, train: Dataset, replicas: int) -> None:
    _, rows, columns, channels = model.trunk.output_shape
    cut = "the last stage"
    if config.recipe == "fast":
        in_timm_layout = config.weights == "imagenet" or is_checkpoint(config.weights)
        taps = backbone_catalogue()[config.backbone].get("taps") if in_timm_layout else None
        cut = f"{taps[-1] if taps else cut}, frozen"
    longer = np.median(np.maximum(train.facts["height"], train.facts["width"]))
    side = model.metadata["usual_side"] if config.field == "disc" else longer
    shrink = side / config.image_size
    say(
        f"Recipe: {config.recipe}, {config.backbone} cut at {cut} ({rows}×{columns}×{channels}), "
        f"resolution {config.image_size} px, shrink factor {shrink:.1f}, field {config.field}, "
        f"pose {config.pose}{f', {replicas} replicas' if replicas > 1 else ''}."
    )
    if config.recipe != "paper":
        say("The paper's own recipe is --recipe paper.")
    if shrink >= 4:
        say(f"Note: details under about {2 * shrink:.0f} px are lost; see --image-size.")
    if config.field == "disc":
        say("Note: only the inscribed disc is read; --field full keeps the corners.")


def _test_and_export(
    engine: KerasEngine, dataset: Dataset, results: dict[str, Any], run: RunFolder, board: Board
) -> dict[str, Any]:
    predictor, test = Predictor(engine), dataset.split("test")
    storage.remove(run.saved_model)
    engine.graph()
    # Exporting is mostly Python on one core, so it costs little beside the test pass.
    with ThreadPoolExecutor(1) as beside:
        exported = beside.submit(write_version, engine, run.saved_model, test)
        scored = score(predictor, test)
        results = {"test": scored.metrics, **results, "angles": quick_sweep(predictor, test)}
        scored.write_predictions(run.path / "predictions.csv")
        write_report(run.path / "report.html", run, predictor, scored, results, dataset.notes)
        exported.result()

    shown = dataset.split("validation").samples
    paths = [shown[i].path for i in np.linspace(0, len(shown) - 1, min(8, len(shown)), dtype=int)]
    maps = [overlay(answer, 192) for answer in predictor.stream(paths, keep_image=True)]
    board.pictures("validation", "attention", maps)
    matrix = confusion_picture(scored.labels, scored.outputs["index"], engine.classes)
    board.pictures("test", "confusion_matrix", [matrix])
    board.scalars(".", {f"test/{name}": value for name, value in scored.metrics.items()})
    board.graph(engine.graph())
    return results
