"""The fast forms of the methods, against the textbook ones that the benchmark times."""

import json
import sys

import pytest
import torch

from benchmarks.textbook import TEXTBOOK
from pcam.methods import find_method
from pcam.methods.fftat import FFTAT, FFTATSettings
from pcam.methods.parts.guided_attention import flex_guided
from pcam.networks import by_image
from tests.methods import literal
from tests.tiny import (
    STEPPING,
    assert_close,
    gradients,
    random_images,
    randomise,
    tiny_batch,
    tiny_vit,
)
from tests.workspaces import ROOT, call


@pytest.mark.parametrize("least_cells", [0, 10**9], ids=["by image", "batched"])
@pytest.mark.parametrize("family", ["vit", "distilled", "registers"])
@pytest.mark.parametrize("name", TEXTBOOK)
def test_losses_and_gradients_are_the_textbooks(name, family, least_cells, monkeypatch):
    monkeypatch.setattr(by_image, "_LEAST_CELLS", least_cells)
    found = []
    for kind in (find_method(name), TEXTBOOK[name]):
        settings = kind.Settings(**({"discriminator_dropout": 0} if name == "fftat" else {}))
        method = randomise(kind(tiny_vit(3, family), settings))
        if name == "fftat":
            shape = method.graph.shape
            method.graph = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        losses = method(tiny_batch(), 0.5)
        found.append([losses, gradients(sum(losses.values()), method), method.state_dict()])
    assert_close(*found)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@torch.no_grad()
def test_flex_attention_multiplies_logits_by_the_graph():
    random = torch.Generator().manual_seed(0)
    query, key, value = torch.randn(3, 2, 2, 7, 16, generator=random)
    graph = torch.rand(7, 7, generator=random)
    expected = (query @ key.mT * graph / 4).softmax(dim=-1) @ value
    assert_close(flex_guided(query, key, value, graph), expected)


@torch.no_grad()
def test_the_graph_can_guide_the_upper_blocks_alone():
    method, (image,) = FFTAT(tiny_vit(), FFTATSettings(graph_blocks=1)), random_images(1)
    method.graph = torch.rand(17, 17, generator=torch.Generator().manual_seed(0))
    first, second, _ = method.vit.blocks
    tokens = literal.self_block(first, literal.embed(method.vit, image))
    expected = literal.self_block(second, tokens, graph=method.graph)
    assert_close(method.lower_blocks(image[None])[0], expected)


@pytest.mark.parametrize("name", STEPPING)
def test_a_step_reads_no_value_on_the_host(name):
    """Tensors on the meta device have no values, so any such read fails."""
    method = find_method(name)(tiny_vit()).to("meta")
    batch = tiny_batch()
    losses = method(batch._make(t.to("meta") for t in batch), torch.zeros((), device="meta"))
    sum(losses.values()).backward()
    assert method.vit.head.weight.grad.is_meta


def test_the_step_benchmark_needs_no_service():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['dvc', 'prefect', 'mlflow', 'faiss']));"
        "from benchmarks.step import main; main()"
    )
    options = ["--json", "--model=test_vit", "--size=32", "--repeats=1", "--batch-size=2"]
    output = call(sys.executable, "-c", script, *options, cwd=ROOT, HF_HUB_OFFLINE="1")
    figures = json.loads(output.splitlines()[-1])
    assert figures["speedup_over_textbook"].keys() == {"cdtrans", "pcam", "fftat"}
    assert figures["pcam_over_cdtrans"] > 0
