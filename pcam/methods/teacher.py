"""The teachers fused: a probe on each, the class names, and the target's neighbourhoods."""

from collections.abc import Sequence

from pcam.methods.parts.frozen import FrozenMethod
from pcam.teachers.evidence import Evidence
from pcam.teachers.fusion import Fusion
from pcam.teachers.heads import Head


class Teacher(FrozenMethod):
    @classmethod
    def fit(cls, evidence: Sequence[Evidence], fusion: Fusion) -> Head:
        return fusion.adapted


METHOD = Teacher
