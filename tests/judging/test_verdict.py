from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_mutual_info_score

from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.encoders.reference import ReferenceFeatures
from pcam.judging.harm import in_shares
from pcam.judging.label_free import Candidate, Judge, Scores
from pcam.judging.verdict import TeachersLabels, decide
from pcam.judging.wording import sentence
from pcam.labelling.pseudo_labels import PseudoLabels
from tests.toy import COLOURS, toy_method, toy_trainer

CLASSES = ["a", "b", "c", "d"]
TRUTH = np.arange(4).repeat(25)


def features(seed, shift=0):
    return 3 * np.eye(12)[TRUTH] + shift + 0.2 * np.random.default_rng(seed).normal(size=(100, 12))


def mistaken(every):
    return np.where(np.arange(100) % every == 0, (TRUTH + 1) % 4, TRUTH)


def worded(*arguments, **options):
    found = decide(*arguments, **options)
    return found._replace(
        reason=sentence(found.reason),
        scores={n: {"score": e.score, **e._asdict()} for n, e in found.scores.items()},
        warnings={name: [*map(sentence, each)] for name, each in found.warnings.items()},
    )


def verdict(target=None, small=(), **labels):
    target = features(1, shift=1) if target is None else target
    candidates = {
        k: Candidate(v, target) for k, v in ({"source_only": mistaken(4)} | labels).items()
    }
    return worded(Judge(features(0), TRUTH, candidates["source_only"]), candidates, CLASSES, small)


def test_the_more_accurate_model_is_recommended_without_warnings():
    found = verdict(better=mistaken(10), best=TRUTH)
    assert found.recommended == "best"
    assert not any(found.warnings.values())
    agreement = adjusted_mutual_info_score(TRUTH, mistaken(10))
    assert found.scores["better"] == pytest.approx(
        {
            "score": agreement,
            "cluster_agreement": agreement,
            "reverse_validation": 1,
            "vetoed": False,
        }
    )


def test_the_best_small_model_is_named_beside_a_large_one():
    found = verdict(small=["source_only", "fair"], large=TRUTH, fair=mistaken(10))
    assert (found.recommended, found.best_small) == ("large", "fair")


def test_a_budget_gets_the_best_of_the_models_that_fit():
    labels = {
        "source_only": mistaken(4),
        "large": TRUTH,
        "fair": mistaken(10),
        "dear": mistaken(20),
    }
    models = {name: Candidate(each, features(1, shift=1)) for name, each in labels.items()}
    judge, small = Judge(features(0), TRUTH, models["source_only"]), ["source_only", "fair", "dear"]
    found = worded(judge, models, CLASSES, small, affordable=small[:2])
    assert (found.recommended, found.best_small, found.best_of_all) == ("fair", "fair", "large")
    assert worded(judge, models, CLASSES, small, affordable=models).best_of_all is None


def test_swapped_classes_cluster_perfectly_and_are_vetoed():
    found = verdict(swapped=np.array([1, 0, 2, 3])[TRUTH])
    assert found.scores["swapped"] == pytest.approx(
        {"score": 0, "cluster_agreement": 1, "reverse_validation": 0.5, "vetoed": True}, abs=0.02
    )
    assert found.recommended == "source_only"
    assert "probably hurt" in found.warnings["swapped"][0]


def test_following_the_background_is_vetoed():
    background = np.random.default_rng(0).integers(0, 4, 100)
    found = verdict(features(1) + 9 * np.eye(12)[8 + background], misled=background)
    assert found.scores["misled"]["cluster_agreement"] == pytest.approx(1)
    assert found.recommended == "source_only"


