"""The papers' equations as printed: one image and one head at a time, with every token kept."""

import math

import torch


def embed(vit, image):
    return vit.norm_pre(vit._pos_embed(vit.patch_embed(image[None])))[0]


def heads(block, tokens, normed=None):
    """Each head's query, key and value, (T, d)."""
    attention = block.attn
    parts = attention.qkv(block.norm1(tokens) if normed is None else normed).split(
        attention.head_dim, dim=1
    )
    count = attention.num_heads
    return [
        (attention.q_norm(parts[h]), attention.k_norm(parts[count + h]), parts[2 * count + h])
        for h in range(count)
    ]


def attention_block(block, residual, asking, asked, graph=1.0, scores=None, normed=None):
    """Add attention of `asking` on `asked` to `residual`, then the MLP."""
    outputs = []
    pairs = zip(heads(block, asking, normed), heads(block, asked, normed), strict=True)
    for head, ((query, _, _), (_, key, value)) in enumerate(pairs):
        matrix = (query @ key.T * graph / math.sqrt(key.shape[1])).softmax(dim=1)
        outputs.append((matrix if scores is None else matrix * scores[head]) @ value)
    tokens = residual + block.ls1(block.attn.proj(torch.cat(outputs, dim=1)))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))


def self_block(block, tokens, **guidance):
    return attention_block(block, tokens, tokens, tokens, **guidance)


def read_out(vit, tokens):
    normed = vit.norm(tokens)[None]
    return vit.forward_head(normed, pre_logits=True)[0], vit.forward_head(normed)[0]


def three_streams(vit, source_image, target_image):
    """The source, target and fusion logits of one pair."""
    source, target = embed(vit, source_image), embed(vit, target_image)
    fusion = target
    for block in vit.blocks:
        fusion = attention_block(block, fusion, source, target)
        source, target = self_block(block, source), self_block(block, target)
    return [read_out(vit, tokens)[1] for tokens in (source, target, fusion)]


def layer_maps(vit, asking_image, asked_image, queries):
    """PCaM, Eq. 5, layer by layer: what each patch receives from the tokens at `queries`."""
    asking, asked, maps = embed(vit, asking_image), embed(vit, asked_image), []
    for block in vit.blocks:
        received = 0
        pairs = zip(heads(block, asking), heads(block, asked), strict=True)
        for (query, _, _), (_, key, _) in pairs:
            for row in query[queries]:
                logits = key[vit.num_prefix_tokens :] @ row / math.sqrt(len(row))
                received = received + logits.softmax(dim=0) / block.attn.num_heads
        maps.append(received)
        asking, asked = self_block(block, asking), self_block(block, asked)
    return maps


def focus_loss(maps, form):
    """PCaM, Eq. 10, for one image, on rollouts that sum to 1."""
    side, rollout, total = math.isqrt(len(maps[0])), 0, 0
    cells = [(m, n) for m in range(side) for n in range(side)]
    for layer_map in maps:
        rollout = rollout + layer_map
        mass = (rollout / rollout.sum()).reshape(side, side)
        row = sum(m * mass[m, n] for m, n in cells)
        column = sum(n * mass[m, n] for m, n in cells)
        at_centre = mass[math.floor(row.item()), math.floor(column.item())]
        for m, n in cells:
            distance = ((m - row) ** 2 + (n - column) ** 2).sqrt()
            if form == "variance":
                total = total + mass[m, n] * (distance / side) ** 2
            else:
                total = total - (mass[m, n] - at_centre) ** 2 / max(distance, 1)
    return total


def mean(terms):
    return torch.stack(list(terms)).mean(dim=0)


def cross_entropy(logits, labels):
    return mean(-row.softmax(dim=0)[y].log() for row, y in zip(logits, labels, strict=True))


def bits(probabilities):
    return -sum(p * p.log2() for p in probabilities)


def self_clustering(logits):
    predictions = [row.softmax(dim=0) for row in logits]
    return mean(map(bits, predictions)) - bits(mean(predictions))


def fuse(patches):
    """FFTAT, section 3.4."""
    count, fused = len(patches), []
    for i in range(count):
        mixed = 2 / (count + 1) * patches[i]
        for j in range(count):
            if j != i:
                mixed = mixed + patches[j] / (count + 1)
        fused.append(mixed)
    return fused


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, features, strength):
        context.strength = strength
        return features.clone()

    @staticmethod
    def backward(context, gradient):
        return -context.strength * gradient, None
