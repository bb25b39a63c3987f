"""A trained model: saving it, loading it and predicting with it."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from pydantic import Field, PositiveFloat
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F

from pcam.data.decoding import AS_STORED, Decoding
from pcam.data.given import GivenImage, GivenView, PathLike, Viewer, each_image
from pcam.data.views import Preprocessing, normalise, within
from pcam.errors import ImageError, UserError, memory_advice
from pcam.familiar.classes import DistanceLimit
from pcam.familiar.summary import TargetSummary
from pcam.files import read_json, replacing, write_json
from pcam.hashing import file_hash
from pcam.judging.seen_images import GIVEN_IMAGES, SOURCE_IMAGES, SeenImages
from pcam.kernels import inferring
from pcam.methods import BASELINE, find_method, is_loadable
from pcam.methods.base import Inference, Predictor, Weights
from pcam.methods.source_only import SourceOnly
from pcam.networks.architecture import Architecture
from pcam.settings import Settings, parse
from pcam.unknown import UNKNOWN

FORMAT_VERSION = 3
"""Version 2 lacks `target` and `limit`, and version 1 also `decoding`, `temperature` and
`unknown`. They read as their defaults."""
LEFT_OUT_SCORE = "left_out_score"
"""In a card's provenance: how well it foresees each given label from the others."""
OWN_INFERENCE = "own_inference"
"""In a card's provenance: its method, from outside the package, does not predict as a plain ViT."""
_WEIGHTS_HASH = "weights_sha256"
PRECISIONS = ("auto", "fp32")

Watch = Callable[[Tensor, Tensor, Tensor], None]

log = logging.getLogger(__name__)


class UnknownHead(Settings):
    """From a model's unit features to the log-odds that an image is of no class."""

    weight: list[float] = Field(min_length=1)
    bias: float


class ModelCard(Settings):
    """The content of model.json."""

    method: str
    """One of pcam's own, or the `module:Class` of one from outside."""
    settings: dict[str, Any]
    architecture: Architecture | None
    """None for frozen teachers, whose `settings` describe them."""
    classes: list[str] = Field(min_length=1)
    decoding: Decoding = AS_STORED
    preprocessing: Preprocessing
    provenance: dict[str, Any] = Field(default_factory=dict)
    temperature: PositiveFloat = 1.0
    """The method's logits are divided by it."""
    unknown: UnknownHead | None = None
    limit: DistanceLimit | None = None
    """With it, an image that is far from the `target`'s classes is unknown too."""
    target: TargetSummary | None = None

    @property
    def seen_images(self) -> SeenImages:
        origin = self.provenance
        return SeenImages(origin.get(GIVEN_IMAGES) or (), origin.get(SOURCE_IMAGES) or "")


class _PredictionFields(NamedTuple):
    path: str | None
    """None for an image that was given in memory."""
    label: str
    confidence: float
    box: tuple[int, int, int, int]
    """What the model looked at: left, top, right and bottom, in pixels of the upright image."""


class Prediction(_PredictionFields):
    """Unpacks as `path, label, confidence, box`."""

    probabilities: dict[str, float]
    """By name, and in the order of the model's `answers`."""

    @property
    def unknown(self) -> float | None:
        """The probability of no class. None if the model cannot give that answer."""
        return self.probabilities.get(UNKNOWN)

    def _replace(self, /, **changes: Any) -> Self:
        changed = super()._replace(**changes)
        vars(changed).update(vars(self))
        return changed


