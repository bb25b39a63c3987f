"""What the training loop and a saved model need from a method."""

from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from pcam.data.batches import Batch, Curriculum, Task
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader, Views
from pcam.data.views import within
from pcam.settings import Settings
from pcam.vit.architecture import vet
from pcam.vit.blocks import run_vit


class MethodSettings(Settings):
    start: Literal["source", "pretrained"] = "source"
    """The weights that the pipeline starts this method from."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)


class Outlook(NamedTuple):
    """What a model makes of images: features, logits, and the box it looked at in each."""

    features: Tensor
    logits: Tensor
    boxes: Tensor

    @property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(dim=1)


class Method(nn.Module):
    """A ViT with a head, and an objective.

    >>> losses = method(Batch(source, labels, target), progress=step / steps)
    >>> sum(losses.values()).backward()
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    uses_target: ClassVar[bool] = True
    flex_attention = False
    """Whether attention that ordinary fused kernels cannot do may use FlexAttention, on CUDA."""

    def __init__(self, vit: VisionTransformer, settings: MethodSettings | None = None) -> None:
        super().__init__()
        self.vit = vet(vit)
        self.settings = settings or self.Settings()

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        """Named, weighted losses, whose sum is the objective. `progress` runs from 0 to 1."""
        raise NotImplementedError

    @property
    def input_scale(self) -> int:
        """How many times the ViT's size the images for `infer` are."""
        return 1

    def infer(self, images: Tensor) -> Outlook:
        """Predict normalised images. In evaluation mode, no row depends on another."""
        return whole_images(*run_vit(self.vit, images))

    def survey(self, images: ImageSet, loader: Loader) -> Outlook:
        """`infer` on a whole domain, with boxes in fractions of the original images."""
        return look(loader, self.infer, loader.views(images, scale=self.input_scale))

    def explain(self, images: ImageSet, rows: Tensor, loader: Loader) -> dict[str, Tensor]:
        """Named maps of what the model attends to in the images at `rows`, for a report."""
        return {}

    def prepare(self, task: Task, loader: Loader, given: Curriculum) -> Curriculum:
        """The first round's curriculum. `given` may hold pairs made beforehand."""
        return Curriculum()

    def refresh(
        self, task: Task, loader: Loader, previous: Curriculum, target: Outlook
    ) -> Curriculum:
        """The next round's curriculum. `target` is this model's `survey` of the target."""
        return previous

    def source_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, label_smoothing=self.settings.label_smoothing)


def whole_boxes(batch: Tensor) -> Tensor:
    return torch.cat([batch.new_zeros(batch.shape[0], 2), batch.new_ones(batch.shape[0], 2)], dim=1)


def whole_images(features: Tensor, logits: Tensor) -> Outlook:
    return Outlook(features, logits, whole_boxes(logits))


def look(
    loader: Loader, infer: Callable[..., Outlook], views: Views, *others: Views | Tensor
) -> Outlook:
    features, logits, boxes = loader.scan(infer, views, *others)
    return Outlook(features, logits, within(views.boxes, boxes))


def both_domains(batch: Batch) -> Tensor:
    """Source then target images, for one pass through the shared network."""
    if batch.target is None:
        raise ValueError("This method needs target images in each batch.")
    return torch.cat([batch.source, batch.target])