def test_a_small_loss_is_vetoed_only_where_the_clusters_are_not_the_classes():
    background = np.random.default_rng(0).integers(0, 4, 100)
    source = features(0)
    source[:7] = features(2)[25:32] / 2 + features(2)[:7] / 2.2  # between classes a and b
    leaning = np.where(np.arange(100) % 25 < 10, np.where(TRUTH == 1, 0, TRUTH), TRUTH)
    vetoed = []
    for strength in (0, 4):
        target = features(1) + strength * np.eye(12)[8 + background]
        judge = Judge(
            np.r_[source[7:], source[:7]], np.r_[TRUTH[7:], [1] * 7], Candidate(TRUTH, target)
        )
        scores = judge.scores(Candidate(leaning, target))
        assert 0.02 < judge.reverse_validation(judge.baseline) - scores.reverse_validation < 0.1
        vetoed.append(scores.vetoed)
    assert vetoed == [False, True]


def test_a_recommendation_that_no_cluster_supports_is_called_uncertain():
    background = np.random.default_rng(0).integers(0, 4, 100)
    found = verdict(features(1) + 9 * np.eye(12)[8 + background], true=TRUTH)
    assert "is uncertain" in found.warnings[found.recommended][-1]


def test_where_the_clusters_are_backgrounds_the_better_match_with_the_source_wins():
    background = np.random.default_rng(0).integers(0, 4, 100)
    misled = np.where(np.arange(100) % 2, background, np.minimum(TRUTH, 2))
    target = features(1) + 9 * np.eye(12)[8 + background]
    found = verdict(target, source_only=misled, true=TRUTH)
    assert found.scores["source_only"]["score"] > found.scores["true"]["score"] + 0.05
    assert found.recommended == "true"
    assert [text[:33] for text in found.warnings["true"]] == ["This recommendation is uncertain:"]


@pytest.mark.parametrize(("agreement", "winner"), [(0.37, "other"), (0.3, "source_only")])
def test_a_small_gain_in_reverse_decides_only_a_tie_of_weak_clusters(agreement, winner):
    first, second = Candidate(TRUTH, None), Candidate(TRUTH.copy(), None)
    known = {id(first): Scores(0.38, 0.81, False), id(second): Scores(agreement, 0.84, False)}
    judge = SimpleNamespace(baseline=first, scores=lambda each: known[id(each)])
    assert decide(judge, {"source_only": first, "other": second}, CLASSES).recommended == winner


def beliefs(labels, certainty=0.95):
    probabilities = np.where(np.eye(4)[labels], certainty, (1 - certainty) / 3)
    return PseudoLabels(*[torch.from_numpy(probabilities)] * 2, *torch.zeros(3, len(labels)))


def with_teachers(truth, labels, whole=None, own=None, **options):
    """In reference features that know nothing, but for the source model's mistakes."""
    target = np.eye(12)[labels["source_only"]] + 0.1 * features(1)[: len(truth), ::-1]
    candidates = {name: Candidate(each, target) for name, each in labels.items()}
    judge = Judge(features(0), TRUTH, candidates["source_only"])
    taught = TeachersLabels(
        whole or beliefs(truth), own or {}, "teacher" if "teacher" in labels else None
    )
    return worded(judge, candidates, CLASSES, taught=taught, **options)


@pytest.mark.parametrize(
    ("truth", "certainty"),
    [(np.repeat([0, 1, 2, 3], [54, 2, 2, 2]), 0.98), (TRUTH[::7], 0.98), (TRUTH, 0.7)],
    ids=["skewed", "small", "unfamiliar"],
)
def test_clusters_that_favour_the_source_model_do_not_veto_the_teachers(truth, certainty):
    strewn = np.arange(len(truth)) % 4
    labels = {"source_only": strewn, "pcam": truth, "teacher": truth}
    found = with_teachers(truth, labels, beliefs(truth, certainty))
    assert found.scores["source_only"]["score"] > found.scores["teacher"]["score"] + 0.5
    assert found.recommended == "teacher"
    assert found.warnings["pcam"] == []
    assert ("is uncertain" in str(found.warnings["teacher"])) == (certainty < 0.85)
    del labels["teacher"]
    assert with_teachers(truth, labels, beliefs(truth, certainty)).recommended == "pcam"


