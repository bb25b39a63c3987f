"""What the source model makes of a task's images."""

from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable, Rows
from pcam.encoders.reference import mean_of_views
from pcam.judging.label_free import Candidate, Judge
from pcam.model import Classifier
from pcam.runtime import RuntimeSettings
from pcam.steps.safe_changes import UNSAFE_CHANGES

if TYPE_CHECKING:  # so that a change to the teachers does not rerun this step
    from pcam.labelling.teachers import Teachers


class DomainFeatures(NamedTuple):
    features: Tensor
    probabilities: Tensor
    reference: Tensor
    """Features that no model has trained."""


class SourceModelFeatures(NamedTuple):
    """Of a table's labelled images, and of its target."""

    source: DomainFeatures
    target: DomainFeatures

    def judge(self, table: ImageTable, rows: Rows = slice(None)) -> Judge:
        """Of the target images at `rows`."""
        labels = self.target.probabilities[rows].argmax(dim=1).numpy()
        baseline = Candidate(labels, self.target.reference[rows].numpy())
        return Judge(self.source.reference.numpy(), table.known_labels.numpy(), baseline)


class TaskFeatures(NamedTuple):
    """What the steps before `label` know of a task."""

    table: ImageTable
    extracted: SourceModelFeatures
    teachers: "Teachers | None"


def extract(
    model: Classifier, table: ImageTable, source: Tensor, target: Tensor, runtime: RuntimeSettings
) -> SourceModelFeatures:
    """`source` and `target` are each domain's `domain_reference`."""
    loader = model.method.as_shipped(runtime.loader(model.card.preprocessing))

    def seen(images: ImageSet, views: Tensor) -> DomainFeatures:
        found = model.method.to(loader.device).predict_domain(images, loader)
        reference = mean_of_views(views, model.card.provenance[UNSAFE_CHANGES])
        return DomainFeatures(found.features, found.probabilities, reference)

    labelled = seen(table.labelled, table.of_labelled(source))
    return SourceModelFeatures(labelled, seen(table.target, target))
