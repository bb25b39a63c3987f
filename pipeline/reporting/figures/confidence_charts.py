"""Charts of what a model's confidence is worth. They need labels."""

from collections.abc import Iterator

from ...store.evaluations import Evaluation
from .drawing import BEFORE, OURS, Chart, finish, new_axes


def confidence_charts(evaluation: Evaluation) -> Iterator[Chart]:
    scores = evaluation.target or evaluation.held_out
    if scores is None or not scores.reliability:
        return
    said, right, counts = zip(*scores.reliability, strict=True)
    images = f"{sum(counts)} {'labelled target' if evaluation.target else 'held-out'} images"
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
