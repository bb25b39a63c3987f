"""The baseline that needs no labelled image: the class names, through the teachers' text towers."""

from collections.abc import Sequence

import torch

from pcam.errors import UserError
from pcam.methods.parts.frozen import FrozenMethod
from pcam.teachers.evidence import Evidence
from pcam.teachers.fusion import Fusion
from pcam.teachers.heads import Head
from pcam.teachers.settings import EncoderCard


class ZeroShot(FrozenMethod):
    @classmethod
    def choose(cls, cards: Sequence[EncoderCard]) -> list[EncoderCard]:
        if chosen := [card for card in cards if card.reads_text and not card.patches]:
            return chosen
        raise UserError(
            "zero_shot needs a teacher that reads text, such as google/siglip-base-patch16-224. "
            "Add one to teachers.encoders."
        )

    @classmethod
    def fit(cls, evidence: Sequence[Evidence], fusion: Fusion) -> Head:
        names = [each.names for each in evidence if each.names is not None]
        return Head(torch.cat(names, dim=1) / len(names), torch.zeros(len(names[0])))


METHOD = ZeroShot
