"""Whether a task's classes need more pixels, as the labelled source shows."""

import logging
from dataclasses import replace
from functools import partial
from statistics import median

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam import ranks
from pcam.data.batches import sample, sample_of_classes
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.data.images import decode_image, read_bytes
from pcam.devices import fastest_precision
from pcam.encoders.backbone import Backbone, resized
from pcam.labelling.propagation import centred
from pcam.networks.layers import run_network
from pcam.runtime import RuntimeSettings

_IMAGES, _LEAST_A_CLASS, _MOST_CLASSES = 256, 8, 64
_IMAGES_MEASURED = 31
_PENALTY = 0.3
_NOTABLE_GAIN = 0.01

log = logging.getLogger(__name__)


def needs_closer_view(
    table: ImageTable, backbone: Backbone, factor: float, runtime: RuntimeSettings
) -> bool:
    """Whether the pretrained features tell the classes apart notably better at that size."""
    usual, closer = backbone.size_at(1), backbone.size_at(factor)
    if closer == usual or any(
        _typical_side(e, closer) <= usual for e in (table.labelled, table.target)
    ):
        return False  # enlarging shows nothing new
    classes = sample(table.known_labels.unique(), _MOST_CLASSES)
    a_class = max(_LEAST_A_CLASS, _IMAGES // len(classes))
    rows = sample_of_classes(table.known_labels, a_class, classes)

    def explained_at(size: int) -> float:
        loader = runtime.loader(backbone.card.preprocessing.model_copy(update={"size": size}))
        network = resized(backbone.new_network(1), size).eval().to(loader.device)
        loader = replace(loader, precision=fastest_precision(loader.device, network.num_features))
        views = loader.views(table.labelled, rows=rows)
        features = loader.scan(partial(run_network, network), views)[0]
        return explained(centred(features), table.known_labels[rows])

    gain = ranks.from_first(explained_at(closer) - explained_at(usual))
    log.info("At %d pixels, and not %d, a probe's score changes by %+.2f.", closer, usual, gain)
    return gain > _NOTABLE_GAIN


def _typical_side(images: ImageSet, enough: int) -> float:
    """The median of the longer sides. A JPEG that has more than `enough` may count for less."""
    rows = sample(torch.arange(len(images)), _IMAGES_MEASURED).tolist()
    files = ((images.paths[row], images.decodings[row]) for row in rows)
    return median(
        max(decode_image(read_bytes(p), str(p), d, min_side=enough).size) for p, d in files
    )


def explained(features: Tensor, labels: Tensor) -> float:
    """The share of the labels' variance that a ridge regression foresees, each from the others."""
    wanted = F.one_hot(labels).float()
    wanted -= wanted.mean(dim=0)
    inverse = torch.linalg.inv(features @ features.T + _PENALTY * torch.eye(len(features)))
    errors = inverse @ wanted / inverse.diagonal()[:, None]
    return 1 - float(errors.square().sum() / wanted.square().sum().clamp(min=1e-6))
