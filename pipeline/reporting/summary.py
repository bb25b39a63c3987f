"""The results as text."""

from collections.abc import Mapping, Sequence

from ..store.results import Result


def accuracy_text(metrics: Mapping[str, float], prefix: str = "") -> str:
    if f"{prefix}accuracy" not in metrics:
        return "no labels"
    value, low, high = (metrics[f"{prefix}accuracy{end}"] for end in ("", "_low", "_high"))
    return f"{value:.1f} ({low:.1f} to {high:.1f}, n={metrics[f'{prefix}images']})"


def result_rows(results: Sequence[Result]) -> list[list[str]]:
    """A header, then a row for each run."""
    held_out = any(result.evaluation.has_held_out_images for result in results)
    header = ["task", "seed", "method", "accuracy (95% interval)", "class mean"]
    header += ["held out"] * held_out
    rows = [[*header, "label-free score", "MB", "ms an image", "recommended"]]
    for result in results:
        run, metrics, cost = result.run, result.metrics, result.cost
        class_mean = metrics.get("mean_class_accuracy")
        rows.append(
            [
                *(f"{run.source} to {run.target}", str(run.seed), run.method),
                *(accuracy_text(metrics), "" if class_mean is None else f"{class_mean:.1f}"),
                *([accuracy_text(metrics, "held_out/")] if held_out else []),
                f"{result.label_free.score:.3f}",
                *([f"{cost.megabytes:.1f}", f"{cost.milliseconds:.1f}"] if cost else ["", ""]),
                "yes" if result.recommended else "",
            ]
        )
    return rows


def summary(results: Sequence[Result], notes: Sequence[str]) -> str:
    rows = result_rows(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for result in results:
        if result.recommended and result.verdict.close_call:
            lines += ["", f"{result.run.title}: {result.verdict.close_call}"]
    warnings = [*notes, *(f"{r.run.title}: {text}" for r in results for text in r.warnings)]
    if warnings:
        lines += ["", *(f"Warning: {text}" for text in warnings)]
    return "\n".join(lines)
