"""From the page, through the file that it saves, to the model of `pcam run --target-labels`."""

from pathlib import Path

import pytest

import pcam
from pcam.hashing import file_hash
from pipeline.store import layout
from pipeline.store.domains import Images, Labels
from tests.labelling_page.pages import DOZEN, enter, marked_keys, press, saved, suggest, turn_to
from tests.toy import write_domain
from tests.workspaces import NO_TEACHERS, SMALL, call, preloaded_python

pytestmark = pytest.mark.xdist_group("labelling")


def run(*arguments):
    python = preloaded_python()
    call(python, "-P", "-m", "pcam_pipeline.cli", "run", "work", *arguments, PCAM_PYTHON=python)


def test_the_labels_given_on_the_page_are_the_ones_trained_on(page):
    for number, name in enumerate(DOZEN):
        write_domain(Path("a"), 10 + number, names=[name], count=3)
    small = ["--preset=cpu", "--methods=source_only", "--set", *SMALL, NO_TEACHERS]
    run("--source=a", "--target=b", *small)
    asked = suggest(page, 9)

    turn_to(page, 8)
    enter(page, "textiles")
    turn_to(page, 1)
    enter(page, '=organic, "wet"')
    page.keyboard.press("0")
    ninth = marked_keys(page)["9"]
    page.keyboard.press("9")
    page.dblclick("#classes button:has-text('part l')")
    page.reload()
    press(page, "Enter", "u", "1", "ArrowLeft", "ArrowLeft", "Delete", "ArrowRight", "ArrowRight")
    page.fill("#search", "Part_K")
    run("--target-labels", saved(page))

    labels = ['=organic, "wet"', "textiles", ninth, "part l", asked[4]["guess"], None]
    by_place = dict(enumerate(labels)) | {7: "textiles", 8: "part k"}
    expected = {file_hash(Path(asked[place]["path"])): name for place, name in by_place.items()}
    index = "work" / layout.index("a")
    rows = zip(Images(index).sha256, Labels(index).label, Labels(index).given, strict=True)
    assert {sha256: label for sha256, label, given in rows if given} == expected
    model = pcam.load("work" / layout.Run("a", "b", "source_only", 0).model)
    assert model.classes == sorted([*DOZEN, "textiles", '=organic, "wet"'])
