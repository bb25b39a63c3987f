import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from pcam.judging.estimate import (
    estimate_from_labellers,
    estimate_from_sample,
    gap_to_new,
    why_doubtful,
    why_withheld,
)
from pcam.judging.metrics import Finding
from pcam.judging.scoring import score, true_numbers
from pcam.judging.wording import sentence
from pcam.labelling.pseudo_labels import PseudoLabels


def beliefs(certainty=0.9, dissent=0.1, images=100, foreign=0):
    chances = torch.tensor([certainty, 1 - certainty]).repeat(images, 1)
    is_foreign, nothing = (torch.arange(images) < foreign).float(), torch.zeros(images)
    return PseudoLabels(chances, chances, is_foreign, nothing + dissent, nothing)


def withheld_message(seen, labels_given=False):
    cause = why_withheld(seen)
    return sentence(Finding("withheld", cause=cause, labels_given=labels_given))


def test_the_estimate_is_the_mean_belief_in_the_answers_on_unseen_images():
    answers, unseen = (np.arange(100) < 5).astype(int), np.arange(100) < 20
    found = estimate_from_labellers(beliefs(), answers, unseen)
    assert found.accuracy == pytest.approx(75 * 0.9 + 25 * 0.1)
    assert gap_to_new(beliefs(), answers, unseen).points == pytest.approx(86 - 70)


def test_doubt_and_few_unseen_images_widen_the_range():
    def below(certainty, count):
        found = estimate_from_labellers(
            beliefs(certainty), np.zeros(100, int), np.arange(100) < count
        )
        return found.accuracy - found.low

    assert below(0.9, 100) < min(below(0.7, 100), below(0.9, 10))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"certainty": 0.7}, "70% sure"), ({"dissent": 0.5}, "disagree"), ({"images": 0}, "too few")],
)
def test_the_labellers_are_doubted_with_a_cause(changes, cause):
    assert why_doubtful(beliefs()) is None
    assert cause in sentence(why_doubtful(beliefs(**changes)))


@pytest.mark.parametrize("seen", [beliefs(images=5), None])
def test_one_who_gave_no_labels_is_asked_for_some(seen):
    assert withheld_message(seen).endswith(". Label some images.")


def test_unsure_labellers_give_no_estimate():
    assert why_withheld(beliefs(0.81)) is None
    assert "only 79% sure" in withheld_message(beliefs(0.79))


def test_a_labeller_that_taught_itself_is_doubted():
    assert "taught itself" in sentence(why_doubtful(beliefs(), trained_leads=True))


@pytest.mark.parametrize("seen", [beliefs(images=5), None])
def test_one_who_gave_labels_is_asked_only_for_a_random_sample(seen):
    assert withheld_message(seen, labels_given=True).endswith("a random sample.")


def test_a_few_suspects_are_ordinary():
    assert [beliefs(foreign=count).suspects.sum() for count in (9, 10)] == [0, 10]


@pytest.mark.parametrize("size", [30, 150])
@pytest.mark.parametrize("skill", ["calibrated", "blind", "overconfident"])
def test_a_samples_interval_holds_the_truth_whatever_the_confidence(size, skill):
    random = np.random.default_rng(0)
    chance = random.beta(0.8, 0.2, 3000)
    right = random.random(3000) < chance
    confidence = {"calibrated": chance, "blind": chance[::-1], "overconfident": chance**0.2}[skill]
    held, widths = [], []
    for _ in range(400):
        rows, rest = np.split(random.permutation(3000), [size])
        found = estimate_from_sample(right[rows], confidence[rows], confidence[rest])
        held.append(found.low <= 100 * right.mean() <= found.high)
        widths.append(found.high - found.low)
    assert np.mean(held) >= 0.93  # two standard errors under 0.95
    plain = binomtest(round(right.mean() * size), size).proportion_ci(method="wilson")
    if skill == "calibrated":
        assert np.mean(widths) < 90 * (plain.high - plain.low)


def test_foreign_images_count_in_one_accuracy_and_in_the_h_score():
    truth = true_numbers(["a", "a", "a", "b", "z", "z", None], ["a", "b"], {})
    answers = [0, 0, 2, 1, 2, 0, 1]
    found = score(truth, 0.7 * np.eye(3)[answers] + 0.1, 2)
    assert (found.images, found.accuracy) == (4, 75)
    assert found.mean_class_accuracy == pytest.approx(250 / 3)
    assert found.foreign.accuracy_of_all == pytest.approx(400 / 6)
    assert found.foreign.h_score == pytest.approx(2 / (1 / 50 + 3 / 250))
    assert found.calibration_error == pytest.approx(80 - 400 / 6)
