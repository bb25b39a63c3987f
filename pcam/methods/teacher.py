"""The teachers fused: a probe on each, the class names, and the target's neighbourhoods."""

from pcam.labelling.linear import Head
from pcam.labelling.teachers import Teachers
from pcam.methods.base import Weights
from pcam.methods.parts.frozen import FrozenMethod


class Teacher(FrozenMethod):
    @classmethod
    def head(cls, teachers: Teachers, fitted: Weights) -> tuple[Head, float | None]:
        left_out = float(fitted["teachers.left_out"]) if "teachers.left_out" in fitted else None
        return Head(fitted["teachers.weight"], fitted["teachers.bias"]), left_out


METHOD = Teacher
