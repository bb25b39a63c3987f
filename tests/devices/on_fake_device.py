"""Run by test_fake_device.py, with a folder and the tiny encoders as JSON.

It saves what each case gives on the CPU and on the fake device.
"""

import json
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

import pcam
from pcam.config.yaml_text import parse_yaml
from pcam.devices import working_on
from pcam.labelling.linear import EncoderFeatures
from pcam.labelling.teacher_head import fit_heads
from tests.devices.cases import CASES
from tests.devices.fake_device import CALLS, FAKE
from tests.teachers.tiny_encoders import learning_changes
from tests.tiny import table_of
from tests.toy import write_domain

CPU = torch.device("cpu")
QUICK = {
    "pretrain.steps": 4,
    "adapt.steps": 2,
    "learning.labeller.steps": 4,
    "runtime.workers": 0,
    "method.linear_probe.training.steps": 2,
    **{f"method.{name}.discriminator_dropout": 0 for name in ("tvt", "fftat")},
}


@contextmanager
def picking(device):
    with ExitStack() as stack:
        for module in ("runtime", "adaptation", "steps.label"):
            stack.enter_context(patch(f"pcam.{module}.pick_device", return_value=device))
        yield


def probabilities(folder, encoders, method, changes, device):
    parts = (each.partition("=") for each in learning_changes(encoders))
    settings = {key: parse_yaml(value) for key, _, value in parts} | QUICK
    settings["teachers.encoders"] = [encoders["siglip"]]
    with picking(device):
        model = pcam.adapt(
            folder / "a", folder / "b", method, preset="cpu", settings=settings | changes
        )
    predictions = model.to(device).predict(sorted(folder.glob("b/*/*")))
    return [[*each.probabilities.values()] for each in predictions]


def labelled(device):
    """More images than channels, as in a real domain."""
    labels, random = torch.arange(90) % 3, torch.Generator().manual_seed(0)
    features = torch.eye(8)[labels] + 0.3 * torch.randn(2, 90, 8, generator=random)
    encoder = EncoderFeatures(*torch.nn.functional.normalize(features, dim=2))
    with working_on(device):
        heads = fit_heads([encoder], table_of(labels, 90))
    return heads.adapted(encoder.target).softmax(dim=1).tolist()


def outcome(work, *arguments):
    expected = work(*arguments, CPU)
    CALLS.clear()
    return {"expected": expected, "found": work(*arguments, FAKE), "calls": dict(CALLS)}


if __name__ == "__main__":
    home, tiny = Path(sys.argv[1]), json.loads(sys.argv[2])
    write_domain(home / "a", 0)
    write_domain(home / "b", 1, brighter=20)
    found = {name: outcome(probabilities, home, tiny, *case) for name, case in CASES.items()}
    found["labelling"] = outcome(labelled)
    try:
        torch.ones(2, device=FAKE) + torch.ones(2)
    except RuntimeError as error:
        found["mixing"] = str(error)
    (home / "outcomes.json").write_text(json.dumps(found))
