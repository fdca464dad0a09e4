"""Kappa, the intervals of an AUC and of a difference, and the answers of groups."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm
from sklearn import metrics as sk

from keras_recnn.layers import Decision
from recnn_pipelines import UserError
from recnn_pipelines.data.meanings import grades_of, positive_named
from recnn_pipelines.evaluation.intervals import auc_interval, paired_test
from recnn_pipelines.evaluation.metrics import summarise
from recnn_pipelines.inference.groups import Groups

GRADES = ["mild", "moderate", "no DR", "severe"]


@pytest.mark.parametrize(
    ("classes", "ranks"),
    [
        (GRADES, [1, 2, 0, 3]),
        (["Stage 10", "stage_2", "stage 3"], [2, 0, 1]),
        (["0 - No_DR", "1 - Mild", "4 - Proliferate_DR"], [0, 1, 2]),
        (["high", "low", "medium"], [2, 0, 1]),
        (["canvas1", "sand2", "seat3"], None),
        (list("0123456789"), None),
        (["grade0", "grade1"], None),
    ],
)
def test_grades_are_known_by_their_names(classes, ranks):
    found = grades_of(classes)
    assert (None if found is None else found.tolist()) == ranks


def test_classes_that_a_user_names_are_checked():
    assert grades_of(["a", "b", "c"], ["C", "a", "b"]).tolist() == [1, 2, 0]
    assert positive_named("Severe, moderate", GRADES) == "moderate,severe"
    assert positive_named("a,b", ["a", "a,b", "b"]) == "a,b"
    for mistake in (
        lambda: grades_of(GRADES, GRADES[1:]),
        lambda: positive_named(",".join(GRADES), GRADES),
    ):
        with pytest.raises(UserError, match="needs"):
            mistake()


@given(st.integers(0, 999))
def test_figures_are_scikit_learns(seed):
    random, ranks = np.random.default_rng(seed), np.array([1, 2, 0, 3])
    labels = np.resize(np.arange(4), 50)
    chances = softmax(random.normal(size=(50, 4)) + np.eye(4)[labels], 1)
    outputs = {"probabilities": chances, "index": (said := chances.argmax(1))}
    test = summarise(labels, outputs, GRADES, "moderate,severe")
    kappa = sk.cohen_kappa_score(ranks[labels], ranks[said], weights="quadratic")
    assert test["weighted_kappa"] == pytest.approx(kappa)
    assert test["balanced_accuracy"] == pytest.approx(sk.balanced_accuracy_score(labels, said))
    assert test["log_loss"] == pytest.approx(sk.log_loss(labels, chances))
    assert test["sensitivity"] == pytest.approx(sk.recall_score(labels % 2, said % 2))
    assert test["positive_auc"] == pytest.approx(
        sk.roc_auc_score(labels % 2, chances[:, 1::2].sum(1))
    )
    has, present = (random.random((50, 4)) < 0.4).astype(int), chances > 0.25
    test = summarise(has, {"probabilities": chances, "present": present}, GRADES, None)
    assert test["mean_f1"] == pytest.approx(sk.f1_score(has, present, average="macro"))
    assert test["accuracy"] == pytest.approx(sk.accuracy_score(has, present))


@pytest.mark.parametrize(("units", "size", "gap"), [(200, 1, 1), (40, 5, 1), (20, 1, 3)])
def test_the_interval_of_an_auc_holds_the_truth(units, size, gap):
    random, unit_of = np.random.default_rng(0), np.repeat(np.arange(units), size)
    has, truth = (unit_of % 2 == 0)[:, None], norm.cdf(gap / 2**0.5)
    ends = np.array(
        [
            auc_interval(has, gap * has + random.normal(size=(units, 1))[unit_of], unit_of)
            for _ in range(200)
        ]
    )
    assert np.mean((ends[:, 0] < truth) & (truth <= ends[:, 1])) >= 0.92
    assert np.ptp(ends, axis=1).min() > 0.1 and np.ptp(ends, axis=1).mean() < 0.35


def test_runs_that_agree_on_a_few_images_may_still_differ():
    assert paired_test(np.zeros(11), np.arange(11))["interval"] == pytest.approx(
        [-0.213, 0.213], 0.01
    )


def test_several_positive_classes_reach_a_threshold_together():
    (decision := Decision(GRADES, ["moderate", "severe"], threshold=0.5)).build((None, 4))
    logits = np.log(np.float32([[0.4, 0.25, 0.05, 0.3], [0.2, 0.4, 0.35, 0.05]]))
    assert np.array(decision(logits)[1]).tolist() == [3, 2]


@pytest.mark.parametrize(
    ("classes", "positive", "answer", "truth"),
    [
        (["a", "b", "c"], None, 0, -1),
        (["a", "b", "c"], "b", 1, 1),
        (["g0", "g1", "g2"], None, 2, 1),
    ],
)
def test_a_group_votes_or_is_as_bad_as_its_worst_image(classes, positive, answer, truth):
    engine = SimpleNamespace(
        classes=classes, positive=positive, normal=None, grades=None, multi_label=False
    )
    groups, said = Groups(["p", "p", "", "p", "p", "q"], engine), np.array([0, 1, 1, 2, 0, 0])
    answers = groups.answers({"index": said, "probabilities": 0.1 + 0.7 * np.eye(3)[said]})
    assert list(groups.members) == ["p", "q"] and answers["index"].tolist() == [answer, 0]
    assert groups.truths(np.array([0, 1, 2, 0, 0, 2])).tolist() == [truth, 2]
