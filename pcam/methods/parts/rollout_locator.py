"""The paper's way to find the object: by the attention rollout of the model in training."""

from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from pcam.data.batches import RoundData, Task
from pcam.data.loading import Loader, Views
from pcam.methods.base import Inference
from pcam.methods.parts.boxes import scaled_maps
from pcam.methods.parts.locator import Located, Locator, infer_within
from pcam.methods.parts.rollout import rollouts
from pcam.pairing.neighbours import find_neighbours


class RolloutLocator(Locator):
    map_name = "attention rollout"

    @property
    def crops_target(self) -> bool:
        return True

    @property
    def moves_boxes(self) -> bool:
        return self.settings.refresh_boxes

    def maps(self, vit: VisionTransformer, crops: Tensor, partners: Tensor | None = None) -> Tensor:
        """Without `partners` from the other domain, the class token's attention guides alone."""
        kind, layers = self.settings.rollout, self.settings.rollout_layers
        found = rollouts(vit, crops, None if kind == "self" else partners, layers)
        found = found[-1:] if kind == "cross" else found
        return scaled_maps((found / found.sum(dim=2, keepdim=True)).sum(dim=0))

    def locate(
        self, vit: VisionTransformer, task: Task, loader: Loader, given: RoundData
    ) -> Located:
        """Boxes are sought afresh from the whole image, so that they cannot dwindle."""
        assert task.target is not None
        if self.settings.rollout == "self":
            return Located(*(self.zoom_domain(vit, d, loader) for d in (task.source, task.target)))
        source, target = _within_boxes(vit, task, loader, given)
        nearest, size = find_neighbours(source.features, target.features), loader.preprocessing.size
        of_source = Views(task.target, target.boxes, size, nearest.of_source)
        of_target = Views(task.source, source.boxes, size, nearest.of_target)
        return Located(
            self.zoom_domain(vit, task.source, loader, of_source),
            self.zoom_domain(vit, task.target, loader, of_target),
        )

    def revisit(
        self,
        vit: VisionTransformer,
        task: Task,
        loader: Loader,
        previous: RoundData,
        zoomed_target: Inference | None,
    ) -> Located:
        if not self.moves_boxes:
            return _within_boxes(vit, task, loader, previous)
        if zoomed_target is not None and self.settings.rollout == "self":
            return Located(self.zoom_domain(vit, task.source, loader), zoomed_target)
        return self.locate(vit, task, loader, previous)


def _within_boxes(vit: VisionTransformer, task: Task, loader: Loader, known: RoundData) -> Located:
    assert task.target is not None
    return Located(
        infer_within(vit, task.source, loader, known.source_boxes),
        infer_within(vit, task.target, loader, known.target_boxes),
    )
