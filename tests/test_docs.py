import re
from typing import get_args

import pytest

from pcam.methods import NAMES, find_method
from pcam.settings import Settings
from pipeline.schema import Params
from tests.workspaces import ROOT

PAGES = [ROOT / "README.md", ROOT / "reports/README.md", *sorted(ROOT.glob("docs/*.md"))]


def setting_names(kind):
    for name, field in kind.model_fields.items():
        yield name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Settings):
                yield from setting_names(inner)


def test_every_setting_is_documented():
    code = " ".join(re.findall(r"`(.+?)`", (ROOT / "docs/configuration.md").read_text()))
    kinds = [Params, *(find_method(name).Settings for name in NAMES)]
    assert {name for kind in kinds for name in setting_names(kind)} <= set(re.findall(r"\w+", code))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        linked = (page.parent / (path or page.name)).read_text(errors="replace")
        headings = re.findall(r"(?m)^#+ (.+)", linked)
        anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
        assert anchor in {"", *anchors}


def test_the_example_of_a_method_runs():
    (example,) = re.findall(r"(?s)```python\n(.+?)```", (ROOT / "docs/architecture.md").read_text())
    names = {}
    exec(example, names)
    assert names["logits"].shape == (4, 10)
