"""Sentences on how far a result can be trusted. The report and MLflow use the same ones."""

from collections.abc import Sequence

from pcam.judging.metrics import beyond_noise
from pcam.judging.scoring import Scores

from .results import Result

_BASES = {
    "held_out/accuracy": "On the held-out images",
    "estimated_accuracy": "By the estimates",
    "accuracy": "On the labelled target images",
}


def accuracy_remarks(result: Result, with_cause: bool = True) -> list[str]:
    """How good the model is on new images, and then on its target."""
    evaluation, estimate = result.evaluation, result.estimate
    if evaluation.held_out:
        first = _measured(evaluation.held_out, "held-out", ", which are new to it")
    elif estimate:
        figures = f"{estimate.accuracy:.1f}% ({estimate.low:.1f} to {estimate.high:.1f})"
        first = f"Its accuracy on new images is estimated at {figures}. {estimate_caveat(result)}"
    else:
        first = (
            with_cause and withheld_remark(result)
        ) or "Its accuracy on new images is not known."
    target = evaluation.target
    return [first, _measured(target, "labelled target")] if target else [first]


def cost_remark(result: Result) -> str | None:
    return f"It takes {result.cost} on one core." if result.cost else None


def small_remark(best: Result, results: Sequence[Result]) -> str | None:
    """What a small model gives up: the best one, or the recommended one under a budget."""

    def rival(method: str | None) -> Result | None:
        wanted = best.run._replace(method=method or best.run.method)
        return next((each for each in results if each.run == wanted != best.run), None)

    if unbounded := rival(best.verdict.best_of_all):
        first = f"Without the budget, {unbounded.run.method} would be recommended."
        return " ".join(filter(None, [first, cost_remark(unbounded), _given_up(best, unbounded)]))
    if not (small := rival(best.verdict.best_small)):
        name = best.verdict.best_small
        return name and f"The best small model is the recommended one, {name}."
    figure, name = "", small.run.method
    if scores := small.evaluation.held_out:
        figure = f", with {scores.accuracy:.1f}% on the held-out images"
    elif found := small.estimate:
        figure = f", estimated at {found.accuracy:.1f}% ({found.low:.1f} to {found.high:.1f})"
    first = f"The best small model is {name}{figure}, in {small.run.model.as_posix()}."
    return " ".join(filter(None, [first, cost_remark(small), _given_up(small, best)]))


def _given_up(small: Result, large: Result) -> str:
    ours, theirs, name = small.metrics, large.metrics, small.run.method
    for figure, basis in _BASES.items():
        if figure in ours and figure in theirs:
            lost = round(theirs[figure] - ours[figure], 1)
            amount = f"{lost:.1f} points" if lost > 0 else "nothing"
            return f"{basis}, {name} gives up {amount} against {large.run.method}."
    return f"Only labelled images can tell what {name} gives up."


def withheld_remark(result: Result) -> str | None:
    """Its first sentence is the cause. The rest asks for labels, which some users have given."""
    if result.estimate or not (text := result.verdict.withheld):
        return None
    measured = result.evaluation.speaks_for_target
    return text.partition(". ")[0].removesuffix(".") + "." if measured else text


def estimate_caveat(result: Result) -> str:
    if result.evaluation.from_sample:
        return (
            "An estimate from a labelled sample has a 95% interval, which holds only if the "
            "sample was drawn at random."
        )
    labels = "only the labels given for training" if result.evaluation.given else "no labels"
    return f"The estimate uses {labels}, and its range is set to hold the truth in 9 of 10 tasks."


def _measured(scores: Scores, images: str, more: str = "") -> str:
    text = (
        f"It is right on {scores.accuracy:.1f}% of the {scores.images} {images} images"
        f"{' of its classes' if scores.foreign else ''}{more} (95% interval "
        f"{scores.accuracy_low:.1f} to {scores.accuracy_high:.1f}, class mean "
        f"{scores.mean_class_accuracy:.1f})."
    )
    if foreign := scores.foreign:
        text += (
            f" Counting the {foreign.images} of no source class, of which it calls "
            f"{foreign.rejected:.0f}% unknown, it is right on {foreign.accuracy_of_all:.1f}%, "
            f"and its H-score is {foreign.h_score:.1f}."
        )
    return text


def scope_remark(result: Result) -> str | None:
    """Which of the target's images the accuracies do not speak for."""
    evaluation, sentences = result.evaluation, []
    if count := evaluation.given:
        images = "1 target image that was" if count == 1 else f"{count} target images that were"
        sentences.append(f"Every accuracy leaves out the {images} given for training.")
    if count := evaluation.source_copies:
        images = f"{count} target image{'s' * (count > 1)}"
        sentences.append(f"Every accuracy leaves out the {images} that the source has too.")
    if evaluation.target and not evaluation.speaks_for_target:
        sentences.append(
            f"The accuracy is that of the labelled images alone, and not of the other "
            f"{evaluation.unlabelled}. If you drew them at random, set data.labelled_at_random "
            "to true, for an estimate of the whole."
        )
    return " ".join(sentences) or None


def contradiction(best: Result, results: Sequence[Result]) -> str | None:
    """Names a model of the same task and seed that labels put ahead of `best`, beyond noise."""
    rivals = [r for r in results if r.run._replace(method=best.run.method) == best.run]
    rivals = [each for each in rivals if each.run.method not in best.verdict.over_budget]
    for split, (ours, images) in enumerate(_splits(best)):
        scored = [(each, scores) for each in rivals if (scores := _splits(each)[split][0])]
        if not ours or not scored:
            continue
        # Else a model that never says unknown would win by ignoring the foreign images.
        of_all = any(scores.foreign and scores.foreign.rejected for _, scores in scored)
        better, theirs = max(scored, key=lambda each: _share(each[1], of_all))
        (ahead, count), behind = _share(theirs, of_all), _share(ours, of_all)
        if beyond_noise((ahead, count), behind):
            return (
                f"The labels contradict the recommendation. {better.run.method} is right on "
                f"{ahead:.1%} of {count} {images} images and {best.run.method} on "
                f"{behind[0]:.1%}, a gap too wide for chance. If these images are typical, use "
                f"{better.run.model.as_posix()}."
            )
        return None  # the target's labels cannot overrule those of new images
    return None


def _splits(result: Result) -> list[tuple[Scores | None, str]]:
    return [(result.evaluation.held_out, "held-out"), (result.evaluation.target, "labelled target")]


def _share(scores: Scores, of_all: bool) -> tuple[float, int]:
    """The share that is right, and of how many images."""
    if of_all and scores.foreign:
        return scores.foreign.accuracy_of_all / 100, scores.images + scores.foreign.images
    return scores.accuracy / 100, scores.images
