"""The method of docs/extending.md, from a user's own folder through the whole pipeline."""

import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from safetensors.torch import save_file
from threadpoolctl import threadpool_limits

import pcam
from tests.tiny import tiny_vit
from tests.toy import same_weights, write_domain
from tests.workspaces import (
    ROOT,
    SMALL,
    call,
    dvc,
    examples,
    mlflow_runs,
    preloaded_python,
    read_rows,
    small_settings,
    stages_run,
    weights_in,
)

pytestmark = pytest.mark.xdist_group("outside")


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """With pretrained weights, frozen blocks and a locator, as the presets for photographs have."""
    home = tmp_path_factory.mktemp("a researcher")
    (home / "entropy.py").write_text(examples("extending.md")[0])
    write_domain(home / "labelled", 0)
    write_domain(home / "unlabelled", 1, brighter=20)
    save_file(tiny_vit(0, depth=2).state_dict(), home / "tiny.safetensors")
    changes = [
        f"backbone.weights={home / 'tiny.safetensors'}",
        "pretrain.frozen_blocks=1",
        "seeds=[2]",
    ]
    changes += [
        "method.pcam.locate_by=prototypes",
        "method.pcam.crop_below=1",
        "method.pcam.box_threshold=0.8",
        "method.pcam.pairing.with_pretrained=true",
        "adapt.keep=best",
    ]
    (command,) = re.findall("(?m)^pcam (run .+)", (ROOT / "docs/extending.md").read_text())
    run, *arguments = shlex.split(command)
    python = preloaded_python()
    program = Path(sys.executable).with_name("pcam")
    call(
        program,
        run,
        "--set",
        *SMALL,
        *changes,
        "--preset=cpu",
        *arguments,
        cwd=home,
        PCAM_PYTHON=python,
    )
    workspace = home / "work"
    return SimpleNamespace(**locals())


def test_it_appears_in_the_results_the_report_and_mlflow(user):
    rows = read_rows(user.workspace / "reports/results.csv")
    assert [row["method"] for row in rows] == ["source_only", "pcam", "entropy"]
    assert "<summary>entropy " in (user.workspace / "reports/index.html").read_text()
    (run,) = (run for run in mlflow_runs(user.workspace)[1] if run.data.tags["method"] == "entropy")
    assert run.data.params["settings.weight"] == "0.1"
    assert f"{run.data.metrics['accuracy']:.2f}" == rows[2]["accuracy"]
    assert "loss/entropy" in run.data.metrics
    assert (
        len(pcam.load(user.workspace / rows[2]["model"]).predict(user.home.glob("unl*/*/*"))) == 18
    )


def test_adapt_gives_the_weights_of_the_stages_from_a_pretrained_backbone(user):
    domains = user.home / "labelled", user.home / "unlabelled"
    with threadpool_limits(1):  # as the stages were
        model = pcam.adapt(*domains, preset="cpu", settings=small_settings(*user.changes))
    assert model.method.locator.crops_target
    assert same_weights(model, pcam.load(user.workspace / "out/models/labelled/unlabelled/pcam/2"))


def test_editing_it_reruns_only_its_stages(user):
    watching, file = {"watch@methods", "watch@weights"}, user.home / "entropy.py"
    before = weights_in(user.workspace)
    assert stages_run(dvc(user.workspace, "repro", PCAM_PYTHON=user.python)) == watching
    file.write_text(file.read_text().replace("weight * entropy", "weight * entropy * 5"))
    ran = stages_run(dvc(user.workspace, "repro", "evaluate", PCAM_PYTHON=user.python))
    own = {"adapt@task0-entropy-2", "evaluate@task0-entropy-2"}
    assert ran == watching | own | {"validate", "preflight"}
    after = weights_in(user.workspace)
    assert [name for name in before if after[name] != before[name]] == ["entropy"]