@pytest.mark.parametrize(
    ("whole", "cropped", "winner"),
    [(0.9, 0.99, "pcam"), (0.9, 0.91, "teacher"), (0.7, 0.99, "teacher")],
)
def test_a_student_wins_only_where_sure_teachers_are_surer_of_its_crops(whole, cropped, winner):
    labels = {"source_only": mistaken(4), "pcam": TRUTH, "teacher": mistaken(10)}
    own = {"pcam": beliefs(TRUTH, cropped)}
    found = with_teachers(TRUTH, labels, beliefs(mistaken(10), whole), own)
    assert found.recommended == winner


def test_a_student_that_knows_its_target_by_heart_loses_on_the_images_set_aside():
    aside = np.arange(100) % 5 == 0
    labels = {"source_only": mistaken(2), "by_heart": mistaken(10), "sound": TRUTH.copy()}
    labels["sound"][1::5] = 0
    candidates = {name: Candidate(each, features(1)) for name, each in labels.items()}
    judge, taught = (
        Judge(features(0), TRUTH, candidates["source_only"]),
        TeachersLabels(beliefs(TRUTH), {}),
    )
    assert decide(judge, candidates, CLASSES, taught=taught).recommended == "by_heart"
    taught = taught._replace(unseen={"by_heart": aside, "sound": aside})
    assert decide(judge, candidates, CLASSES, taught=taught).recommended == "sound"


def test_a_model_that_trained_on_no_target_image_is_not_chosen_by_luck_on_the_few_set_aside():
    aside = np.arange(100) % 5 == 1
    labels = {"source_only": mistaken(2), "teacher": mistaken(5), "pcam": TRUTH.copy()}
    labels["pcam"][1] = (TRUTH[1] + 1) % len(CLASSES)
    assert (labels["teacher"] == TRUTH)[aside].all()
    candidates = {name: Candidate(each, features(1)) for name, each in labels.items()}
    judge = Judge(features(0), TRUTH, candidates["source_only"])
    taught = TeachersLabels(beliefs(TRUTH), {}, "teacher", True, {"pcam": aside})
    assert decide(judge, candidates, CLASSES, taught=taught).recommended == "pcam"


def test_a_student_that_has_strayed_from_the_teachers_is_named():
    found = with_teachers(TRUTH, {"source_only": mistaken(10), "pcam": mistaken(2)})
    assert found.recommended == "source_only"
    assert "probably hurt: the labellers vouch for 48% of" in found.warnings["pcam"][0]


@pytest.mark.parametrize(
    ("agreement", "ending"), [(0.39, "on labelled images."), (0.6, "Do not use it.")]
)
def test_a_veto_is_no_certainty_where_nothing_can_judge_the_target(agreement, ending):
    scores = {
        "source_only": Scores(0.04, 0.45, False),
        "teacher": Scores(agreement, 0.48, False),
        "patch_probe": Scores(0.12, 0.42, True),
    }
    candidates = {name: Candidate(TRUTH, name) for name in scores}
    judge = SimpleNamespace(
        baseline=candidates["source_only"], scores=lambda c: scores[c.reference]
    )
    found = worded(judge, candidates, CLASSES)
    (warning,) = found.warnings["patch_probe"]
    assert found.recommended == "teacher"
    assert "match 42% of the labelled source, and the source model's match 45%" in warning
    assert warning.endswith(ending)


@pytest.mark.parametrize(
    ("left_out", "winner", "reason"),
    [
        ({"teacher": 0.5, "patch_probe": 0.7}, "patch_probe", "70%, where teacher has 50%."),
        ({"teacher": 0.5, "patch_probe": 0.3}, "teacher", "50%, where patch_probe has 30%."),
        ({"teacher": 0.5}, "teacher", "no target label but those given for training."),
        ({}, "teacher", "used no target label."),
    ],
)
def test_given_labels_choose_among_the_models_that_they_can_judge(left_out, winner, reason):
    labels = {"source_only": mistaken(4), "teacher": TRUTH, "patch_probe": mistaken(2)}
    found = with_teachers(TRUTH, labels, left_out=left_out)
    assert (found.recommended, found.warnings[winner]) == (winner, [])
    assert found.reason.endswith(reason)


