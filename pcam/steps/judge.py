"""The verdict on a task's finished models, and the estimate of each one's accuracy."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcam.data.image_table import NO_LABEL, ImageTable
from pcam.judging.choice import LEAST_GIVEN
from pcam.judging.estimate import Estimate, Gap, estimate_from_labellers, gap_to_new, why_withheld
from pcam.judging.label_free import Candidate
from pcam.judging.metrics import Finding
from pcam.judging.verdict import TeachersLabels, Verdict, decide
from pcam.labelling.pseudo_labels import PseudoLabels
from pcam.methods import BASELINE
from pcam.steps.course import Course
from pcam.steps.extract import SourceModelFeatures


class FinishedModel(NamedTuple):
    """Arrays have a row for each target image."""

    base: str
    labels: np.ndarray
    rejected: np.ndarray
    """Whether it answers unknown in place of that label."""
    reference: np.ndarray
    in_crops: PseudoLabels | None
    left_out: float | None
    is_one_network: bool = True
    """As opposed to the teachers."""

    @property
    def is_student(self) -> bool:
        return self.is_one_network and self.base != BASELINE


def judge(
    models: Mapping[str, FinishedModel],
    table: ImageTable,
    extracted: SourceModelFeatures,
    pseudo: PseudoLabels | None,
    course: Course,
    affordable: Collection[str] | None = None,
) -> Verdict:
    """The source model comes first. `pseudo` is None where it was the only labeller."""
    foreign = models[BASELINE].rejected
    if pseudo:
        foreign = (pseudo.foreign if table.allows_unknown else pseudo.suspects).numpy()
    # Foreign images form clusters that no model should follow, and copies prove nothing twice.
    judged, hashes = np.flatnonzero(~foreign | foreign.all()), np.array(table.target.hashes)
    rows = judged[np.unique(hashes[judged], return_index=True)[1]]
    places, taught = torch.from_numpy(rows), None
    teacher = next((name for name, each in models.items() if each.base == "teacher"), None)
    if pseudo:
        in_crops = {n: each.in_crops.select(places) for n, each in models.items() if each.in_crops}
        aside = _unseen(table, places, trained=True)
        of_students = {name: aside for name, each in models.items() if each.is_student}
        taught = TeachersLabels(
            pseudo.select(places), in_crops, teacher, course.trained_leads, of_students
        )
    # Only `teacher` is taken to gain more from given labels than the source model does.
    labels_count = teacher and len(table.given_hashes) >= LEAST_GIVEN
    verdict = decide(
        extracted.judge(table, places),
        {name: Candidate(each.labels[rows], each.reference[rows]) for name, each in models.items()},
        table.classes,
        [name for name, each in models.items() if each.is_one_network],
        len(judged) - len(rows),
        taught,
        {n: e.left_out for n, e in models.items() if labels_count and e.left_out is not None},
        affordable,
    )
    if foreign.any() and not table.allows_unknown:
        facts = {"count": foreign.sum(), "images": len(foreign), "share": foreign.mean()}
        verdict = verdict._replace(notes=[Finding("foreign", **facts)])
    places = places[table.target_labels[places] == NO_LABEL]
    cause = why_withheld(pseudo.select(places) if pseudo else None)
    estimates, gaps = dict[str, Estimate](), dict[str, Gap]()
    for name, each in models.items():
        if not (pseudo and len(places)) or (each.is_student and not table.has_enough_aside):
            continue
        unseen = _unseen(table, places, each.is_student)
        evidence = (each.in_crops or pseudo).select(places), each.labels[places.numpy()], unseen
        estimates |= {} if cause else {name: estimate_from_labellers(*evidence)}
        # The estimate from a labelled sample needs this too.
        gaps |= {name: gap_to_new(*evidence)} if each.is_student else {}
    if len(estimates) < len(models):
        cause, given = cause or Finding("none_set_aside"), bool(table.given_hashes)
        verdict = verdict._replace(withheld=Finding("withheld", cause=cause, labels_given=given))
    return verdict._replace(estimates=estimates, gaps=gaps)


def _unseen(table: ImageTable, places: Tensor, trained: bool) -> np.ndarray:
    """Marks those of `places` that stand for new images."""
    marked = table.unseen(trained)[places].numpy()
    return marked | ~marked.any()
