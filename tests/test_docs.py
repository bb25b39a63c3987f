import re
from functools import partial
from typing import get_args

import pytest

import pcam
from pcam.methods import find_method
from pcam.settings import Settings
from pipeline.config.schema import Params
from tests.tiny import TRAINED
from tests.toy import write_domain
from tests.workspaces import ROOT, examples, small_settings

PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "reports/README.md", *sorted(ROOT.glob("docs/*.md"))]


def setting_names(kind):
    for name, field in kind.model_fields.items():
        yield name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Settings):
                yield from setting_names(inner)


def test_every_setting_is_documented():
    code = " ".join(re.findall(r"`(.+?)`", (ROOT / "docs/configuration.md").read_text()))
    kinds = [Params, *(find_method(name).Settings for name in TRAINED)]
    assert {name for kind in kinds for name in setting_names(kind)} <= set(re.findall(r"\w+", code))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        linked = (page.parent / (path or page.name)).read_text(errors="replace")
        headings = re.findall(r"(?m)^#+ (.+)", linked)
        anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
        assert anchor in {"", *anchors}


def test_the_example_of_a_training_step_runs():
    names = {}
    exec(examples("python.md")[2], names)
    assert names["logits"].shape == (4, 10)


def test_the_examples_of_training_and_predicting_run(tmp_path, monkeypatch, capsys):
    """On a tiny model, in place of the one that they would download."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        pcam, "adapt", partial(pcam.adapt, settings=small_settings()), raising=False
    )
    write_domain(tmp_path / "labelled", 0)
    pcam.read_image(write_domain(tmp_path / "unlabelled", 1)[0]).save("unlabelled/0001.jpg")
    for example in (*examples("../README.md"), *examples("python.md")[:2]):
        exec(example, {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["red"] * 4
