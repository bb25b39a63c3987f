"""Reference features: ones that no candidate has trained, in which all are judged."""

from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from pcam.data.batches import Task
from pcam.data.loading import Loader, Views
from pcam.vit.architecture import vet
from pcam.vit.blocks import run_vit

_THUMBNAIL_SIDE = 8


def reference_features(pretrained: nn.Module | None, loader: Loader, views: Views) -> np.ndarray:
    """The pretrained backbone's, or thumbnails where training starts from random weights."""
    if pretrained is not None:
        return loader.scan(partial(run_vit, vet(pretrained).to(loader.device)), views)[0].numpy()
    size = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    (thumbnails,) = loader.scan(lambda images: [F.adaptive_avg_pool2d(images.cpu(), size)], views)
    return thumbnails.flatten(1).numpy()


class ReferenceWithinBoxes:
    """The target's reference features, of what a model looked at. `whole` are the uncropped."""

    def __init__(self, task: Task, loader: Loader, whole: np.ndarray) -> None:
        assert task.target is not None
        self._target, self._pretrained, self._loader = task.target, task.pretrained, loader
        self._boxes, self._features = loader.views(task.target).boxes, whole
        self._whole = self._boxes, whole

    def __call__(self, boxes: torch.Tensor) -> np.ndarray:
        if torch.allclose(boxes, self._whole[0]):
            return self._whole[1]
        if not torch.equal(boxes, self._boxes):
            views = self._loader.views(self._target, boxes)
            self._features = reference_features(self._pretrained, self._loader, views)
            self._boxes = boxes
        return self._features
