"""Charts of a run's training, of its features, and of what its confidence is worth."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from pcam.explanations import Matrix

from ...store.results import Evaluation
from .drawing import BEFORE, OTHER, OURS, Chart, finish, new_axes
from .outputs import RunOutputs, TaskOutputs, spread

_POINTS_A_DOMAIN = 160
_BY_ROUND = {
    "prediction_churn": ("predictions changed", "the share of answers unlike the round before's"),
    "pair_coverage": (
        "target paired",
        "the share of the target's training images that have a pair",
    ),
    "foreground_rate/target": ("area kept", "the mean share of a target image that its crop keeps"),
}


def training_charts(outputs: RunOutputs) -> Iterator[Chart]:
    if not outputs.curves:  # frozen teachers take no step
        return
    axes = new_axes()
    for name, (steps, values) in outputs.curves.items():
        if name.startswith("loss/") and name != "loss/total":
            axes.plot(steps, values, label=name.removeprefix("loss/"), linewidth=1)
    axes.set_xlabel("step")
    yield Chart("losses", "Training losses", "Each term, after its weight.", finish(axes))
    if shown := [name for name in _BY_ROUND if name in outputs.curves]:
        axes = new_axes()
        # Open markers of different shapes, as two curves often coincide at 1.
        for name, style in zip(shown, ("o-", "^-", "s-"), strict=False):
            axes.plot(*outputs.curves[name], style, label=_BY_ROUND[name][0], fillstyle="none")
        axes.set_xlabel("step")
        note = " ".join('The line "{}" is {}.'.format(*_BY_ROUND[name]) for name in shown)
        yield Chart("rounds", "Round by round", note, finish(axes, columns=2))


def feature_charts(outputs: RunOutputs) -> Iterator[Chart]:
    note = "t-SNE of a sample of each domain. Adaptation should mix the colours within clusters."
    yield Chart("tsne_before", "Features of the source model", note, _before(outputs.task))
    if outputs.explanations is None:
        return
    svg = _tsne(outputs.explanations.source_features, outputs.predictions.features)
    yield Chart("tsne_after", "Features after adaptation", "The same, in this model.", svg)
    for matrix in (each for each in outputs.explanations.figures if isinstance(each, Matrix)):
        axes = new_axes()
        image = axes.imshow(matrix.values, cmap="viridis")
        axes.set(xlabel=matrix.x_label, ylabel=matrix.y_label)
        axes.figure.colorbar(image)
        yield Chart(matrix.name, matrix.title, matrix.note, finish(axes))


@lru_cache(maxsize=1)
def _before(task: TaskOutputs) -> bytes:
    return _tsne(task.source.features, task.target.features)


def _tsne(source: np.ndarray, target: np.ndarray) -> bytes:
    source, target = (each[spread(len(each), _POINTS_A_DOMAIN)] for each in (source, target))
    features = normalize(np.concatenate([source, target]))
    perplexity = min(30, (len(features) - 1) / 3)
    with threadpool_limits(1):
        tsne = TSNE(perplexity=perplexity, max_iter=500, init="random", random_state=0)
        places = tsne.fit_transform(features)
    axes = new_axes()
    for label, points, colour, marker in (
        ("source", places[: len(source)], OTHER, "^"),
        ("target", places[len(source) :], OURS, "o"),
    ):
        axes.plot(*points.T, marker, color=colour, label=label, markersize=3, alpha=0.7, mew=0)
    axes.set_axis_off()
    return finish(axes)


def confidence_charts(evaluation: Evaluation) -> Iterator[Chart]:
    scores = evaluation.held_out or evaluation.target
    if scores is None or not scores.reliability:
        return
    said, right, counts = zip(*scores.reliability, strict=True)
    images = f"{sum(counts)} {'held-out' if evaluation.held_out else 'labelled target'} images"
    if scores.foreign:
        images += ", with" if sum(counts) > scores.images else ", without"
        images += " those of no source class"

    axes = new_axes()
    axes.plot([0, 100], [0, 100], "--", color=BEFORE, linewidth=1)
    axes.scatter(said, right, [12 + 200 * n / sum(counts) for n in counts], OURS, clip_on=False)
    axes.set(xlabel="confidence, %", ylabel="accuracy, %", xlim=(0, 102), ylim=(0, 102))
    note = (
        "Below the line, the model is too sure. Larger dots hold more images. The mean gap is "
        f"{scores.calibration_error:.1f} points, on {images}."
    )
    yield Chart("reliability", "Confidence against accuracy", note, finish(axes))

    axes = new_axes()
    axes.plot(*zip(*scores.coverage, strict=True), "o-", color=OURS, markersize=3, clip_on=False)
    axes.set(xlabel="images kept, most confident first, %", ylabel="accuracy, %", xlim=(0, 100))
    axes.set_ylim(max(0, min(accuracy for _, accuracy in scores.coverage) - 10), 100)
    note = f"The accuracy if the least confident images are left to a person, on {images}."
    yield Chart("coverage", "Accuracy against coverage", note, finish(axes))
