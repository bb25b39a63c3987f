"""What the training loop and a saved model need from a method."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from pcam.data.batches import Batch, RoundData, Task
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader, Views
from pcam.data.views import within
from pcam.devices import fastest_precision
from pcam.errors import UserError
from pcam.networks.architecture import Architecture, Network, check_supported, create_network
from pcam.networks.layers import keep_frozen_statistics, run_network
from pcam.settings import Settings

if TYPE_CHECKING:  # so that a change to the report's figures retrains no source model
    from pcam.explanations import Figure

Weights = Mapping[str, Tensor]

_PIXELS_AT_ONCE = 420_000


class MethodSettings(Settings):
    start: Literal["source", "pretrained"] = "source"
    """The weights that the pipeline starts this method from."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)

    @property
    def wants_teachers(self) -> bool:
        """Whether the method is given `Task.teachers`, where the settings list teachers."""
        return False

    def for_task(self, source: str, target: str) -> Self:
        """The settings for the task between the domains of these names."""
        return self


class Inference(NamedTuple):
    """What a model makes of images: features, logits, and the box it looked at in each."""

    features: Tensor
    logits: Tensor
    boxes: Tensor

    @property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(dim=1)


class Predictor(nn.Module):
    """What a saved model needs from a method, whether or not it trains a network."""

    Settings: ClassVar[type[Settings]]

    @property
    def input_scale(self) -> int:
        """How many times the preprocessing's size the images for `infer` are."""
        return 1

    def fastest_precision(self, device: torch.device) -> torch.dtype:
        raise NotImplementedError

    def precision_on(self, device: torch.device) -> torch.dtype:
        """Of predictions. In a lower one, only pcam's CPU kernels keep the batch from showing."""
        is_known = device.type == "cpu" and type(self).infer.__module__.startswith("pcam.")
        return self.fastest_precision(device) if is_known else torch.float32

    def images_at_once(self, size: int) -> int:
        """On a CPU. Larger activations leave its cache, and each needs newly cleared pages."""
        return 1 << (max(1, _PIXELS_AT_ONCE // size**2).bit_length() - 1)

    def as_shipped(self, loader: Loader) -> Loader:
        """For predictions that are stored, so that they are the saved model's."""
        return replace(loader, precision=self.precision_on(loader.device))

    def infer(self, images: Tensor) -> Inference:
        """Predict normalised images. In evaluation mode, no row depends on another."""
        raise NotImplementedError

    def predict_domain(self, images: ImageSet, loader: Loader) -> Inference:
        """`infer` on a whole domain, with boxes in fractions of the original images."""
        return infer_views(loader, self.infer, loader.views(images, scale=self.input_scale))

    @classmethod
    def predicts_as_plain_vit(cls) -> bool:
        return cls.infer is Method.infer

    def left_out_score(self) -> float | None:
        """`FittedHeads.left_out`, for a method that fits its head so."""
        return None

    def stored_weights(self) -> dict[str, Tensor]:
        return self.state_dict()

    @classmethod
    def restore(
        cls, architecture: Architecture | None, classes: int, settings: Any, weights: Weights
    ) -> Self:
        """From what a model folder holds. Raises a `RuntimeError` where the weights do not fit."""
        raise NotImplementedError


class Method(Predictor):
    """A network with a head, and an objective.

    >>> losses = method(Batch(source, labels, target), progress=step / steps)
    >>> sum(losses.values()).backward()
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    uses_target: ClassVar[bool] = True
    needs_vit: ClassVar[bool] = True
    """If not, `vit` may be any classifier of timm, which `run_network` runs."""
    takes_steps: ClassVar[bool] = True
    """If not, `prepare` does all the fitting, and `forward` is never called."""
    flex_attention = False
    """Whether attention that ordinary fused kernels cannot do may use FlexAttention, on CUDA."""

    def __init__(self, vit: Network, settings: MethodSettings | None = None) -> None:
        super().__init__()
        self.vit: VisionTransformer = check_supported(vit) if self.needs_vit else vit
        self.settings = settings or self.Settings()

    def fastest_precision(self, device: torch.device) -> torch.dtype:
        return fastest_precision(device, self.vit.num_features)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        keep_frozen_statistics(self)
        return self

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        """Named, weighted losses, whose sum is the objective. `progress` runs from 0 to 1."""
        raise NotImplementedError

    def infer(self, images: Tensor) -> Inference:
        return whole_images(*run_network(self.vit, images))

    @classmethod
    def restore(
        cls, architecture: Architecture | None, classes: int, settings: Any, weights: Weights
    ) -> Self:
        if architecture is None:
            raise UserError("The setting 'architecture' is missing.")
        method = cls(create_network(architecture, classes, blank=True), settings)
        method.load_state_dict(weights)
        return method

    def explain(self, images: ImageSet, rows: Tensor, loader: Loader) -> "list[Figure]":
        """Figures for the report, of what the model attends to in the images at `rows`."""
        return []

    def prepare(self, task: Task, loader: Loader, given: RoundData) -> RoundData:
        """What the first round trains on. `given` may hold pairs made beforehand."""
        return RoundData()

    def refresh(
        self, task: Task, loader: Loader, previous: RoundData, target: Inference
    ) -> RoundData:
        """What the next round trains on. `target` is this model's inference on the target."""
        return previous

    def source_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, label_smoothing=self.settings.label_smoothing)


def check_method(found: object, name: str) -> type[Method]:
    """Refuse a class from outside the package that could not be trained."""
    if not (isinstance(found, type) and issubclass(found, Method)):
        fault = "is no subclass of pcam.methods.base.Method"
    elif not (isinstance(found.Settings, type) and issubclass(found.Settings, MethodSettings)):
        fault = "has `Settings` that are no subclass of pcam.methods.base.MethodSettings"
    elif found.forward is Method.forward:
        fault = "has no `forward(batch, progress)` that returns its losses"
    else:
        return found
    raise UserError(f"The method '{name}' {fault}. docs/extending.md has an example.")


def whole_boxes(batch: Tensor) -> Tensor:
    return torch.cat([batch.new_zeros(batch.shape[0], 2), batch.new_ones(batch.shape[0], 2)], dim=1)


def whole_images(features: Tensor, logits: Tensor) -> Inference:
    return Inference(features, logits, whole_boxes(logits))


def infer_views(
    loader: Loader, infer: Callable[..., Inference], views: Views, *others: Views | Tensor
) -> Inference:
    features, logits, boxes = loader.scan(infer, views, *others)
    return Inference(features, logits, within(views.boxes, boxes))


def both_domains(batch: Batch) -> Tensor:
    """Source then target images, for one pass through the shared network."""
    if batch.target is None:
        raise ValueError("This method needs target images in each batch.")
    return torch.cat([batch.source, batch.target])
