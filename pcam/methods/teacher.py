"""The teachers fused: a probe on each, the class names, and the target's neighbourhoods."""

from collections.abc import Sequence

from torch import Tensor

from pcam.methods.parts.frozen import FrozenMethod
from pcam.teachers.fusion import Evidence, Head, adapted_head


class Teacher(FrozenMethod):
    @classmethod
    def fit(cls, evidence: Sequence[Evidence], source_labels: Tensor) -> Head:
        return adapted_head(evidence, source_labels)


METHOD = Teacher
