"""Model folders of format version 1, which every later version must load. Never rewrite them."""

import json
from pathlib import Path

import pytest
import torch

import pcam

FOLDER = Path(__file__).parent / "version_1"
EXPECTED = json.loads((FOLDER / "logits.json").read_text())


def waves(size):
    steps = torch.linspace(0, 1, size)
    planes = [torch.sin(k * steps[:, None] + k * k * steps**2) for k in (2, 3, 4)]
    return torch.stack(planes)[None] / 2 + 0.5


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_gives_the_logits_that_it_gave(name):
    model = pcam.load(FOLDER / name)
    assert model(waves(model.input_size))[0].tolist() == pytest.approx(EXPECTED[name], abs=1e-4)
