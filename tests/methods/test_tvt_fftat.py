import math

import pytest
import torch

from pcam.methods.fftat import FFTAT, fuse_patches
from pcam.methods.tvt import TVT
from tests.methods import literal
from tests.tiny import FAMILIES, assert_close, gradients, randomise, tiny_batch, tiny_vit

PROGRESS = 0.1
STRENGTH = 2 / (1 + math.exp(-10 * PROGRESS)) - 1
WEIGHTS = {"domain_weight": 0.3, "patch_weight": 0.5, "clustering_weight": 0.7}


def build(kind, family="vit", **settings):
    settings = kind.Settings(discriminator_dropout=0, **WEIGHTS, **settings)
    return randomise(kind(tiny_vit(3, family), settings))


def uneven_batch():
    """Three source images and two target ones, so that a split in the middle would show."""
    batch = tiny_batch(3)
    return batch._replace(target=batch.target[:2], pseudo_labels=None)


def literal_lower(vit, image, graph):
    tokens = literal.embed(vit, image)
    for block in vit.blocks[:-1]:
        tokens = literal.self_block(block, tokens, graph=graph)
    return tokens


def literal_top(method, tokens, normed=None):
    """Features, logits, and each head's verdicts on the patches and their transferability."""
    block, prefix = method.vit.blocks[-1], method.vit.num_prefix_tokens
    verdicts = [
        method.patch_discriminator(literal.Reversal.apply(key[prefix:], STRENGTH)).sigmoid()
        for _, key, _ in literal.heads(block, tokens, normed)
    ]
    scores = [literal.bits([p, 1 - p]).detach() for p in verdicts]
    padded = [torch.cat([torch.ones(prefix), c]) for c in scores]
    tokens = literal.self_block(block, tokens, scores=padded, normed=normed)
    return *literal.read_out(method.vit, tokens), torch.stack(verdicts), torch.stack(scores)


def literal_step(method, batch, graph=1.0, fused=0):
    """The losses, and the graph for the next step. `fused` is the fusion's strength."""
    prefix, tops = method.vit.num_prefix_tokens, []
    for images in (batch.source, batch.target):
        domain = [literal_lower(method.vit, image, graph) for image in images]
        if fused:
            mixed = literal.fuse([tokens[prefix:] for tokens in domain])
            domain = [
                torch.cat([t[:prefix], fused * m + (1 - fused) * t[prefix:]])
                for t, m in zip(domain, mixed, strict=True)
            ]
        tops += [literal_top(method, tokens) for tokens in domain]
    return literal_losses(method, batch, tops)


def literal_losses(method, batch, tops):
    prefix, sources = method.vit.num_prefix_tokens, len(batch.source)
    features, logits, verdicts, scores = map(torch.stack, zip(*tops, strict=True))
    whole = method.domain_discriminator(literal.Reversal.apply(features, STRENGTH)).sigmoid()

    def binary(p):
        return -torch.cat([p[:sources].log(), (1 - p[sources:]).log()]).mean()

    losses = {
        "source": literal.cross_entropy(logits[:sources], batch.source_labels),
        "domain": 0.3 * binary(whole),
        "patch": 0.5 * binary(verdicts),
        "clustering": 0.7 * literal.self_clustering(logits[sources:]),
    }
    graph = torch.ones(prefix + 16, prefix + 16)
    graph[prefix:, prefix:] = literal.mean(torch.outer(c, c) for image in scores for c in image)
    return losses, graph


def assert_same_losses(method, actual, expected):
    assert_close(actual, expected)
    for name in expected:
        assert_close(gradients(actual[name], method), gradients(expected[name], method))


@pytest.mark.parametrize("family", FAMILIES)
def test_tvt(family):
    method, batch = build(TVT, family), uneven_batch()
    assert_same_losses(method, method(batch, PROGRESS), literal_step(method, batch)[0])


