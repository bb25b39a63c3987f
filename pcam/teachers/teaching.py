"""What the teachers know of one task, on whole images or within a method's boxes."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcam.data.batches import Lesson, Task
from pcam.data.views import WHOLE
from pcam.hashing import digest
from pcam.runtime import RuntimeSettings
from pcam.teachers.class_names import class_texts, name_weights
from pcam.teachers.features import encode_domain
from pcam.teachers.fusion import Evidence, adapted_head, trust_in_names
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


def _lesson(evidence: Sequence[Evidence], source_labels: Tensor) -> Lesson:
    """Its logits are those of the method `teacher`."""
    source = torch.cat([each.source for each in evidence], dim=1)
    target = torch.cat([each.target for each in evidence], dim=1)
    return Lesson(source, target, adapted_head(evidence, source_labels)(target))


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
        self._last: tuple[str, Lesson] | None = None

    @cached_property
    def evidence(self) -> list[Evidence]:
        """Of whole images, for each of `cards`."""
        return [_weigh_names(each, self._texts, self._task.source_labels) for each in self._encoded]

    @property
    def provenance(self) -> dict[str, Any]:
        return self._settings.model_dump() | {"revisions": [card.revision for card in self.cards]}

    def __call__(
        self, source_boxes: Tensor | None = None, target_boxes: Tensor | None = None
    ) -> Lesson:
        boxes = {"source": _if_cropped(source_boxes), "target": _if_cropped(target_boxes)}
        key = digest([None if each is None else each.tolist() for each in boxes.values()])
        if self._last is None or self._last[0] != key:
            evidence = self.evidence
            for role, within in boxes.items():
                if within is not None:
                    images, name = getattr(self._task, role), f"the {role}'s crops"
                    found = encode_domain(images, self.cards, self._runtime, name, within)
                    both = zip(evidence, found, strict=True)
                    evidence = [each._replace(**{role: crops}) for each, crops in both]
            self._last = key, _lesson(evidence, self._task.source_labels)
        return self._last[1]


def _if_cropped(boxes: Tensor | None) -> Tensor | None:
    return None if boxes is None or bool((boxes == torch.tensor(WHOLE)).all()) else boxes
