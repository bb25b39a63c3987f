"""Storing a finished model's predictions for the target."""

import numpy as np
import torch
from torch import Tensor

from pcam.methods.base import Inference
from pcam.model import Classifier

from ..store import layout
from ..store.runs import Predictions


def write_predictions(
    run: layout.Run,
    model: Classifier,
    target: Inference,
    reference: Tensor | np.ndarray,
    round_labels: list[Tensor] | None = None,
) -> None:
    """`target` is the method's own inference."""
    concluded, classes = model.conclude(target), len(model.classes)
    unknown = concluded.probabilities[:, -1]
    Predictions.write(
        run.record,
        probabilities=concluded.logits[:, :classes].softmax(dim=1),
        unknown=unknown if model.card.unknown else torch.full_like(unknown, torch.nan),
        features=target.features,
        reference=reference,
        box=target.boxes,
        round_labels=torch.stack(round_labels or [target.logits.argmax(dim=1)], dim=1),
    )
