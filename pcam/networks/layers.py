"""Running and freezing any classifier of timm, whether or not it is a plain ViT."""

import math

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from pcam import ranks
from pcam.errors import UserError
from pcam.networks.architecture import Network, heads, is_plain_vit
from pcam.networks.blocks import run_vit

_USUAL_DEPTH = 12


def run_network(network: Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """Features, and float32 logits."""
    if is_plain_vit(network):
        return run_vit(network, images)
    found = network.forward_features(images)
    features = network.forward_head(found, pre_logits=True)
    return features.flatten(1), network.forward_head(found).float()


def feature_map(network: Network, images: Tensor) -> Tensor:
    """(B, channels, height, width), from before the pooling."""
    found = network.forward_features(images)
    if not isinstance(found, Tensor):  # it has several branches
        return network.forward_head(found, pre_logits=True)[:, :, None, None]
    if found.ndim == 3:
        side = math.isqrt(found.shape[1] - getattr(network, "num_prefix_tokens", 0))
        return found[:, -(side**2) :].mT.unflatten(2, (side, side))
    return found.movedim(3, 1) if getattr(network, "output_fmt", "") == "NHWC" else found


def depth(network: Network) -> int:
    """What `frozen_blocks` counts: a ViT's blocks, or twelfths of another network's layers."""
    return len(network.blocks) if is_plain_vit(network) else _USUAL_DEPTH


def freeze(network: Network, blocks: int) -> None:
    """Freeze the embedding and the lowest `blocks` blocks, which then build no autograd graph."""
    if blocks > depth(network):
        raise UserError(f"Cannot freeze {blocks} blocks of a backbone that has {depth(network)}.")
    if not blocks:
        return
    if is_plain_vit(network):
        trained = [network.blocks[blocks:], network.norm, network.fc_norm]
    else:
        layers = [each for each in network.modules() if [*each.parameters(recurse=False)]]
        upper = layers[math.ceil(len(layers) * blocks / _USUAL_DEPTH) :]
        trained = [nn.ParameterList(each.parameters(recurse=False)) for each in upper]
    network.requires_grad_(False)
    for module in (*trained, *heads(network)):
        module.requires_grad_(True)


def freeze_norms(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, BatchNorm):
            layer.requires_grad_(False)


def keep_frozen_statistics(network: nn.Module) -> None:
    """A batch normalisation whose weights are frozen does not follow the batches either."""
    for layer in network.modules():
        if isinstance(layer, BatchNorm) and layer.affine and not layer.weight.requires_grad:
            layer.eval()


def share_statistics(network: nn.Module) -> None:
    """Each process has followed its own batches, and would predict in its own way."""
    for layer in network.modules():
        if isinstance(layer, BatchNorm) and layer.training and ranks.count() > 1:
            own = [each for each in (layer.running_mean, layer.running_var) if each is not None]
            for statistic, mean in zip(own, ranks.average(torch.stack(own)), strict=True):
                statistic.copy_(mean)
