"""The teachers as a labeller, on whole images or within a method's boxes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from pcam.data.batches import LabelledFeatures
from pcam.data.image_table import ImageTable
from pcam.data.views import WHOLE
from pcam.encoders.class_names import class_texts, name_weights
from pcam.encoders.settings import EncoderCard, TeacherSettings
from pcam.encoders.teacher_features import encode_domain
from pcam.hashing import digest
from pcam.labelling.linear import EncoderFeatures, trust_in_names
from pcam.labelling.pseudo_labels import FOREIGN_ABOVE, Labelling, PseudoLabels
from pcam.labelling.screening import foreign_chance
from pcam.labelling.teacher_head import fit_heads
from pcam.labelling.weighing import agreement
from pcam.runtime import RuntimeSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Teachers:
    """Each teacher's features of a table's labelled images and of its target. Patches come last."""

    settings: TeacherSettings
    cards: Sequence[EncoderCard]
    source: Sequence[Tensor]
    target: Sequence[Tensor]
    table: ImageTable

    @classmethod
    def of(
        cls,
        settings: TeacherSettings,
        cards: Sequence[EncoderCard],
        source: Sequence[Tensor],
        target: Sequence[Tensor],
        table: ImageTable,
    ) -> Self:
        """From features of the domains' indexes. Patches count only with given labels."""
        cards = [card for card in cards if table.has_given or not card.patches]
        source = [table.of_labelled(each) for each in source[: len(cards)]]
        return cls(settings, cards, source, target[: len(cards)], table)

    @cached_property
    def names(self) -> list[Tensor | None]:
        """The class names' weights, for each teacher but that of the patches."""
        texts = class_texts(self.table.classes, self.settings.descriptions)
        cards = (card for card in self.cards if not card.patches)
        return [name_weights(card, texts) if card.reads_text else None for card in cards]

    @property
    def provenance(self) -> dict[str, Any]:
        return self.settings.model_dump() | {"revisions": [card.revision for card in self.cards]}

    def side_by_side(self) -> tuple[Tensor, Tensor]:
        """The unit features of the labelled images, and of the target."""
        count = sum(not card.patches for card in self.cards)
        return torch.cat([*self.source[:count]], dim=1), torch.cat([*self.target[:count]], dim=1)

    def label(self, foreign: Tensor | None = None) -> Labelling:
        """`foreign` is each target image's chance of that, where it is known already."""
        encoders = [*map(EncoderFeatures, self.source, self.target, self.names)]
        for card, (source, _, names) in zip(self.cards, encoders, strict=False):
            if names is not None:
                trust = trust_in_names(source, self.table.known_labels, names)
                log.info("The class names earn a trust of %.2f, of 1, from %s.", trust, card.name)
        foreign = foreign_chance(encoders, self.table) if foreign is None else foreign
        last = EncoderFeatures(self.source[-1], self.target[-1])
        table = self.table.screened(foreign > FOREIGN_ABOVE)
        heads = fit_heads(encoders, table, last if self.cards[-1].patches else None)
        probabilities = heads.adapted(torch.cat([*self.target], dim=1)).softmax(dim=1)
        labels, each = probabilities.argmax(dim=1), zip(heads.probes, self.target, strict=False)
        probes = torch.stack([head(features).softmax(dim=1) for head, features in each])
        dissent = (probes.argmax(dim=2) != labels).float().mean(dim=0)
        doubt = 1 - probes.mean(dim=0)[torch.arange(len(labels)), labels]
        weights = heads.adapted._asdict()
        weights |= {} if heads.left_out is None else {"left_out": torch.tensor(heads.left_out)}
        record = PseudoLabels(probabilities, heads.probabilities, foreign, dissent, doubt)
        answers = probes.argmax(dim=2)[:, table.adapted_on]
        if pairs := [agreement(*both) for both in combinations(answers, 2)]:
            return Labelling(record, weights, fmean(pairs))
        return Labelling(record, weights)


class LabelsInCrops:
    """A `Task.teachers`. It gives the task's pseudo-labels, or asks the teachers about crops.

    It never `asks` where a trained labeller leads, since they would undo its labels.
    """

    def __init__(
        self, teachers: Teachers, whole: PseudoLabels, runtime: RuntimeSettings, asks: bool = True
    ) -> None:
        self._whole, self._runtime, self._asks = (teachers, whole), runtime, asks
        self._last_boxes, self._last = "", self._whole

    def __call__(self, *boxes: Tensor | None) -> tuple[Tensor, LabelledFeatures]:
        teachers, labels = self.within(*boxes)
        source, target = teachers.side_by_side()
        return source, LabelledFeatures(target, labels.probabilities, propagated=True)

    def within(self, *boxes: Tensor | None) -> tuple[Teachers, PseudoLabels]:
        """Takes the labelled images' boxes, and the target's."""
        ours, theirs = (None if b is None or (b == torch.tensor(WHOLE)).all() else b for b in boxes)
        if not self._asks or (ours is None and theirs is None):
            return self._whole
        key = digest([None if each is None else each.tolist() for each in (ours, theirs)])
        if key != self._last_boxes:
            seen, whole = self._whole
            encode = partial(encode_domain, cards=seen.cards, runtime=self._runtime, name="crops")
            if ours is not None:
                seen = replace(seen, source=encode(seen.table.labelled, boxes=ours))
            if theirs is not None:
                seen = replace(seen, target=encode(seen.table.target, boxes=theirs))
            self._last_boxes, self._last = key, (seen, seen.label(whole.foreign_chance).labels)
        return self._last
