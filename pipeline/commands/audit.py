"""`pcam audit`."""

import shlex
from functools import partial
from pathlib import Path

from ..labelling_page.label_file import is_as_listed, write_label_file
from ..labelling_page.page import is_page, page_beside, write_page
from ..labelling_page.questions import MOST_QUESTIONS
from ..labelling_page.suspects import choose_suspects
from .overwriting import refuse_to_overwrite


def run(folder: Path, out: Path, source: str | None) -> None:
    page = page_beside(out)
    refuse_to_overwrite(page, "--out", is_page)
    suspects = choose_suspects(folder, source)
    refuse_to_overwrite(out, "--out", partial(is_as_listed, questions=suspects.images))
    write_page(page, suspects._replace(images=suspects.images[:MOST_QUESTIONS]), out.name, None)
    write_label_file(out, suspects.images)
    if not (count := len(suspects.images)):
        print(f"No label looks wrong, so {out} lists no image.")
        return
    print(f"Wrote {out}, with {count:,} image{'s' * (count > 1)} whose label looks wrong.")
    first = f", which shows the first {MOST_QUESTIONS:,}" * (count > MOST_QUESTIONS)
    print(f"Check:  open {shlex.quote(str(page))} in a browser{first}")
    print("Then:   mend the wrong labels in your source, and run again")
