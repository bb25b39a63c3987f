"""A domain's features in each teacher. Empty unless a method and a task need them."""

from ..store import layout
from ..store.plans import DomainPlan
from ..store.stage import Stage
from ..store.teachers import PinnedTeachers, teachers_libraries, write_features

late_imports = teachers_libraries


def run(stage: Stage, name: str) -> None:
    teachers, features = PinnedTeachers.read(stage.input(layout.TEACHERS)), []
    if teachers.cards and DomainPlan.read(stage.input(DomainPlan.file(name))).is_used:
        # Imported here, as it takes seconds.
        from pcam.encoders.teacher_features import encode_domain

        from ..store.inputs import read_images
        from .parts.processes import runtime_of

        features = encode_domain(read_images(stage, name), teachers.cards, runtime_of(stage), name)
    write_features(layout.teacher_features(name), teachers, [each.numpy() for each in features])
