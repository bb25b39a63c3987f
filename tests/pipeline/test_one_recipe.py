"""`pcam.adapt` and `pcam run` take the same steps."""

import pytest
from threadpoolctl import threadpool_limits

import pcam
from pcam.config.yaml_text import parse_yaml
from tests.teachers.tiny_encoders import learning_changes
from tests.toy import COLOURS, same_weights, write_domain
from tests.workspaces import NO_TEACHERS, SMALL, call, preloaded_python, small_settings

CHANGES = [
    "method.noisy={base: fftat, pseudo_labels: {label_noise: 1.0}, pseudo_label_weight: 10.0, "
    "task_weights: {a to b: [0.3, 0.2, 0.0]}}",
    "adapt={steps: 30, batch_size: 8, lr: 0.01}",
]


def test_they_give_the_same_weights_and_the_same_warnings(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    source = write_domain(tmp_path / "a", 0)
    write_domain(tmp_path / "b", 1, (*COLOURS[:2], "other"), count=4, brighter=20)
    (tmp_path / "b/red/copy.png").write_bytes(source[0].read_bytes())
    python = preloaded_python()
    command = [python, "-P", "-m", "pcam_pipeline.cli", "run", "work", "--source=a", "--target=b"]
    settings = ["--set", *SMALL, NO_TEACHERS, *CHANGES]
    call(*command, "--preset=cpu", "--methods=noisy", *settings, PCAM_PYTHON=python)
    with threadpool_limits(1):  # as the stages were
        model = pcam.adapt("a", "b", "noisy", preset="cpu", settings=small_settings(*CHANGES))

    stored = pcam.load("work/out/models/a/b/noisy/0")
    assert same_weights(model, stored)
    assert model.card.temperature == pytest.approx(stored.card.temperature)
    lines = (tmp_path / "work/reports/summary.txt").read_text().splitlines()
    theirs = [line.removeprefix("Warning: ") for line in lines if line.startswith("Warning: ")]
    ours = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert ours == [each for each in theirs if "The labels contradict" not in each]
    for part in ("are in both a and b", "a lacks classes", "too few", "hurt"):
        assert part in caplog.text


def test_they_train_the_same_labeller_and_a_new_method_reuses_it(tmp_path, monkeypatch, encoders):
    monkeypatch.chdir(tmp_path)
    write_domain(tmp_path / "a", 0)
    write_domain(tmp_path / "b", 1, brighter=20)
    python, changes = preloaded_python(), learning_changes(encoders)
    command = [python, "-P", "-m", "pcam_pipeline.cli", "run", "work"]
    first = ["--source=a", "--target=b", "--preset=cpu", "--set", *changes, "tracking.live=false"]
    call(*command, "--methods=teacher", *first, PCAM_PYTHON=python)
    weights = tmp_path / "work/out/labels/a/b/0/weights.safetensors"
    written = weights.stat().st_mtime_ns
    call(*command, "--methods=teacher,self_training", PCAM_PYTHON=python)
    assert weights.stat().st_mtime_ns == written
    settings = {key: parse_yaml(value) for key, _, value in (c.partition("=") for c in changes)}
    with threadpool_limits(1):
        model = pcam.adapt("a", "b", "self_training", preset="cpu", settings=settings)
    assert same_weights(model, pcam.load("work/out/models/a/b/self_training/0"))
    verdict = (tmp_path / "work/out/verdicts/a/b.json").read_text()
    assert "A labeller that was trained" in verdict
