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
from pcam.teachers.features import canvas, encode_domain
from pcam.teachers.fusion import Evidence, Fusion, fuse, trust_in_names
from pcam.teachers.screening import screened, seems_foreign
from pcam.teachers.settings import EncoderCard, TeacherSettings

log = logging.getLogger(__name__)


class Encoded(NamedTuple):
    """One teacher's features of the labelled source images, and of the target."""

    card: EncoderCard
    source: Tensor
    target: Tensor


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
        self._settings, self._encoded, self._task, self._runtime = settings, encoded, task, runtime
        self._texts = class_texts(classes, settings.descriptions)
        self.cards = [each.card for each in encoded]
        self._last: tuple[str, list[Evidence], Fusion] | None = None

    @cached_property
    def evidence(self) -> list[Evidence]:
        """Of whole images, for each of `cards`."""
        return [_weigh_names(each, self._texts, self._task.source_labels) for each in self._encoded]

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
        evidence, fusion = self.fusion(source_boxes, target_boxes)
        source = torch.cat([each.source for each in evidence], dim=1)
        target = torch.cat([each.target for each in evidence], dim=1)
        return Lesson(source, target, fusion.adapted(target))

    def beliefs(
        self, source_boxes: Tensor | None = None, target_boxes: Tensor | None = None
    ) -> Beliefs:
        evidence, fusion = self.fusion(source_boxes, target_boxes)
        target = torch.cat([each.target for each in evidence], dim=1)
        labels = fusion.adapted(target).argmax(dim=1)
        each = zip(fusion.probes, evidence, strict=True)
        probes = torch.stack([head(own.target).softmax(dim=1) for head, own in each])
        return Beliefs(
            probabilities=fusion.fused(target).softmax(dim=1).numpy(),
            labels=labels.numpy(),
            dissent=(probes.argmax(dim=2) != labels).float().mean(dim=0).numpy(),
            doubt=1 - probes.mean(dim=0)[torch.arange(len(labels)), labels].numpy(),
            foreign=self._foreign().numpy(),
        )

    def fusion(
        self, source_boxes: Tensor | None = None, target_boxes: Tensor | None = None
    ) -> tuple[list[Evidence], Fusion]:
        boxes = {"source": _if_cropped(source_boxes), "target": _if_cropped(target_boxes)}
        key = digest([None if each is None else each.tolist() for each in boxes.values()])
        if self._last is None or self._last[0] != key:
            evidence = self.evidence
            for role, within in boxes.items():
                if within is not None:
                    images, name = getattr(self.task, role), f"the {role}'s crops"
                    found = encode_domain(images, self.cards, self._runtime, name, within)
                    both = zip(evidence, found, strict=True)
                    evidence = [each._replace(**{role: crops}) for each, crops in both]
            self._last = key, evidence, fuse(evidence, self.task.source_labels, self.task.hints)
        return self._last[1:]

    def _foreign(self) -> Tensor:
        hints = self.task.hints
        if hints and hints.foreign is not None:
            return hints.foreign
        suspects = seems_foreign(self.evidence, self.task.source_labels)
        return suspects & (hints.labels == NO_LABEL) if hints else suspects


def _if_cropped(boxes: Tensor | None) -> Tensor | None:
    return None if boxes is None or bool((boxes == torch.tensor(WHOLE)).all()) else boxes
