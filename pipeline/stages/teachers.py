"""Downloads the teachers that the methods need, and pins each to its revision."""

from ..store import layout
from ..store.stage import Stage
from ..store.teachers import PinnedTeachers, TeachersPlan, teachers_libraries

late_imports = teachers_libraries


def run(stage: Stage) -> None:
    plan, cards = TeachersPlan.read(stage.input(layout.TEACHERS_PLAN)), []
    if plan.encoders:
        from pcam.encoders.cards import describe_teachers  # here, as it takes seconds

        cards = describe_teachers(plan.encoders, plan.patches)
    PinnedTeachers(cards=cards).write(layout.TEACHERS)
