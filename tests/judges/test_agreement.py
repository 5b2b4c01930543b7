import numpy as np
import pytest
from sklearn import metrics

from causal_assets.methods.agreement import agreement


@pytest.mark.parametrize("seed", range(5))
def test_figures_equal_scikit_learn(seed):
    random = np.random.default_rng(seed)
    truth = random.random(200) < random.uniform(0.1, 0.9)
    judged = truth ^ (random.random(200) < random.uniform(0.05, 0.8))
    found = agreement(truth.tolist(), judged.tolist())
    table = [[found.true_negatives, found.false_positives], [found.false_negatives, found.true_positives]]
    assert table == metrics.confusion_matrix(truth, judged).tolist()
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, judged))
    assert found.precision == pytest.approx(metrics.precision_score(truth, judged))
    assert found.recall == pytest.approx(metrics.recall_score(truth, judged))
    assert found.kappa == pytest.approx(metrics.cohen_kappa_score(truth, judged))


def test_an_undefined_figure_is_none():
    found = agreement([False, False], [False, False])
    assert (found.accuracy, found.precision, found.recall, found.kappa) == (1, None, None, None)
    assert agreement([], []).accuracy is None
