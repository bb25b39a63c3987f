"""Self-clustering: confident predictions, spread over the classes."""

import math

from torch import Tensor


def self_clustering_loss(logits: Tensor) -> Tensor:
    """The mean entropy, less the entropy of the mean prediction, in bits."""
    log_probabilities = logits.float().log_softmax(dim=1)
    log_mean = log_probabilities.logsumexp(dim=0) - math.log(len(logits))
    return _entropy(log_probabilities).mean() - _entropy(log_mean)


def _entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(dim=-1) / math.log(2)
