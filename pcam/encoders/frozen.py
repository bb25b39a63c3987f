"""A frozen image encoder of timm or Transformers, built through that library's own classes."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from pcam.data.views import normalise
from pcam.devices import has_bfloat16
from pcam.encoders.hub import model_files, quiet_transformers
from pcam.encoders.settings import EncoderCard
from pcam.errors import UserError
from pcam.networks.object_patches import ObjectPooling

_PROJECTION = "projection"


def encoding_precision(device: torch.device) -> torch.dtype:
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


class Encoder(nn.Module):
    """From square images in [0, 1], of any size, to unit features or to pooled patches."""

    mean: Tensor
    std: Tensor
    projection: Tensor | None
    """Into the space that the model shares with text, for a tower that ends before it."""

    def __init__(self, card: EncoderCard, network: Any, projection: Tensor | None = None) -> None:
        super().__init__()
        self.card, self.network = card, network.requires_grad_(False)
        self.register_buffer("mean", torch.tensor(card.mean))
        self.register_buffer("std", torch.tensor(card.std))
        self.register_buffer("projection", projection)
        if card.patches:
            config = network.config
            self.pooling = ObjectPooling(config.num_hidden_layers, card.size // config.patch_size)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.card.size:
            images = F.interpolate(images, self.card.size, mode="bilinear", antialias=True)
        images = normalise(images, self.mean, self.std)
        if self.card.patches:
            # Patches are standardised later, which would magnify bfloat16's rounding.
            kind = images.device.type
            reduced = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
            with torch.autocast(kind, enabled=False) if reduced else nullcontext():
                return self._object_patches(images)
        output = self.network(images)
        if not isinstance(output, Tensor):
            pooled = getattr(output, "pooler_output", None)
            output = output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
        if self.projection is not None:
            output = F.linear(output, self.projection)
        return F.normalize(output.float(), dim=1)

    @torch.no_grad()
    def refuse_chance(self) -> None:
        """A masked autoencoder, for one, hides other patches each time that it sees an image."""
        shape, random = (1, 3, self.card.size, self.card.size), torch.Generator().manual_seed(0)
        image = torch.rand(shape, generator=random).to(self.mean.device)
        options = {"interpolate_pos_encoding": True} if self.card.patches else {}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(1)  # so that the answer is the same each time
            first, second = (self.network(image, **options)[0] for _ in range(2))
        if not torch.allclose(first, second, atol=1e-3):
            raise UserError(
                f"The teacher '{self.card.name}' gives other features each time that it sees an "
                "image, as a masked autoencoder does. Choose another under 'teachers'."
            )

    def _object_patches(self, images: Tensor) -> Tensor:
        output = self.network(images, output_hidden_states=True, interpolate_pos_encoding=True)
        earlier = [output.hidden_states[depth] for depth in self.pooling.depths[:-1]]
        normalised = [F.layer_norm(each, each.shape[-1:]) for each in earlier]
        return self.pooling([*normalised, output.last_hidden_state])

    @classmethod
    def pretrained(cls, card: EncoderCard) -> Self:
        if card.library == "timm":
            folder = model_files(card.name, card.revision)
            with _explained(card):
                network = timm.create_model(f"local-dir:{folder}", pretrained=True)
            network.reset_classifier(0)  # type: ignore[operator]
            return cls(card, network)
        whole = whole_model(card)
        projection = getattr(whole, "visual_projection", None)
        tower = whole.vision_model if card.reads_text else whole
        return cls(card, tower, None if projection is None else projection.weight.detach())

    def stored_weights(self) -> dict[str, Tensor]:
        """As the library publishes them, since it renames its own between versions."""
        if self.card.library == "timm":
            return self.network.state_dict()
        with tempfile.TemporaryDirectory() as folder, quiet_transformers():
            self.network.save_pretrained(folder)
            files = Path(folder).glob("*.safetensors")
            weights = {k: v.clone() for file in files for k, v in load_file(file).items()}
        return weights | ({} if self.projection is None else {_PROJECTION: self.projection})

    @classmethod
    def restore(cls, card: EncoderCard, stored: Mapping[str, Tensor]) -> Self:
        """Raises a `RuntimeError` where the weights do not fit."""
        weights, options = dict(stored), dict[str, Any](card.options)
        if card.library == "timm":
            options["num_classes"] = 0
            network = timm.create_model(card.architecture, **options)
            network.load_state_dict(weights)
            return cls(card, network)
        from transformers import MODEL_MAPPING, AutoConfig

        projection = weights.pop(_PROJECTION, None)
        try:
            config = AutoConfig.for_model(card.architecture, **options)
            kind = MODEL_MAPPING[type(config)]
        except (KeyError, ValueError):
            raise UserError(f"Transformers has no '{card.architecture}'. Upgrade it.") from None
        return cls(card, _loaded(kind, None, config=config, state_dict=weights), projection)


def whole_model(card: EncoderCard) -> Any:
    """A Transformers model, with its text tower if it has one."""
    from transformers import AutoModel

    folder = model_files(card.name, card.revision)
    with _explained(card):
        return _loaded(AutoModel, folder, trust_remote_code=False)


def _loaded(kind: Any, folder: Path | None, **options: Any) -> Any:
    """Transformers would fill in missing weights at random, after a warning."""
    with quiet_transformers():
        model, report = kind.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, **options
        )
    missing = sorted(report["missing_keys"])
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None  # a classifier's checkpoint has none, and reads the class token
    elif missing:
        raise RuntimeError(f"{len(missing)} weights are missing, such as {missing[0]}")
    return model


@contextmanager
def _explained(card: EncoderCard) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # the libraries meet a bad file with many kinds of exception
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot load the teacher '{card.name}' ({cause}). Copy or download it again, or "
            "choose another in teachers.encoders."
        ) from None
