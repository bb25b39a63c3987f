"""A trained model: saving it, loading it and predicting with it."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from pydantic import Field
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from pcam.data.image_set import decode_for_view
from pcam.data.images import ImageError, read_bytes, upright_size
from pcam.data.views import Preprocessing, normalise, plain_view, to_pixels, within
from pcam.errors import UserError
from pcam.formats import read_json, write_json
from pcam.methods import find_method
from pcam.methods.base import Method, Outlook
from pcam.settings import Settings, parse
from pcam.vit.architecture import Architecture, create_vit

FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]


class ModelCard(Settings):
    """The content of model.json."""

    method: str
    settings: dict[str, Any]
    architecture: Architecture
    classes: list[str] = Field(min_length=1)
    preprocessing: Preprocessing
    provenance: dict[str, Any] = Field(default_factory=dict)


class Prediction(NamedTuple):
    path: str
    label: str
    confidence: float
    box: tuple[int, int, int, int]
    """What the model looked at: left, top, right and bottom, in pixels of the upright image."""


class Classifier(nn.Module):
    """Calling it maps (B, 3, `input_size`, `input_size`) floats from 0 to 1 to logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, method: Method, card: ModelCard) -> None:
        super().__init__()
        self.method, self.card = method, card
        self.classes = list(card.classes)
        self.register_buffer("mean", torch.tensor(card.preprocessing.mean), persistent=False)
        self.register_buffer("std", torch.tensor(card.preprocessing.std), persistent=False)

    @property
    def input_size(self) -> int:
        return self.card.preprocessing.size * self.method.input_scale

    def forward(self, images: Tensor) -> Tensor:
        return self.outlook(images).logits

    def outlook(self, images: Tensor) -> Outlook:
        return self.method.infer(normalise(images, self.mean, self.std))

    def predict(
        self, paths: Iterable[PathLike] | PathLike, batch_size: int = 32
    ) -> list[Prediction]:
        """One prediction for each image file, in order."""
        return list(
            self.stream([paths] if isinstance(paths, str | os.PathLike) else paths, batch_size)
        )

    def stream(
        self,
        paths: Iterable[PathLike],
        batch_size: int = 32,
        on_error: Callable[[ImageError], None] | None = None,
    ) -> Iterator[Prediction]:
        """`predict`, a batch in memory at a time. With `on_error`, bad files are skipped."""
        if batch_size < 1:
            raise UserError(f"The batch size cannot be {batch_size}. Give 1 or more.")
        views = self._views(paths, on_error)
        while batch := list(islice(views, batch_size)):
            names, sizes, pixels = zip(*batch, strict=True)
            outlook = self._evaluate(torch.stack(pixels))
            confidences, labels = outlook.probabilities.max(dim=1)
            boxes = within(torch.tensor(self.card.preprocessing.box), outlook.boxes.cpu())
            boxes = (boxes * torch.tensor(sizes).repeat(1, 2)).round().int()
            rows = zip(names, labels.tolist(), confidences.tolist(), boxes.tolist(), strict=True)
            for name, label, confidence, box in rows:
                yield Prediction(name, self.classes[label], confidence, tuple(box))

    def save(self, folder: PathLike) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        weights = save({k: v.cpu().contiguous() for k, v in self.method.state_dict().items()})
        (folder / "model.safetensors").write_bytes(weights)
        card = self.card.model_dump(mode="json")
        card["provenance"]["weights_sha256"] = hashlib.sha256(weights).hexdigest()
        write_json(folder / "model.json", card, FORMAT_VERSION)

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        """With weights that are yet to be loaded."""
        kind = find_method(card.method)
        settings = parse(kind.Settings, card.settings, "settings")
        return cls(
            kind(create_vit(card.architecture, len(card.classes), blank=True), settings), card
        )

    @torch.no_grad()
    def _evaluate(self, pixels: Tensor) -> Outlook:
        was_training = self.training
        try:
            return self.eval().outlook(pixels.to(self.mean.device))
        finally:
            self.train(was_training)

    def _views(
        self, paths: Iterable[PathLike], on_error: Callable[[ImageError], None] | None
    ) -> Iterator[tuple[str, tuple[int, int], Tensor]]:
        box, size = self.card.preprocessing.box, self.input_size
        for path in (os.fspath(path) for path in paths):
            try:
                content = read_bytes(path)
                view = plain_view(decode_for_view(content, path, box, size), box, size)
            except ImageError as error:
                if on_error is None:
                    raise
                on_error(error)
            else:
                yield path, upright_size(content, path), to_pixels(view)


def load(folder: PathLike) -> Classifier:
    """The model in a folder, on the CPU and in evaluation mode. No code in it is run."""
    card_path, weights_path = Path(folder) / "model.json", Path(folder) / "model.safetensors"
    for path in (card_path, weights_path):
        if not path.is_file():
            raise UserError(
                f"{folder} is no model folder: it has no {path.name}. Give a folder from the "
                "`model` column of reports/results.csv."
            )
    content = read_json(card_path, FORMAT_VERSION)
    try:
        with torch.random.fork_rng(devices=[]):
            model = Classifier.from_card(parse(ModelCard, content))
    except UserError as error:
        raise UserError(f"{card_path} is damaged, or from a newer pcam. {error}") from None
    try:
        model.method.load_state_dict(load_file(weights_path))
    except (OSError, RuntimeError, SafetensorError):
        raise UserError(
            f"{weights_path} is damaged, or not the one that model.json describes. Copy the "
            "model folder again."
        ) from None
    return model.eval()
