"""Class names as a classifier, through an encoder's text tower."""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.encoders.feature_store import FeatureStore
from pcam.encoders.frozen import whole_model
from pcam.encoders.hub import model_files, quiet_transformers
from pcam.encoders.settings import EncoderCard
from pcam.errors import UserError
from pcam.hashing import digest
from pcam.settings import suggest

_TEMPLATES = ("a photo of a {}.", "an image of a {}.", "{}")
_TEXTS_AT_A_TIME = 64


def class_texts(classes: Sequence[str], descriptions: Mapping[str, str]) -> list[str]:
    for name in descriptions.keys() - set(classes):
        raise UserError(
            f"teachers.descriptions has '{name}', which is no class of the source. "
            + suggest(name, classes)[:300]
        )
    return [descriptions.get(name) or _as_words(name) for name in classes]


def name_weights(card: EncoderCard, texts: Sequence[str]) -> Tensor:
    """(classes, width): with the encoder's unit features, these give its own logits."""
    # SigLIP 2 has read only lower case, and its tokenizer leaves that to the caller.
    texts = [text.lower() for text in texts]
    cache, key = FeatureStore(__name__, [card.revision, card.architecture]), digest(texts)
    if key not in (known := cache.read([key])):
        known[key] = _read_texts(card, texts)
        cache.write(known)
    return known[key]


@torch.no_grad()
@quiet_transformers()
def _read_texts(card: EncoderCard, texts: Sequence[str]) -> Tensor:
    from transformers import AutoTokenizer

    model = whole_model(card)
    try:
        folder = model_files(card.name, card.revision)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (ImportError, OSError, TypeError, ValueError) as error:
        raise UserError(f"Cannot load the tokenizer of '{card.name}': {error}") from None
    prompts = [template.format(text) for text in texts for template in _TEMPLATES]
    # SigLIP was trained on padded texts, and reads the last position.
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(prompts, padding="max_length", max_length=length, truncation=True)
    batches = torch.tensor(tokens["input_ids"]).split(_TEXTS_AT_A_TIME)
    found = torch.cat([model.get_text_features(input_ids=each).pooler_output for each in batches])
    means = F.normalize(found, dim=1).unflatten(0, (len(texts), -1)).mean(dim=1)
    return model.logit_scale.exp() * F.normalize(means, dim=1)


def _as_words(name: str) -> str:
    """`BaseballField` and `baseball_field` both give `baseball field`."""
    return re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()
