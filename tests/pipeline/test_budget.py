"""`pcam run --max-mb`, with tiny networks in place of the small students."""

import logging
from itertools import product

import onnxruntime
import pytest

from pcam.config import small_student
from pcam.encoders.backbone import BackboneSettings
from pcam.judging.budget import Budget
from pcam.judging.metrics import Cost
from pipeline.cli import main
from pipeline.store.params import read_params
from tests.toy import write_domain
from tests.workspaces import NO_TEACHERS, SMALL, dvc, preloaded_python, read_rows, stages_logged


def tiny(width):
    options = {"patch_size": 4, "embed_dim": width, "depth": 1, "num_heads": 2}
    return BackboneSettings(
        name="vit_tiny_patch16_224", weights="random", image_size=16, options=options
    )


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for name, attribute in product(("pcam", "pipeline"), ("handlers", "propagate")):
        logger = logging.getLogger(name)  # the command line takes it over
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))
    monkeypatch.setenv("PCAM_PYTHON", preloaded_python())
    monkeypatch.setattr(small_student, "BACKBONES", [tiny(32), tiny(12), tiny(8)])
    write_domain(tmp_path / "a", 0)
    write_domain(tmp_path / "b", 1, count=8, brighter=10)

    def run(*arguments):
        main(["run", "work", *arguments])
        return "".join(capfd.readouterr())

    return run


START = ["--source=a", "--target=b", "--preset=cpu", "--methods=tvt", "--set", *SMALL, NO_TEACHERS]


def test_a_smaller_student_is_trained_only_while_nothing_else_fits(run, tmp_path):
    own = "method.small_student={base: self_training, start: pretrained, training: {steps: 8}}"
    said, work = run(*START, own, "--max-mb=0.02", "--max-ms=1000"), tmp_path / "work"
    rows = {row["method"]: row for row in read_rows(work / "reports/results.csv")}
    assert [row["recommended"] for row in rows.values()] == ["false", "false", "true"]
    sizes = [(work / row["model"] / "model.safetensors").stat().st_size for row in rows.values()]
    assert sizes[2] <= 20_000 < min(sizes[:2])
    assert float(rows["small_student"]["accuracy"]) > 90
    entry = read_params(work / "params.yaml")["method"]["small_student"]
    assert (entry["backbone"]["options"]["embed_dim"], entry["training"]) == (12, {"steps": 8})
    assert "No adapted model fits 1000 ms an image and 0.02 MB" in said

    run()
    assert stages_logged(work) == set()
    main(["export", "work", "--onnx", "small.onnx", "--int8"])
    assert onnxruntime.InferenceSession("small.onnx").get_modelmeta().custom_metadata_map[
        "method"
    ] == ("self_training")

    run("--max-mb=1")
    assert [row["method"] for row in read_rows(work / "reports/results.csv")] == [*rows][:2]
    assert not any(each.startswith(("adapt", "pretrain")) for each in stages_logged(work))

    params = work / "params.yaml"
    params.write_text(params.read_text().replace("max_mb: 1.0", "max_mb: 0.02"))
    assert "No model fits the budget of" in dvc(work, "repro", status=255)


@pytest.mark.parametrize(
    ("limit", "message"),
    [("0.001", "No model would fit"), ("0", "budget.max_mb"), ("nan", "budget.max_mb")],
)
def test_a_budget_that_nothing_could_meet_leaves_no_trace(limit, message, run, tmp_path, capfd):
    with pytest.raises(SystemExit, match="2"):
        run(*START, f"--max-mb={limit}")
    assert message in capfd.readouterr().err
    assert not (tmp_path / "work").exists()


def test_both_limits_must_hold():
    cost = Cost(megabytes=20, milliseconds=5)
    limits = [{}, {"max_ms": 5, "max_mb": 20}, {"max_ms": 4.9}, {"max_ms": 9, "max_mb": 19}]
    assert [Budget(**each).allows(cost) for each in limits] == [True, True, False, False]
