"""`pcam run --from-last`, and the one copy of the weights that a workspace keeps."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch

import pcam
from pcam.encoders.backbone import resized
from pcam.errors import UserError
from pcam.steps.warm_start import take_over
from pipeline.store.runs import starting_models
from tests.toy import same_weights, toy_classifier, toy_method
from tests.workspaces import call, preloaded_python, toy_workspace

pytestmark = pytest.mark.xdist_group("from last")

MODEL = "out/models/a/b/pcam/0"


def run(workspace, *options, status=0):
    python = preloaded_python()
    command = [python, "-P", "-m", "pcam_pipeline.cli", "run", workspace, *options]
    return call(*command, status=status, PCAM_PYTHON=python)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    work = toy_workspace(tmp_path_factory.mktemp("last") / "w", "ab", "methods=[source_only, pcam]")
    refusal = run(work, "--from-last", status=2)
    run(work)
    first = pcam.load(work / MODEL)
    shutil.copy(work / "data/a/red/00.png", work / "data/b/red/new.png")
    run(work, "--from-last", "--set", "adapt.lr=1.0e-12")
    return SimpleNamespace(**locals())


def test_a_workspace_without_models_is_refused(user):
    assert "has no models yet" in user.refusal


def test_training_goes_on_from_the_last_model_which_is_kept(user):
    second, source = (pcam.load(user.work / p) for p in (MODEL, "out/models/a/b/source_only/0"))
    torch.testing.assert_close(second.method.state_dict(), user.first.method.state_dict())
    assert not torch.allclose(second.method.vit.head.weight, source.method.vit.head.weight)
    assert same_weights(pcam.load(user.work / "earlier/1" / MODEL), user.first)
    first_hash = user.first.card.provenance["weights_sha256"]
    assert second.card.provenance["parameters"]["start_from"] == first_hash
    plan = json.loads((user.work / "out/plan/pcam/method.json").read_text())
    assert plan["starts"] == {f"earlier/1/{MODEL}": first_hash}


def test_each_set_of_weights_lies_on_the_disk_once(user):
    files = [*user.work.rglob("model.safetensors")]
    assert {file.relative_to(user.work).parts[0] for file in files} == {
        ".pcam",
        "out",
        "earlier",
        "mlartifacts",
    }
    assert len({f.stat().st_ino for f in files}) == len({f.read_bytes() for f in files})


@pytest.mark.parametrize(("folder", "message"), [(".", "--from-last"), ("gone", "does not exist")])
def test_a_folder_without_lasting_models_is_refused(folder, message, user, monkeypatch):
    monkeypatch.chdir(user.work)
    with pytest.raises(UserError, match=message):
        starting_models(user.work / folder, "pcam")


@pytest.mark.parametrize(
    ("family", "change", "obstacle"),
    [
        ("dinov2", {}, "another backbone"),
        ("vit", {"classes": ["x", "y", "z"]}, "other classes"),
        ("vit", {"provenance": {"given_images": ["kept", "dropped"]}}, "would now be scored"),
    ],
)
def test_a_model_that_does_not_fit_is_not_taken_over(family, change, obstacle):
    model = toy_classifier(toy_method("pcam"), "pcam")
    earlier = toy_classifier(toy_method("pcam", family), "pcam", family)
    earlier.card = earlier.card.model_copy(update=change)
    torch.nn.init.zeros_(earlier.method.vit.head.weight)
    assert obstacle in take_over(model, earlier, {"kept"})
    assert model.method.vit.head.weight.any()


def test_a_model_of_another_size_is_taken_over():
    model, earlier = (toy_classifier(toy_method("pcam"), "pcam") for _ in range(2))
    model.card.provenance["parameters"] = {}
    size = 2 * model.card.preprocessing.size
    resized(earlier.method.vit, size)
    larger = earlier.card.architecture.model_copy(update={"image_size": size})
    earlier.card = earlier.card.model_copy(update={"architecture": larger})
    torch.nn.init.zeros_(earlier.method.vit.head.weight)
    assert take_over(model, earlier, set()) is None
    assert not model.method.vit.head.weight.any()
