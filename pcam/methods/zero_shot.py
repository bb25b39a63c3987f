"""The baseline that needs no labelled image: the class names, through the teachers' text towers."""

from collections.abc import Sequence

import torch

from pcam.encoders.settings import EncoderCard
from pcam.errors import UserError
from pcam.labelling.linear import Head
from pcam.labelling.teachers import Teachers
from pcam.methods.base import Weights
from pcam.methods.parts.frozen import FrozenMethod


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
    def head(cls, teachers: Teachers, fitted: Weights) -> tuple[Head, float | None]:
        names = [each for each in teachers.names if each is not None]
        return Head(torch.cat(names, dim=1) / len(names), torch.zeros(len(names[0]))), None


METHOD = ZeroShot
