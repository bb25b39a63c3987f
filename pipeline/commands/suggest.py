"""`pcam suggest`."""

import shlex
from pathlib import Path

from ..labelling_page.label_file import is_unfilled, label_file_text, write_label_file
from ..labelling_page.page import is_page, page_beside, write_page
from ..labelling_page.questions import choose_questions
from .overwriting import refuse_to_overwrite


def run(folder: Path, out: Path, count: int, at_random: bool, target: str | None) -> None:
    page = page_beside(out)
    refuse_to_overwrite(out, "--out", is_unfilled)
    refuse_to_overwrite(page, "--out", is_page)
    questions = choose_questions(folder, target, count, at_random)
    if at_random:
        command = ["pcam", "evaluate", str(folder / questions.model)]
    else:
        command = ["pcam", "run", str(folder), "--target-labels"]
    write_page(page, questions, out.name, shlex.join(command))
    write_label_file(out, label_file_text(out, questions.images))

    found = len(questions.images)
    kind = "drawn at random" if at_random else "most worth labelling"
    fewer = f" There are no more to choose from, so it is not {count}." * (found < count)
    print(f"Wrote {out}, with {found} image{'s' * (found > 1)} {kind}.{fewer}")
    print(f"Label:  open {shlex.quote(str(page))} in a browser, and save its file over {out}")
    print(f"        or fill in the column `label` of {out} yourself")
    print(f"Then:   {shlex.join([*command, str(out)])}")
