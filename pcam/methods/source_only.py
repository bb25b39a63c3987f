"""The baseline: supervised training on the source, with no adaptation."""

from torch import Tensor

from pcam.data.batches import Batch
from pcam.methods.base import Method
from pcam.networks.layers import run_network


class SourceOnly(Method):
    uses_target = False
    needs_vit = False

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        _, logits = run_network(self.vit, batch.source)
        return {"source": self.source_loss(logits, batch.source_labels)}


METHOD = SourceOnly
