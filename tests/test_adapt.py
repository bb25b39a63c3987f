"""`pcam.adapt`. That it gives the stages' weights is tested beside the stages."""

import json
import sys
from pathlib import Path

import pytest
import torch

import pcam
from pcam.errors import UserError
from pcam.methods.tvt import TVT
from tests.toy import same_weights, write_domain
from tests.workspaces import call, small_settings

QUICK = small_settings("pretrain.steps=4", "adapt.steps=2")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_domain(Path("a"), 0)
    write_domain(Path("b"), 1, brighter=20)


def test_a_fresh_interpreter_trains_and_classifies_without_services_or_files():
    before = sorted(Path().rglob("*"))
    program = f"""
import pcam, sys, PIL.Image
model = pcam.adapt("a", "b", method="pcam", settings={small_settings()})
print(model.predict(PIL.Image.open("b/blue/20.png"))[0].label)
print(sys.modules.keys() & {{"dvc", "prefect", "mlflow", "faiss", "pipeline", "pcam_pipeline"}})
"""
    assert call(sys.executable, "-P", "-c", program).splitlines()[-2:] == ["blue", "set()"]
    assert sorted(Path().rglob("*")) == before


def test_the_seed_decides_the_weights_and_target_labels_do_not():
    state, first = torch.get_rng_state(), pcam.adapt("a", "b", settings=QUICK, seed=3)
    assert torch.equal(torch.get_rng_state(), state)
    for old, new in (("red", "aside"), ("blue", "red"), ("aside", "blue")):
        Path("b", old).rename(Path("b", new))
    assert same_weights(first, pcam.adapt("a", "b", settings=QUICK | {"seeds": [3]}))
    assert not same_weights(first, pcam.adapt("a", "b", settings=QUICK))


def test_one_of_pcams_own_classes_stands_for_its_name():
    model = pcam.adapt("a", "b", TVT, settings=QUICK)
    model.save("model")
    assert json.loads(Path("model/model.json").read_text())["method"] == "tvt"
    assert not model.training
    assert same_weights(pcam.load("model"), pcam.adapt("a", "b", "tvt", settings=QUICK))


def test_harm_draws_a_warning(caplog):
    noisy = "{base: fftat, pseudo_labels: {label_noise: 1.0}, pseudo_label_weight: 10.0}"
    settings = small_settings(f"method.noisy={noisy}", "adapt={steps: 30, batch_size: 8, lr: 0.01}")
    pcam.adapt("a", "b", "noisy", settings=settings)
    assert "probably hurt" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "ftat"}, "Did you mean 'fftat'"),
        ({"method": "nowhere:Method"}, "Cannot import the method 'nowhere:Method'"),
        ({"method": dict}, "is no subclass"),
        ({"method": None}, "A method is a name"),
        ({"preset": "cpuu"}, "Did you mean 'cpu'"),
        ({"settings": {"adapt.stepz": 3}}, "Unknown setting 'adapt.stepz'"),
        ({"settings": {"method.pcm.zooms": 1}}, "Unknown method 'pcm'"),
        ({"settings": {"seeds": [0, 1]}}, "trains one model"),
        ({"settings": ["adapt.steps=3"]}, "mapping"),
        ({"settings": QUICK | {"adapt.frozen_blocks": 3}}, "would freeze 3 blocks"),
        ({"source": "nowhere"}, "nowhere does not exist"),
        ({"source": "a/red"}, "two classes or more"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        pcam.adapt(**{"source": "a", "target": "b", "settings": QUICK} | arguments)
