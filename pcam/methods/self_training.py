"""The baseline for the adapted methods: plain training on the source and on pseudo-labels."""

from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import Batch, RoundData, Task
from pcam.data.loading import Loader
from pcam.labelling.refining import LabelSettings
from pcam.methods.base import Inference, Method, MethodSettings, both_domains
from pcam.methods.parts.target_labels import first_labels, next_labels
from pcam.networks.layers import run_network


class SelfTrainingSettings(MethodSettings):
    pseudo_labels: LabelSettings = LabelSettings(with_teachers=True, labels="propagation")

    @property
    def wants_teachers(self) -> bool:
        return self.pseudo_labels.with_teachers


class SelfTraining(Method):
    Settings = SelfTrainingSettings
    settings: SelfTrainingSettings
    needs_vit = False

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        if batch.pseudo_labels is None:
            raise ValueError("This method needs the target's pseudo-labels in each batch.")
        source, target = run_network(self.vit, both_domains(batch))[1].tensor_split(
            [len(batch.source)]
        )
        return {
            "source": self.source_loss(source, batch.source_labels),
            "target": F.cross_entropy(target, batch.pseudo_labels),
        }

    def prepare(self, task: Task, loader: Loader, given: RoundData) -> RoundData:
        return first_labels(self, task, loader, self.settings.pseudo_labels)

    def refresh(
        self, task: Task, loader: Loader, previous: RoundData, target: Inference
    ) -> RoundData:
        return next_labels(task, self.settings.pseudo_labels, previous, target)


METHOD = SelfTraining
