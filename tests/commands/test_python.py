"""What Python users see: the signature of `train`, and the scikit-learn estimator."""

import inspect
import pickle

import numpy as np
import pytest
from helpers import TINY, shape
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

import recnn_pipelines
from recnn_pipelines import RECNNClassifier, UserError, train
from recnn_pipelines.cli import main
from recnn_pipelines.settings import ClassifierConfig

PICTURES = [shape(["ring", "nothing"][number % 2], number, 32) for number in range(60)]
LABELS = np.resize([10, 9], 60)


def test_every_flag_is_a_keyword_with_its_help():
    flags = ClassifierConfig.flags()
    assert inspect.signature(train).parameters.keys() == flags.keys() | {"out", "resume"}
    assert all(f"\n    {name}: " in train.__doc__ for name in flags)
    assert {"train", "RECNNClassifier"} <= set(dir(recnn_pipelines))


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.startswith("keras-recnn 0.")


def estimator():
    return RECNNClassifier(
        backbone="small_cnn", image_size=16, epochs=12, settings={"batch_size": TINY["batch_size"]}
    )


def test_the_estimator_takes_any_form_of_image_and_can_be_pickled(tmp_path):
    arrays = np.stack(PICTURES)
    fitted = clone(estimator()).fit([*arrays[:20], *PICTURES[20:]], LABELS)
    assert fitted.classes_.tolist() == [9, 10] and fitted.score(arrays, LABELS) > 0.9
    PICTURES[0].save(tmp_path / "ring.png")
    chances = pickle.loads(pickle.dumps(fitted)).predict_proba([tmp_path / "ring.png"])
    np.testing.assert_allclose(chances, fitted.predict_proba(arrays[:1]), atol=1e-6)
    assert chances[0, 1] > 0.5
    with pytest.raises(UserError, match="needs the shape"):
        fitted.predict(arrays.reshape(60, -1))


@pytest.mark.exhaustive
def test_the_estimator_in_a_search():
    grey = np.stack(PICTURES).mean(-1) / 255
    assert cross_val_score(estimator(), grey, LABELS, cv=2, scoring="roc_auc").min() > 0.9
    search = GridSearchCV(
        estimator(), {"learning_rate": [1e-9, 4e-3]}, scoring="neg_log_loss", cv=2
    )
    assert search.fit(PICTURES, LABELS).best_params_ == {"learning_rate": 4e-3}
    both = np.stack([LABELS == 9, LABELS == 10], 1).astype(int)
    assert np.mean(estimator().fit(grey, both).predict(grey) == both) > 0.9
