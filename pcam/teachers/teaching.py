"""What the teachers know of one task, on whole images or within a method's boxes."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcam.data.batches import Lesson, Task
from pcam.data.hints import NO_LABEL
from pcam.data.loading import Loader
from pcam.data.views import WHOLE
from pcam.evaluation.estimate import Beliefs
from pcam.hashing import digest
from pcam.runtime import RuntimeSettings
from pcam.teachers.class_names import class_texts, name_weights
from pcam.teachers.evidence import Evidence, trust_in_names
from pcam.teachers.features import canvas, encode_domain
from pcam.teachers.fusion import Fusion, fuse
from pcam.teachers.screening import screened, seems_foreign
from pcam.teachers.settings import EncoderCard, TeacherSettings

log = logging.getLogger(__name__)


class Encoded(NamedTuple):
    """One teacher's features of the labelled source images, and of the target."""

    card: EncoderCard
    source: Tensor
    target: Tensor


class _Look(NamedTuple):
    """What the teachers see within some boxes."""

    evidence: list[Evidence]
    fusion: Fusion
    logits: Tensor
    """The target's, from `fusion.adapted`."""


def _weigh_names(encoded: Encoded, texts: Sequence[str], source_labels: Tensor) -> Evidence:
    if not encoded.card.reads_text:
        return Evidence(encoded.source, encoded.target, None)
    names = name_weights(encoded.card, texts)
    trust = trust_in_names(encoded.source, source_labels, names)
    log.info("The class names earn a trust of %.2f, of 1, from %s.", trust, encoded.card.name)
    return Evidence(encoded.source, encoded.target, names)


class Teaching:
    """Call it with each domain's boxes, or none, for the teachers' lesson within them."""

    def __init__(
        self,
        settings: TeacherSettings,
        encoded: Sequence[Encoded],
        task: Task,
        classes: Sequence[str],
        runtime: RuntimeSettings,
    ) -> None:
        self._settings, self._task, self._runtime = settings, task, runtime
        self._texts = class_texts(classes, settings.descriptions)
        labelled = task.hints and task.hints.from_target.any()
        self.encoded = [each for each in encoded if labelled or not each.card.patches]
        self.cards = [each.card for each in self.encoded]
        self._last: tuple[str, _Look] | None = None

    @cached_property
    def evidence(self) -> list[Evidence]:
        """Of whole images, for each of `cards` but that of the patches, which comes last."""
        teachers = (each for each in self.encoded if not each.card.patches)
        return [_weigh_names(each, self._texts, self._task.source_labels) for each in teachers]

    @cached_property
    def task(self) -> Task:
        """With the images that the teachers take for foreign in its hints."""
        return screened(self._task, self.evidence)

    @property
    def loader(self) -> Loader:
        return self._runtime.loader(canvas(self.cards))

    @property
    def provenance(self) -> dict[str, Any]:
        return self._settings.model_dump() | {"revisions": [card.revision for card in self.cards]}

    def __call__(
        self, source_boxes: Tensor | None = None, target_boxes: Tensor | None = None
    ) -> Lesson:
        """Its logits are those of the method `teacher`."""
        evidence, _, logits = self._look(source_boxes, target_boxes)
        source = torch.cat([each.source for each in evidence], dim=1)
        target = torch.cat([each.target for each in evidence], dim=1)
        return Lesson(source, target, logits)

    def beliefs(
        self, source_boxes: Tensor | None = None, target_boxes: Tensor | None = None
    ) -> Beliefs:
        evidence, fusion, logits = self._look(source_boxes, target_boxes)
        labels = logits.argmax(dim=1)
        each = zip(fusion.probes, evidence, strict=True)
        probes = torch.stack([head(own.target).softmax(dim=1) for head, own in each])
        return Beliefs(
            probabilities=fusion.probabilities.numpy(),
            labels=labels.numpy(),
            dissent=(probes.argmax(dim=2) != labels).float().mean(dim=0).numpy(),
            doubt=1 - probes.mean(dim=0)[torch.arange(len(labels)), labels].numpy(),
            foreign=self._foreign().numpy(),
        )

    @property
    def fusion(self) -> Fusion:
        """Of whole images."""
        return self._look(None, None).fusion

    def _look(self, source_boxes: Tensor | None, target_boxes: Tensor | None) -> _Look:
        boxes = _if_cropped(source_boxes), _if_cropped(target_boxes)
        key = digest([None if each is None else each.tolist() for each in boxes])
        if self._last is None or self._last[0] != key:
            source, target = map(self._features, ("source", "target"), boxes)
            names = [each.names for each in self.evidence]
            evidence = [*map(Evidence, source, target, names)]
            patches = Evidence(source[-1], target[-1], None) if self.cards[-1].patches else None
            fusion = fuse(evidence, self.task.source_labels, self.task.hints, patches)
            self._last = key, _Look(evidence, fusion, fusion.adapted(torch.cat(target, dim=1)))
        return self._last[1]

    def _features(self, role: str, boxes: Tensor | None) -> list[Tensor]:
        if boxes is None:
            return [getattr(each, role) for each in self.encoded]
        images = getattr(self.task, role)
        return encode_domain(images, self.cards, self._runtime, f"the {role}'s crops", boxes)

    def _foreign(self) -> Tensor:
        hints = self.task.hints
        if hints and hints.foreign is not None:
            return hints.foreign
        suspects = seems_foreign(self.evidence, self.task.source_labels)
        return suspects & (hints.labels == NO_LABEL) if hints else suspects


def _if_cropped(boxes: Tensor | None) -> Tensor | None:
    return None if boxes is None or bool((boxes == torch.tensor(WHOLE)).all()) else boxes
