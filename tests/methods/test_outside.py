"""Methods from outside the package, as far as they go without a workspace."""

import json
import sys
from pathlib import Path

import pytest
import torch

import pcam
from pcam.errors import UserError
from pcam.methods import find_method
from pipeline.config.watching import signature
from pipeline.store.method_code import method_hashes
from tests.toy import same_weights, write_domain
from tests.workspaces import examples, small_settings

OWN_WAY = """
import json, torch
from own_helpers.signs import SIGN
from entropy import Entropy

class Contrary(Entropy):
    def __init__(self, vit, settings):
        super().__init__(vit, settings)
        self.register_buffer("sign", torch.tensor(SIGN))

    def infer(self, images):
        plain = super().infer(images)
        return plain._replace(logits=self.sign * plain.logits)
"""
QUICK = small_settings("pretrain.steps=4", "adapt.steps=2")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_helpers").mkdir()
    Path("own_helpers/signs.py").write_text("SIGN = -1.0")
    Path("entropy.py").write_text(examples("extending.md")[0])
    Path("contrary.py").write_text(OWN_WAY)
    monkeypatch.syspath_prepend(tmp_path)
    write_domain(Path("a"), 0)
    write_domain(Path("b"), 1)
    yield
    forget()


def forget():
    for name in ("entropy", "contrary", "own_helpers", "own_helpers.signs"):
        sys.modules.pop(name, None)


def install_entry_point():
    folder = Path("contrary-1.0.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text("Name: contrary\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text("[pcam.methods]\nmine = contrary:Contrary\n")


def labels(model):
    return [each.label for each in model.predict(sorted(Path("b").glob("*/*")))]


def test_its_model_loads_as_a_plain_vit_without_importing_it(caplog):
    settings = QUICK | {"method.Entropy.weight": 0.5}
    model = pcam.adapt("a", "b", find_method("entropy:Entropy"), settings=settings)
    model.save("model")
    card = json.loads(Path("model/model.json").read_text())
    assert (card["method"], card["settings"]["weight"]) == ("entropy:Entropy", 0.5)
    forget()
    caplog.clear()
    loaded, images = pcam.load("model"), torch.rand(2, 3, 16, 16)
    assert "entropy" not in sys.modules
    assert torch.equal(loaded(images), model(images))
    assert not caplog.text


def test_its_own_inference_needs_an_installed_entry_point(caplog):
    model = pcam.adapt("a", "b", "contrary:Contrary", settings=QUICK)
    model.save("model")
    forget()
    assert labels(pcam.load("model")) != labels(model)
    assert "contrary" not in sys.modules
    assert "predicts in its own way" in caplog.text
    install_entry_point()
    assert labels(pcam.load("model")) == labels(model)
    assert same_weights(pcam.adapt("a", "b", "mine", settings=QUICK), model)


def test_every_portion_of_a_namespace_package_is_hashed(monkeypatch):
    Path("first/own_helpers").mkdir(parents=True)
    monkeypatch.syspath_prepend("first")
    assert "own_helpers/signs.py" in method_hashes("contrary:Contrary")


def test_installing_an_entry_point_is_noticed():
    params = {"methods": ["mine"], "method": {"mine": {"base": "contrary:Contrary"}}}
    before = signature("methods", params)
    install_entry_point()
    assert signature("methods", params) != before


def test_its_hashes_follow_its_own_imports_and_no_library():
    install_entry_point()
    hashes = method_hashes("mine")
    outside = {name for name in hashes if not name.startswith("pcam/")}
    assert outside == {"contrary.py", "entropy.py", "own_helpers/signs.py"}
    assert "pcam/methods/base.py" in hashes
    assert "contrary" not in sys.modules


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("", "has no attribute 'Entropy'"),
        ("def broken(:", "SyntaxError.*line 1"),
        ("import absent", "No module named 'absent'"),
        ("class Entropy: ...", "is no subclass"),
        ("from pcam.methods.base import Method as Entropy", "has no `forward"),
        ("from pcam.methods.tvt import TVT\nclass Entropy(TVT): Settings = dict", "has `Settings`"),
    ],
)
def test_a_faulty_module_is_explained(code, message):
    Path("entropy.py").write_text(code)
    with pytest.raises(UserError, match=message):
        find_method("entropy:Entropy")


@pytest.mark.parametrize("result", ["entropy", "{}", "{'each': target.sum(dim=1)}", "{'a': 1.0}"])
def test_losses_of_the_wrong_kind_are_explained(result):
    code = Path("entropy.py").read_text().partition("return")[0]
    Path("entropy.py").write_text(f"{code}return {result}")
    with pytest.raises(UserError, match=r"Entropy\.forward must return a dict"):
        pcam.adapt("a", "b", "entropy:Entropy", settings=QUICK)
