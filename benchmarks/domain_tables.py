"""The stored outputs of `benchmarks.domains`, as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean

from benchmarks.choosing import rules_table
from benchmarks.markdown import table
from benchmarks.outputs import JUDGED, Cases, Outputs
from benchmarks.tasks import NAMED, TASKS
from pcam.steps.course import TRAINED
from pcam.steps.label import TEACHERS


def tables(cases: Cases) -> Iterator[str]:
    picks = {key: each.verdict(JUDGED).recommended for key, each in cases.items() if each.answers}
    kinds = [[n for n in NAMED if NAMED[n] in TASKS[kind]] for kind in ("specialised", "everyday")]
    for variant in dict.fromkeys(variant for _, variant in picks):
        for names in (*kinds, ["cells"]):
            own = {name: cases[name, variant] for name in names if (name, variant) in picks}
            for new, where in ((True, "new images"), (False, "the target")):
                scored = {n: e for n, e in own.items() if e.task.new_truth is not None or not new}
                if scored:
                    chosen = [picks[name, variant] for name in scored]
                    yield _accuracies(f"{variant}, on {where}", scored, chosen, new)
    head = ["", "Resolution", "Teachers", "Trained", "Its weight", "Fused", "Recommended", "Loses"]
    yield table(head, *([", ".join(key), *_labels(cases[key], picks[key])] for key in picks))
    if both := {key: e for key, e in cases.items() if {"teacher", "pcam"} <= e.answers.keys()}:
        yield rules_table(both)


def _accuracies(title: str, tasks: Mapping[str, Outputs], chosen: Sequence[str], new: bool) -> str:
    names = sorted({name for each in tasks.values() for name in each.answers})
    rows = {name: [each.accuracy(name, new) for each in tasks.values()] for name in names}
    rows["Recommended"] = [e.accuracy(n, new) for e, n in zip(tasks.values(), chosen, strict=True)]
    return table([title, *tasks, "Mean"], *([name, *_with_mean(row)] for name, row in rows.items()))


def _with_mean(values: Sequence[float | None]) -> list[str]:
    known = [each for each in values if each is not None]
    whole = mean(known) if len(known) == len(values) else None
    return ["" if each is None else f"{each:.1f}" for each in (*values, whole)]


def _labels(outputs: Outputs, chosen: str) -> list[str]:
    fused, own, course = outputs.task.labels
    teachers, trained, both = (
        f"{100 * (each.labels == outputs.task.truth).float().mean():.1f}" if each else ""
        for each in (own[TEACHERS], own.get(TRAINED), fused.labels)
    )
    weight, lost = f"{course.trained_share:.2f}", f"{outputs.loss(chosen):.1f}"
    return [f"{course.resolution:.2f}", teachers, trained, weight, both, chosen, lost]
