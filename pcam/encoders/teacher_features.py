"""A domain's features in each teacher. An image is encoded once on a machine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader, Views
from pcam.data.views import WHOLE, Preprocessing
from pcam.devices import autocast
from pcam.encoders.feature_store import FeatureStore
from pcam.encoders.frozen import Encoder, encoding_precision
from pcam.encoders.settings import EncoderCard
from pcam.hashing import digest
from pcam.progress import Progress
from pcam.runtime import RuntimeSettings

_BATCHES_A_FILE = 8


def canvas(cards: Sequence[EncoderCard]) -> Preprocessing:
    """The whole image from 0 to 1, which each encoder then resizes and normalises for itself."""
    # So that given labels, which bring in the patches, leave the others' cached features valid.
    size = max(card.size for card in cards if not card.patches)
    return Preprocessing(size=size, mean=(0, 0, 0), std=(1, 1, 1))


def encode_domain(
    images: ImageSet,
    cards: Sequence[EncoderCard],
    runtime: RuntimeSettings,
    name: str,
    boxes: Tensor | None = None,
    view: Preprocessing | None = None,
) -> list[Tensor]:
    """`view` is the `canvas` of all the teachers, where `cards` are only some."""
    loader = runtime.loader(view or canvas(cards))
    views = loader.views(images, boxes)
    return [_encode(views, card, loader, f"encoding {name} with {card.name}") for card in cards]


def _encode(views: Views, card: EncoderCard, loader: Loader, title: str) -> Tensor:
    hashes, loader = (
        _view_hashes(views),
        replace(loader, precision=encoding_precision(loader.device)),
    )
    precision = str(torch.float32 if card.patches else loader.precision)
    identity = [card.revision, card.architecture, loader.preprocessing.size, precision]
    identity += ["patches", card.size] if card.patches else []

    def compute(missing: Tensor) -> Iterator[Tensor]:
        encoder = Encoder.pretrained(card).to(loader.device)
        encoder.refuse_chance()
        with Progress(title, len(missing)) as progress, loader.lasting() as lasting:
            encode = partial(_batch, encoder, progress)
            for rows in missing.split(_BATCHES_A_FILE * loader.batch_size):
                yield lasting.scan(encode, replace(views, indices=rows), quiet=True)[0]

    return FeatureStore(__name__, identity).complete(hashes, compute)


def _view_hashes(views: Views) -> list[str]:
    return [
        image if tuple(box) == WHOLE else digest([image, box])
        for image, box in zip(views.images.pixel_hashes(), views.boxes.tolist(), strict=True)
    ]


def _batch(encoder: Encoder, progress: Progress, images: Tensor) -> list[Tensor]:
    """On a CPU one image at a time is fastest, as its activations stay in the cache."""
    features = torch.cat([*map(encoder, images.split(1) if images.is_cpu else [images])])
    if not features.isfinite().all():  # a teacher that was trained in bfloat16 can overflow float16
        with autocast(images.device, torch.float32):
            features = encoder(images)
    progress.advance(len(images))
    return [features]
