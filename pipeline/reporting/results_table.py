"""The table of runs that the terminal and the page share, and the notes that explain it."""

from collections.abc import Mapping, Sequence

from ..store.remarks import estimate_caveat
from ..store.results import Result

_FOREIGN = (
    'Accuracy and class mean are over the images of the source\'s classes. "With foreign" also '
    "counts those of no source class, which are right only if called unknown. The H-score is the "
    "harmonic mean of the class mean and the share of those that are called unknown."
)


def accuracy_text(metrics: Mapping[str, float], prefix: str = "") -> str:
    if f"{prefix}accuracy" not in metrics:
        return ""
    value, low, high = (metrics[f"{prefix}accuracy{end}"] for end in ("", "_low", "_high"))
    return f"{value:.1f} ({low:.1f} to {high:.1f}, n={metrics[f'{prefix}images']})"


def result_columns(results: Sequence[Result]) -> dict[str, list[str]]:
    """Each heading with a cell for each run. Columns that would be empty are left out."""
    rows = [_cells(result) for result in results]
    columns = {heading: [row[heading] for row in rows] for heading in rows[0]}
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def legend(results: Sequence[Result]) -> list[str]:
    notes = [*dict.fromkeys(estimate_caveat(result) for result in results if result.estimate)]
    foreign = any(name.endswith("h_score") for result in results for name in result.metrics)
    return notes + [_FOREIGN] * foreign


def _cells(result: Result) -> dict[str, str]:
    metrics = result.metrics

    def figure(name: str, digits: int = 1) -> str:
        return f"{metrics[name]:.{digits}f}" if name in metrics else ""

    cells = {"method": result.run.method, "estimate (teachers)": "", "estimate (sample)": ""}
    if found := result.estimate:
        kind = "sample" if result.evaluation.from_sample else "teachers"
        cells[f"estimate ({kind})"] = f"{found.accuracy:.1f} ({found.low:.1f} to {found.high:.1f})"
    for prefix, part in (("", ""), ("held_out/", "held-out ")):
        cells |= {
            f"{part}accuracy (95% interval)": accuracy_text(metrics, prefix),
            f"{part}class mean": figure(f"{prefix}mean_class_accuracy"),
            f"{part}with foreign": figure(f"{prefix}accuracy_of_all"),
            f"{part}H-score": figure(f"{prefix}h_score"),
        }
    return cells | {
        "label-free score": figure("label_free/score", 3),
        "MB": figure("cost/megabytes"),
        "ms an image": figure("cost/milliseconds"),
    }
