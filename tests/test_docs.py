import re
from functools import partial
from typing import get_args

import pytest

import pcam
from pcam.config.recipes import InputSettings
from pcam.config.yaml_text import parse_yaml
from pcam.data.views import Augmentation
from pcam.methods import find_method
from pcam.methods.base import MethodSettings
from pcam.methods.parts.paired import PairedSettings
from pcam.networks.architecture import Options
from pcam.steps.course import LabellerSettings
from pipeline.config.schema import Params
from tests.toy import write_domain
from tests.workspaces import ROOT, examples, small_settings

PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "reports/README.md", *sorted(ROOT.glob("docs/*.md"))]


def fields_of(*kinds, without=()):
    inherited = {name for kind in without for name in kind.model_fields}
    return {n: f for kind in kinds for n, f in kind.model_fields.items() if n not in inherited}


def own_settings(*methods, base=MethodSettings):
    return fields_of(*(find_method(name).Settings for name in methods), without=[base])


def inner(name):
    annotation = Params.model_fields[name].annotation
    return (*get_args(annotation), annotation)[0]


PARTS = ("backbone", "preprocessing", "teachers", "pretrain", "adapt", "pairing", "method")
SECTIONS = {
    "What to run": {
        name: field
        for name, field in fields_of(
            Params, *map(inner, ["data", "benchmark", "reference"])
        ).items()
        if name not in (*PARTS, "learning", "runtime", "tracking")
    },
    "`backbone` and `preprocessing`": fields_of(inner("backbone"), inner("preprocessing"), Options),
    "`teachers`": fields_of(inner("teachers")),
    "`pretrain` and `adapt`": fields_of(inner("pretrain"), Augmentation),
    "`learning`": fields_of(inner("learning"), LabellerSettings, without=[inner("adapt")]),
    "`pairing`": fields_of(inner("pairing")),
    "`method`": fields_of(MethodSettings, InputSettings) | {"base": None},
    "`cdtrans` and `pcam`": own_settings("cdtrans", base=PairedSettings),
    "`pcam` only": own_settings("pcam", base=find_method("cdtrans").Settings),
    "`tvt` and `fftat`": own_settings("tvt"),
    "`fftat` only": own_settings("fftat", base=find_method("tvt").Settings),
    "`self_training`": own_settings("self_training", "linear_probe", "patch_probe"),
    "`runtime` and `tracking`": fields_of(inner("runtime"), inner("tracking")),
}


@pytest.mark.parametrize("heading", SECTIONS)
def test_a_section_has_its_settings_with_their_defaults_and_no_others(heading):
    page, fields = (ROOT / "docs/configuration.md").read_text(), SECTIONS[heading]
    text = re.search(rf"(?s)\n#+ {heading}\n(.+?)\n#", page)[1]
    named = {part for code in re.findall(r"`([\w.]+)`", text) for part in code.split(".")}
    assert fields.keys() <= named
    for keys, default in re.findall(r"(?m)^\| (`.+?`) \| (?:`?([\w.-]+)`? \|.)?", text):
        for key in re.findall(r"(\w+)`", keys):
            stated, field = parse_yaml(default), fields[key]
            if default and field.default is not None:
                assert stated == field.default, key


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
