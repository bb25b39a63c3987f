"""The one place that turns what judging finds into sentences."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from pcam.errors import bullets, some
from pcam.judging.assessment import Assessment, LeftOut
from pcam.judging.comparison import Comparison
from pcam.judging.metrics import Finding
from pcam.unknown import UNKNOWN, means_unknown

LABEL_A_SAMPLE = " Go by the accuracy on a labelled random sample of the target."

_CONFUSIONS_SHOWN = 10
_TEMPLATES = {
    "is_the_teachers": "It gives the teachers' own answers, and they see more than the small "
    "models do.",
    "most_vouched_for": "The teachers vouch for most of its answers: {share:.0%}.",
    "follows_labeller": "A labeller that was trained on these images is steadier on them than the "
    "teachers are, and this model agrees best with the labels that they give together.",
    "matches_source": "No model agrees well with the target's own clusters, and the classes that "
    "this one sees match the labelled source best: {own.reverse_validation:.0%}, where the source "
    "model's match {baseline.reverse_validation:.0%}.",
    "agrees_with_clusters": "Of the models that still match the source's classes, its predictions "
    "agree best with the target's own clusters: {own.cluster_agreement:.2f}, where the source "
    "model has {baseline.cluster_agreement:.2f}.",
    "best_within_budget": "It is the best of the models that fit the budget, which {best} does "
    "not.",
    "collapsed": "Predictions have collapsed onto few classes: about {spread:.0f} of {classes}, "
    "with {share:.0%} of the images called '{name}'. Distrust this model, unless the target is "
    "really so uneven.",
    "foreign": "{count} of the target's {images} images ({share:.0%}) seem to be of no source "
    "class, and each is given one all the same. Run again with --unknown (`unknown=True` in "
    "Python), so that they are kept out of training and answered as (unknown).",
    "wrong_labels": "{count:,} of the source's {images:,} labels look wrong, as like images have "
    "others. `pcam audit` lists them.",
    "doubted_labels": "{count:,} of the source's {images:,} labels look wrong to the small model, "
    "which also doubts images that are merely hard. `pcam audit` lists them, the likeliest first.",
    "no_wrong_labels": "None of the source's {images:,} labels looks wrong.",
    # The rest are clauses of other sentences.
    "no_teachers": "there are no teachers",
    "none_set_aside": "too few images were kept out of this model's training",
    "labellers_unsure": "the pseudo-labels are only {certainty:.0%} sure, and so may be far worse",
    "few_to_estimate": "{images} images are too few",
    "teachers_disagree": "the teachers disagree on {dissent:.0%} of their answers",
    "teachers_unsure": "the teachers see these classes badly, and are only {certainty:.0%} sure of "
    "them",
    "self_taught": "the teachers see these classes badly, and a labeller that taught itself can "
    "be steady in its mistakes",
    "weak_clusters": "no model agrees well with the target's own clusters, so the small backbone "
    "may not see what tells these classes apart",
    "less_vouched_for": "the labellers vouch for {own:.0%} of this model's answers, and for "
    "{baseline:.0%} of the source model's",
    "matches_source_less": "the classes that this model sees in the target match "
    "{own.reverse_validation:.0%} of the labelled source, and the source model's match "
    "{baseline.reverse_validation:.0%}",
    "agrees_less": "this model's predictions agree less with the target's own clusters "
    "({own.cluster_agreement:.2f}) than the source model's ({baseline.cluster_agreement:.2f})",
}


def sentence(finding: Finding) -> str:
    if finding.kind in _TEMPLATES:
        return _TEMPLATES[finding.kind].format(**finding.facts)
    return _COMPOSED[finding.kind](**finding.facts)


def _without_labels(reason: Finding, but_given: bool) -> str:
    but = " but those given for training" * but_given
    return f"{sentence(reason)} This choice used no target label{but}."


def _foresees_given_labels(score: float, others: Mapping[str, float]) -> str:
    return (
        f"It best foresees each given label from the others, with a mean probability of {score:.0%}"
        f", where {', '.join(f'{name} has {each:.0%}' for name, each in others.items())}."
    )


def _hurt(sign: Finding, blind: bool, vetoed: bool) -> str:
    if blind:
        return (
            f"Adaptation may have hurt: {sentence(sign)}. But no model's scores are convincing on "
            "this target, so compare the models on labelled images."
        )
    advice = "Do not use it." if vetoed else "Prefer the recommended model."
    return f"Adaptation has probably hurt: {sentence(sign)}. {advice}"


def _vanished(sizes: Mapping[str, tuple[int, int]], of_teachers: bool) -> str:
    other = "the labellers" if of_teachers else "the source model"
    names = [f"'{name}' ({now} images, {other} {before})" for name, (now, before) in sizes.items()]
    return (
        f"{'A class has' if len(names) == 1 else 'Classes have'} vanished from the predictions: "
        f"{some(names)}. That is right only if the target has no such images."
    )


def _too_few(images: int, copies: int, wanted: int) -> str:
    cause = f"{images} target images are too few"
    if copies:
        kinds = "identical" if images == 1 else f"copies of only {images} different ones"
        cause = f"The target's {images + copies} images are {kinds}, which is too little"
    return (
        f"{cause} to be sure of this recommendation. Give {wanted} or more different images for "
        "each class."
    )


def _uncertain(cause: Finding, methods: Collection[str]) -> str:
    advice = " If objects are small, add pcam to the methods." * ("pcam" not in methods)
    return f"This recommendation is uncertain: {sentence(cause)}.{LABEL_A_SAMPLE}{advice}"


def _withheld(cause: Finding, labels_given: bool) -> str:
    """The cause, and then the steps that are not yet taken."""
    text = f"No accuracy is estimated, as {sentence(cause)}."
    if labels_given:  # with which the teachers look at patches themselves
        return f"{text} Labels given for training cannot measure a model, so label a random sample."
    return f"{text} Label some images."


_COMPOSED: dict[str, Callable[..., str]] = {
    "without_labels": _without_labels,
    "foresees_given_labels": _foresees_given_labels,
    "hurt": _hurt,
    "vanished": _vanished,
    "too_few": _too_few,
    "uncertain": _uncertain,
    "withheld": _withheld,
}


def comparison_text(found: Comparison, kind: str = "labelled") -> str:
    outcome = "worse" if found.worse else "better" if found.better else "not shown to differ"
    return (
        f"The new model is {outcome}: {found.new_accuracy:.1f}% against {found.old_accuracy:.1f}% "
        f"on {found.images:,} {kind} images, a difference of {found.difference:+.1f} points (95% "
        f"interval: {found.low:+.1f} to {found.high:+.1f})."
    )


def left_out_sentences(counts: LeftOut) -> list[str]:
    reasons = {
        "without a label": counts.unlabelled,
        "whose labels the model was trained on": counts.trained_on,
        "that the source has too": counts.source_copies,
        "that cannot be read": counts.unreadable,
    }
    return [f"Left out: {_images(n)} {reason}." for reason, n in reasons.items() if n]


def assessment_text(found: Assessment) -> str:
    scope = " of the model's classes" * bool(found.foreign_images)
    accuracy = [
        f"Accuracy: {found.accuracy:.1f}% on {_images(found.images)}{scope} "
        f"(95% interval: {found.accuracy_low:.1f} to {found.accuracy_high:.1f})",
        f"Class mean: {found.mean_class_accuracy:.1f}%",
        *left_out_sentences(found.left_out),
    ]
    if found.left_out.unlabelled:
        accuracy.append("These figures hold for all only if the labelled are a random sample.")
    parts = (accuracy, _foreign(found), _confusions(found), _calibration(found))
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _foreign(found: Assessment) -> list[str]:
    if not found.foreign_images:
        return []
    lines = [
        f"Accuracy on all {found.images + found.foreign_images:,}, with the "
        f"{found.foreign_images:,} of no class: {found.accuracy_of_all:.1f}%",
        f"Of no class, and answered {UNKNOWN}: {found.foreign_rejected:.1f}%",
        f"H-score: {found.h_score:.1f}",
    ]
    if not found.can_answer_unknown:
        lines.append(f"This model cannot answer {UNKNOWN}. `pcam run --unknown` trains one.")
    # A misspelt class shows here.
    if not all(map(means_unknown, found.foreign_labels)):
        counts = [f"{name}: {n:,}" for name, n in Counter(found.foreign_labels).most_common()]
        lines += ["Labels that are no class of the model's:", bullets(counts, 10)]
    return lines


def _confusions(found: Assessment) -> list[str]:
    lines = [f"{each.label} taken for {each.answer}: {each.images:,}" for each in found.confusions]
    return ["Commonest confusions:", bullets(lines, _CONFUSIONS_SHOWN)] if lines else []


def _calibration(found: Assessment) -> list[str]:
    # Such a model's confidence on the foreign images is not in the figure.
    partial = found.foreign_images and not found.can_answer_unknown
    scope = ", on the images of the model's classes" if partial else ""
    return [
        f"Calibration error: {found.calibration_error:.1f} points{scope}",
        "  confidence  accuracy  images",
        *(f"  {b.confidence:9.1f}% {b.accuracy:8.1f}% {b.images:7,}" for b in found.reliability),
    ]


def _images(count: int) -> str:
    return f"{count:,} image{'s' * (count != 1)}"