class Classifier(nn.Module):
    """Calling it maps (B, 3, `input_size`, `input_size`) floats from 0 to 1 to logits."""

    mean: Tensor
    std: Tensor
    precision = "auto"
    """Of `predict`: the CPU's fastest, or `fp32`."""

    def __init__(self, method: Predictor, card: ModelCard) -> None:
        super().__init__()
        self.method, self.card = method, card
        self.classes = list(card.classes)
        self.register_buffer("mean", torch.tensor(card.preprocessing.mean), persistent=False)
        self.register_buffer("std", torch.tensor(card.preprocessing.std), persistent=False)

    @property
    def answers(self) -> list[str]:
        """What each logit stands for: the classes, then `(unknown)` if the model can say that."""
        return [*self.classes, UNKNOWN] if self.card.unknown else self.classes

    @property
    def input_size(self) -> int:
        return self.card.preprocessing.size * self.method.input_scale

    @property
    def viewer(self) -> Viewer:
        return Viewer(self.card.preprocessing.box, self.input_size, self.card.decoding)

    def forward(self, images: Tensor) -> Tensor:
        return self.infer(images).logits

    def infer(self, images: Tensor) -> Inference:
        return self.conclude(self.method.infer(normalise(images, self.mean, self.std)))

    def conclude(self, inference: Inference) -> Inference:
        """From the method's own logits to the model's, which has one for each of `answers`."""
        logits, head = inference.logits / self.card.temperature, self.card.unknown
        if head is not None:
            unit = F.normalize(inference.features, dim=1)
            odds = (unit @ unit.new_tensor(head.weight) + head.bias)[:, None]
            logits = logits.log_softmax(dim=1)
            if self.card.limit and self.card.target:
                far = self.card.limit.log_odds(self.card.target.classes.distances(unit))
                # Against the best class, so that the answer changes at the very limit.
                odds = odds.maximum((far + logits.amax(dim=1))[:, None])
            logits = torch.cat([logits, odds], dim=1)
        return inference._replace(logits=logits)

    def predict(
        self, images: Iterable[GivenImage] | GivenImage, batch_size: int = 32
    ) -> list[Prediction]:
        """One prediction for each image, in order: a path, a PIL image, an array or bytes."""
        return list(self.stream(each_image(images), batch_size))

    def stream(
        self,
        images: Iterable[GivenImage],
        batch_size: int = 32,
        on_error: Callable[[ImageError], None] | None = None,
        watch: Watch | None = None,
    ) -> Iterator[Prediction]:
        """`predict`, with two batches in memory at most. With `on_error`, bad images are skipped.

        It is called in the bad image's turn. `watch` sees each batch's pixels, features and logits.
        """
        if batch_size < 1:
            raise UserError(f"The batch size cannot be {batch_size}. Give 1 or more.")
        for batch in self.viewer.batches(images, batch_size):
            predictions = self._predictions([e for e in batch if isinstance(e, GivenView)], watch)
            for each in batch:
                if isinstance(each, GivenView):
                    yield next(predictions)
                elif on_error:
                    on_error(each)
                else:
                    raise each

    def infer_quickly(self, images: Tensor) -> Inference:
        """`infer` as `predict` does it: without gradients, and in the model's `precision`."""
        device, method = self.mean.device, self.method
        precision = torch.float32 if self.precision == "fp32" else method.precision_on(device)
        at_once = method.images_at_once(self.card.preprocessing.size)
        groups = images.split(at_once) if device.type == "cpu" else [images.to(device)]
        with self.evaluating():
            with inferring(device, precision):
                parts = [method.infer(normalise(each, self.mean, self.std)) for each in groups]
            return self.conclude(
                Inference(*(torch.cat(e).float() for e in zip(*parts, strict=True)))
            )

    def save(self, folder: PathLike) -> None:
        weights = save({k: v.cpu().contiguous() for k, v in self.method.stored_weights().items()})
        card = self.card.model_dump(mode="json")
        card["provenance"][_WEIGHTS_HASH] = hashlib.sha256(weights).hexdigest()
        with replacing(Path(folder, "model.safetensors")) as draft:
            draft.write_bytes(weights)
            write_json(draft.with_name("model.json"), card, FORMAT_VERSION)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        was_training = self.training
        try:
            if any(each.training for each in self.modules()):  # setting them all takes longer
                self.eval()
            with torch.no_grad():
                yield
        finally:
            if was_training:
                self.train()

    def _predictions(self, views: list[GivenView], watch: Watch | None) -> Iterator[Prediction]:
        names, sizes, pixels = zip(*views, strict=True)
        stack, answers = torch.stack(pixels), self.answers
        with memory_advice(f"Give a batch size below {len(stack)}, or use the device cpu."):
            inference = self.infer_quickly(stack)
        if watch:
            watch(stack / 255, inference.features, inference.logits)
        boxes = within(torch.tensor(self.card.preprocessing.box), inference.boxes.cpu())
        boxes = (boxes * torch.tensor(sizes).repeat(1, 2)).round().int()
        rows = zip(names, inference.probabilities.tolist(), boxes.tolist(), strict=True)
        for name, probabilities, box in rows:
            best = probabilities.index(max(probabilities))
            prediction = Prediction(name, answers[best], probabilities[best], tuple(box))
            prediction.probabilities = dict(zip(answers, probabilities, strict=True))
            yield prediction


