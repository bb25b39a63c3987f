"""`pcam audit`."""

import shlex
from functools import partial
from pathlib import Path

from ..labelling_page.label_file import label_file_text, write_label_file
from ..labelling_page.page import is_list_of, is_page, page_beside, write_page
from ..labelling_page.questions import MOST_QUESTIONS
from ..labelling_page.suspects import choose_suspects
from .overwriting import refuse_to_overwrite


def run(folder: Path, out: Path, source: str | None) -> None:
    page = page_beside(out)
    refuse_to_overwrite(page, "--out", is_page)
    refuse_to_overwrite(out, "--out", partial(is_list_of, page))
    suspects = choose_suspects(folder, source)
    listed, shown = label_file_text(out, suspects.images), suspects.images[:MOST_QUESTIONS]
    write_page(page, suspects._replace(images=shown), out.name, None, listed)
    write_label_file(out, listed)
    if not (count := len(suspects.images)):
        print(f"No label looks wrong, so {out} lists no image.")
        return
    print(f"Wrote {out}, with {count:,} image{'s' * (count > 1)} whose label looks wrong.")
    first = f", which shows the first {MOST_QUESTIONS:,}" * (count > MOST_QUESTIONS)
    print(f"Check:  open {shlex.quote(str(page))} in a browser{first}")
    print("Then:   mend the wrong labels in your source, and run again")
