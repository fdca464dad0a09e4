import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from recnn_pipelines.training.classifier.discriminant import Rows, discriminants


@given(st.integers(0, 99), st.integers(1, 20))
def test_each_is_scikit_learns_without_its_fold(seed, batches):
    random, labels = np.random.default_rng(seed), np.arange(1800) % 3
    folds, mixing = random.integers(2, size=1800), np.eye(6) + random.uniform(0, 0.3, (6, 6))
    x = (random.normal(size=(1800, 6)) @ mixing + labels[:, None] + 1e3).astype("f")
    parts = [Rows(x[p], labels[p], folds[p]) for p in np.array_split(np.arange(1800), batches)]
    found = discriminants(lambda: parts, 3, 6, 1e-6, folds=2)
    assert len(found) == 3
    for fold, ours in enumerate(found):
        theirs = LinearDiscriminantAnalysis(solver="lsqr", priors=[1 / 3] * 3)
        theirs.fit(x[folds != fold].astype("d"), labels[folds != fold])
        np.testing.assert_allclose(softmax(ours.logits(x), 1), theirs.predict_proba(x), atol=0.01)


def test_rows_that_are_not_typical_leave_the_means_alone():
    x, labels = np.float32([[0], [2], [4], [6], [-90]]), np.array([0, 0, 1, 1, 1])
    (found,) = discriminants(lambda: [Rows(x, labels, 0, x[:, 0] >= 0)], 2, 1, 0.1)
    assert found.logits(np.float32([[2.9], [3.1]])).argmax(1).tolist() == [0, 1]


def test_few_rows_give_what_their_products_give(monkeypatch):
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    x = (random.normal(size=(90, 8)) + labels[:, None]) @ random.normal(size=(8, 600))
    x = np.float32(x + random.normal(size=x.shape))
    rows = [Rows(x, labels, np.arange(90) // 45, np.arange(90) % 4 > 0)]
    by_rows = discriminants(lambda: rows, 3, 600, 0.3, 2, 384)
    monkeypatch.setattr("recnn_pipelines.training.classifier.discriminant._FEW_ROWS", 0)
    by_products = discriminants(lambda: rows, 3, 600, 0.3, 2, 384)
    for ours, theirs in zip(by_rows, by_products, strict=True):
        np.testing.assert_allclose(ours.logits(x), theirs.logits(x), 1e-3, 0.02)
    lengths = [np.linalg.norm(x @ each[0].sketch, axis=1) for each in (by_rows, by_products)]
    np.testing.assert_allclose(*lengths, rtol=0.2)  # Each is random by about 4%.


def test_grades_learn_from_each_other():
    random, step = np.random.default_rng(0), np.r_[np.full(9, 0.7), np.zeros(291)]
    (seen, new) = (np.repeat(np.arange(4), counts) for counts in ([40, 6, 6, 40], 300))
    rows, tests = (
        each[:, None] * step + random.normal(size=(len(each), 300)) for each in (seen, new)
    )
    (found,) = discriminants(lambda: [Rows(rows, seen)], 4, 300, 1.0)
    kernels, biases = found.forms()
    plain, _, lined = np.moveaxis(np.tensordot(tests - found.mean, kernels, 1) + biases, -1, 0)
    assert np.mean(lined.argmax(1) == new) > np.mean(plain.argmax(1) == new) + 0.03
