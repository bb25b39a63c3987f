"""The command that sets our rows beside the published ones, on a miniature Office-31."""

import pytest

from benchmarks import reproduction
from pcam.training.job import Training
from tests.toy import write_domain

TINY = [
    "backbone={name: deit_tiny_patch16_224, weights: random, image_size: 16, "
    "options: {patch_size: 4, embed_dim: 16, depth: 2, num_heads: 2, neck: true}}",
    "pretrain={steps: 30, batch_size: 8, lr: 0.005}",
    "adapt={steps: 2, batch_size: 8, rounds: 2}",
    "method.pcam.box_threshold=0.9",
]


def test_it_trains_each_source_once_and_goes_on_where_it_stopped(tmp_path, monkeypatch, capsys):
    for seed, domain in enumerate(("amazon", "dslr", "webcam")):
        write_domain(tmp_path / "office31" / domain, seed, count=4)
    red, blue = (tmp_path / "office31/webcam" / name for name in ("red", "blue"))
    next(red.iterdir()).rename(blue / "mislabelled.png")
    monkeypatch.setenv("PCAM_DATA", str(tmp_path))
    trained, run = [], Training.run
    monkeypatch.setattr(
        Training, "run", lambda job, name, *more: trained.append(name) or run(job, name, *more)
    )

    def rows(*options):
        reproduction.main([str(tmp_path / "kept"), *options, "--set", *TINY])
        lines = (line.strip("|").split("|") for line in capsys.readouterr().out.splitlines())
        return {first.strip(): [each.strip() for each in cells] for first, *cells in lines}

    first = rows("--methods", "cdtrans")
    assert sorted(trained) == ["cdtrans", *["source_only"] * 3]
    second = rows()
    assert trained[4:] == ["pcam"] and first.items() <= second.items()
    assert second["Method"][4] == "dslr to amazon"
    assert second["`source_only`"][:2] == [f"{100 * 11 / 12:.1f}"] * 2
    *tasks, mean = map(float, second["`source_only`"])
    assert mean == pytest.approx(sum(tasks) / 6, abs=0.1)
    assert second["`cdtrans`, published"][4:] == ["78.4", "78.0", "90.4"]
    assert [bool(cell) for cell in second["`pcam`"]] == [False] * 4 + [True, False, False]
    assert second["`cdtrans`, dslr to amazon"][2:4] == ["1.00", "1.00"]
    assert float(second["`pcam`, dslr to amazon"][3]) < 0.9
