import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from pcam.judging.metrics import accuracy, confusion_matrix, wilson_interval


def test_accuracies_match_scikit_learn_when_a_class_has_no_image():
    random = np.random.default_rng(0)
    labels, predicted = random.choice([0, 0, 0, 1, 3], 200), random.integers(0, 4, 200)
    confusion = confusion_matrix(labels, predicted, 4)
    assert (confusion == metrics.confusion_matrix(labels, predicted)).all()
    scores = accuracy(confusion)
    assert scores.accuracy == pytest.approx(100 * metrics.accuracy_score(labels, predicted))
    recall = metrics.recall_score(labels, predicted, labels=[0, 1, 3], average="macro")
    assert scores.mean_class_accuracy == pytest.approx(100 * recall)


@pytest.mark.parametrize(("correct", "images"), [(0, 1), (1, 1), (3, 5), (0, 20), (350, 420)])
def test_the_interval_matches_scipy(correct, images):
    expected = binomtest(correct, images).proportion_ci(method="wilson")
    assert wilson_interval(correct, images) == pytest.approx(tuple(expected), abs=1e-6)
