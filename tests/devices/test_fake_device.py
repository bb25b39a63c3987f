"""Every method from folders to predictions, on a device that is not the CPU."""

import json
import sys

import pytest
import torch

from tests.devices.cases import CASES
from tests.workspaces import ROOT, call

pytestmark = pytest.mark.xdist_group("fake device")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, encoders):
    home = tmp_path_factory.mktemp("fake")
    program = [sys.executable, "-m", "tests.devices.on_fake_device"]
    call(*program, home, json.dumps(encoders), cwd=ROOT, PCAM_CACHE_DIR=str(home / "cache"))
    return json.loads((home / "outcomes.json").read_text())


def test_the_device_refuses_tensors_of_the_cpu(outcomes):
    assert "mixes the CPU and the device" in outcomes["mixing"]


@pytest.mark.parametrize("name", CASES)
def test_a_method_gives_the_cpus_probabilities(name, outcomes):
    outcome = outcomes[name]
    torch.testing.assert_close(outcome["found"], outcome["expected"], rtol=0, atol=5e-3)
    assert outcome["calls"]["native_layer_norm_backward"]


def test_labelling_fits_searches_and_spreads_on_the_device(outcomes):
    outcome = outcomes["labelling"]
    torch.testing.assert_close(outcome["found"], outcome["expected"], rtol=0, atol=1e-3)
    assert outcome["calls"].keys() >= {"nll_loss_backward", "topk", "_embedding_bag_forward_only"}