def load(folder: PathLike, precision: str | None = None) -> Classifier:
    """The model in a folder, on the CPU and in evaluation mode.

    Nothing that the folder names is imported. A method from outside the package is used only if it
    is an installed entry point, and otherwise the model loads as a plain ViT.
    `precision` is `auto` or `fp32`. Its default is the variable PCAM_PRECISION, or else `auto`.
    """
    precision = precision or os.environ.get("PCAM_PRECISION") or "auto"
    if precision not in PRECISIONS:
        raise UserError(f"The precision cannot be '{precision}'. Give auto or fp32.")
    card_path, weights_path = Path(folder) / "model.json", Path(folder) / "model.safetensors"
    for path in (card_path, weights_path):
        if not path.is_file():
            raise UserError(
                f"{folder} is no model folder: it has no {path.name}. Give a folder from the "
                "`model` column of reports/results.csv."
            )
    content, remedy = read_json(card_path, FORMAT_VERSION), None
    _check_weights(weights_path, content.get("provenance"))
    try:
        card, weights = parse(ModelCard, content), load_file(weights_path)
        if not is_loadable(card.method):
            remedy = f"Install '{card.method}' as an entry point in the group pcam.methods"
            card, weights = _as_plain_vit(card, weights)
        kind = SourceOnly if card.method == BASELINE else find_method(card.method)
        settings = parse(kind.Settings, card.settings, "settings")
        with torch.random.fork_rng(devices=[]):
            method = kind.restore(card.architecture, len(card.classes), settings, weights)
    except UserError as error:
        raise UserError(f"{card_path} is damaged, or from a newer pcam. {error}") from None
    except (OSError, RuntimeError, SafetensorError):
        other = f" If its method changes the ViT's layers: {remedy}." if remedy else ""
        raise UserError(
            f"{weights_path} is damaged, or not the one that model.json describes. Copy the "
            f"model folder again.{other}"
        ) from None
    if remedy and card.provenance.get(OWN_INFERENCE):
        log.warning(
            "%s is loaded as a plain ViT, but its method predicts in its own way. %s, to get the "
            "predictions that were scored.",
            folder,
            remedy,
        )
    model = Classifier(method, card).eval()
    model.precision = precision
    return model


def _check_weights(path: Path, provenance: object) -> None:
    """Damaged numbers would load, and predict nonsense. A card need not have the hash."""
    expected = provenance.get(_WEIGHTS_HASH) if isinstance(provenance, dict) else None
    if expected and file_hash(path) != expected:
        raise UserError(
            f"{path} is damaged, or not the one that model.json describes: its SHA-256 differs. "
            f"Copy the model folder again. If you changed the weights on purpose, remove "
            f"{_WEIGHTS_HASH} from model.json."
        )


def _as_plain_vit(card: ModelCard, weights: Weights) -> tuple[ModelCard, dict[str, Tensor]]:
    provenance = card.provenance | {"trained_by": card.method}
    plain = card.model_copy(update={"method": BASELINE, "settings": {}, "provenance": provenance})
    return plain, {key: value for key, value in weights.items() if key.startswith("vit.")}