@pytest.mark.parametrize("family", ["vit", "distilled", "registers"])
def test_fftat_uses_the_graph_of_the_step_before(family):
    method, batch, graph = build(FFTAT, family), uneven_batch(), 1.0
    for _ in range(2):
        expected, graph = literal_step(method, batch, graph, fused=True)
        assert_same_losses(method, method(batch, PROGRESS), expected)
        assert_close(method.graph, graph)
        assert not method.graph.requires_grad
    assert graph.min() < 0.95  # or the second step would show nothing


def test_weak_fusion_moves_each_patch_part_of_the_way():
    method, batch = build(FFTAT, fusion_strength=0.25), uneven_batch()
    assert_same_losses(method, method(batch, PROGRESS), literal_step(method, batch, fused=0.25)[0])


def programs_pass(method, images, graph):
    """Each image's `literal_top`, and the graph that these images give."""
    vit, domain = method.vit, []
    for image in images:
        domain.append(literal.embed(vit, image))
        for block in vit.blocks[:-1]:
            domain[-1] = literal.self_block(block, domain[-1], scores=[graph] * 2)
    normed = [vit.blocks[-1].norm1(tokens) for tokens in domain]
    mixed = zip(domain, normed, literal.fuse([each[1:] for each in normed]), strict=True)
    tops = [literal_top(method, t, torch.cat([n[:1], m])) for t, n, m in mixed]
    total, graph = sum(head for top in tops for head in top[3]), torch.zeros(17, 17)
    graph[0, 0], graph[0, 1:] = 1, total / total.max()
    graph[1:, 1:] = torch.outer(total, total) / torch.outer(total, total).max()
    return tops, graph.apply_(lambda entry: entry**0.5 if entry > 0.5 else entry**2)


def test_the_programs_form_gives_the_target_the_sources_fresh_graph():
    method = build(FFTAT, graph_form="program", fuse_after_norm=True)
    batch, graph = uneven_batch(), 1.0
    with torch.no_grad():  # so sure of some patches that entries fall on both sides of one half
        method.patch_discriminator[-1].weight *= 8
    for _ in range(2):
        of_source, graph = programs_pass(method, batch.source, graph)
        of_target, _ = programs_pass(method, batch.target, graph)
        expected, _ = literal_losses(method, batch, of_source + of_target)
        assert_same_losses(method, method(batch, PROGRESS), expected)
        assert_close(method.graph, graph)
    assert graph[1:, 1:].min() < 0.25 < 0.7 < graph[1:, 1:].max()


def test_partial_fusion_blends_both_passes_and_takes_the_clean_graph():
    method, batch = build(FFTAT, fusion=0.25), uneven_batch()
    clean, graph = literal_step(method, batch)
    fused, _ = literal_step(method, batch, fused=True)
    expected = {name: 0.75 * clean[name] + 0.25 * fused[name] for name in clean}
    assert_same_losses(method, method(batch, PROGRESS), expected)
    assert_close(method.graph, graph)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_fusion_is_the_double_loop(count):
    patches = torch.randn(count, 4, 3, generator=torch.Generator().manual_seed(0))
    patches.requires_grad_()
    results = fuse_patches(patches), torch.stack(literal.fuse(patches))
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.sin().sum(), patches) for result in results))


def test_fftat_without_graph_and_fusion_is_tvt():
    method = build(FFTAT, graph=False, fusion=0)
    for _ in range(2):
        assert_close(method(uneven_batch(), PROGRESS), build(TVT)(uneven_batch(), PROGRESS))


def test_tvt_without_transferability_attention_is_the_stock_model():
    method, images = build(TVT, transferability_attention=False), tiny_batch().source
    assert_close(method.infer(images).logits, method.vit(images))


def test_prediction_uses_the_graph_but_no_fusion():
    method, batch = build(FFTAT), tiny_batch()
    method(batch, PROGRESS)
    graph = method.state_dict()["graph"].clone()
    method.eval()(batch, PROGRESS)
    assert torch.equal(method.graph, graph)
    tops = [literal_top(method, literal_lower(method.vit, image, graph)) for image in batch.target]
    assert_close(method.infer(batch.target).logits, torch.stack([top[1] for top in tops]))