def test_splitting_a_target_that_lacks_classes_is_not_rewarded():
    target, truth = features(1)[:50], TRUTH[:50]
    split = truth + 2 * (target[:, 11] > 0)
    labels = {"source_only": np.where(np.arange(50) % 20, truth, 2), "split": split, "true": truth}
    found = verdict(target, **labels)
    assert found.recommended == "true"
    # The source model's three strays are rare beside its classes of 23 and 24, and count less.
    strays = 3 * (2 * 3 * 50 / (23**2 + 24**2 + 3**2)) ** 2
    assert found.scores["true"]["reverse_validation"] == pytest.approx(47 / (47 + strays))


def test_a_tiny_target_gets_the_better_model_and_a_warning():
    found = verdict(features(1)[::9], source_only=mistaken(4)[::9], true=TRUTH[::9])
    assert found.recommended == "true"
    assert "12 target images are too few" in found.warnings["true"][-1]


def test_collapse_and_vanished_classes_are_named():
    (hurt, collapsed, vanished) = verdict(bad=np.where(TRUTH == 3, 3, 0)).warnings["bad"]
    assert "probably hurt" in hurt
    assert "about 2 of 4, with 75% of the images called 'a'" in collapsed
    assert "'b' (0 images, the source model 26), 'c' (0 images" in vanished


def test_an_uneven_target_that_the_source_model_also_sees_is_no_collapse():
    counts = np.array([60, 50, 40, 25, 17, 10, 3])
    assert list(in_shares(counts, counts + 2, list("abcdefg"))) == []


def test_a_target_that_lacks_classes_draws_no_warning():
    random, labels, truth = np.random.default_rng(0), np.arange(31).repeat(5), np.arange(200) % 10
    source, target = (
        np.eye(40)[y] + 0.05 * random.normal(size=(len(y), 40)) for y in (labels, truth)
    )
    strewn = np.where(random.random(200) < 0.25, random.integers(10, 31, 200), truth)
    candidates = {"source_only": Candidate(strewn, target), "true": Candidate(truth, target)}
    found = worded(
        Judge(source, labels, candidates["source_only"]), candidates, [*map(str, range(31))]
    )
    assert found.recommended == "true"
    assert not any(found.warnings.values())


def test_identical_images_are_called_that():
    one = Candidate(TRUTH[:1], features(1)[:1])
    found = worded(Judge(features(0), TRUTH, one), {"source_only": one}, CLASSES, copies=29)
    (warning,) = found.warnings["source_only"]
    assert warning.startswith("The target's 30 images are identical")


def test_a_run_on_corrupted_pseudo_labels_is_caught(task):
    loader = Loader(Preprocessing(size=16), torch.device("cpu"))
    source, target = (
        ReferenceFeatures(d, loader, None)().numpy() for d in (task.source, task.target)
    )
    baseline, candidates = toy_method("source_only"), {}
    trainers = {"source_only": toy_trainer(baseline, task, steps=30, batch_size=9, lr=1e-2)}
    for name, noise in (("corrupted", 1), ("clean", 0)):
        method = toy_method("cdtrans", pairing={"label_noise": noise}, refresh_pairs=False)
        trainers[name] = toy_trainer(method, task, steps=30, batch_size=9, lr=1e-2, rounds=1)
    for name, trainer in trainers.items():
        trainer.method.vit.load_state_dict(baseline.vit.state_dict())
        trainer.run()
        candidates[name] = Candidate(trainer.inference.logits.argmax(dim=1).numpy(), target)
    judge = Judge(source, task.source_labels.numpy(), candidates["source_only"])
    found = worded(judge, candidates, COLOURS)
    assert found.recommended != "corrupted"
    assert "probably hurt" in found.warnings["corrupted"][0]
    assert found.warnings["clean"] == []
