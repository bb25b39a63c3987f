"""The paper's way to find the object: by the attention rollout of the model in training."""

from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from pcam.data.batches import RoundData, Task
from pcam.data.loading import Loader, Views
from pcam.encoders.neighbours import find_neighbours
from pcam.methods.base import Inference
from pcam.methods.parts.boxes import scaled_maps
from pcam.methods.parts.locator import Located, Locator, infer_within
from pcam.methods.parts.rollout import rollouts


class RolloutLocator(Locator):
    map_name = "attention rollout"

    @property
    def crops_target(self) -> bool:
        return True

    @property
    def moves_boxes(self) -> bool:
        return self.settings.refresh_boxes

    def maps(self, vit: VisionTransformer, crops: Tensor, partners: Tensor | None = None) -> Tensor:
        return _scaled(self._rollouts(vit, crops, partners))

    def find(
        self, vit: VisionTransformer, crops: Tensor, partners: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if self.settings.box_rule == "heaviest_region":
            return super().find(vit, crops, partners)
        found = self._rollouts(vit, crops, partners)
        maps = _scaled(found)
        read = found.sum(dim=0) if self.settings.box_rule == "every_patch" else maps.flatten(1)
        above = read > self.settings.box_threshold
        above = above | ~above.any(dim=1, keepdim=True)  # where none is, the image stays whole
        return self.boxes_around(above.reshape(maps.shape)), maps

    def _rollouts(self, vit: VisionTransformer, crops: Tensor, partners: Tensor | None) -> Tensor:
        """Without `partners` from the other domain, the class token's attention guides alone."""
        settings = self.settings
        partners = None if settings.rollout == "self" else partners
        found = rollouts(
            vit, crops, partners, settings.rollout_layers, settings.rollout_of == "tokens"
        )
        return found[-1:] if settings.rollout == "cross" else found

    def locate(
        self, vit: VisionTransformer, task: Task, loader: Loader, given: RoundData
    ) -> Located:
        """Boxes are sought afresh from the whole image, so that they cannot dwindle."""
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


def _scaled(found: Tensor) -> Tensor:
    """One map from several rollouts, each with the same weight."""
    return scaled_maps((found / found.sum(dim=2, keepdim=True)).sum(dim=0))


def _within_boxes(vit: VisionTransformer, task: Task, loader: Loader, known: RoundData) -> Located:
    return Located(
        infer_within(vit, task.source, loader, known.source_boxes),
        infer_within(vit, task.target, loader, known.target_boxes),
    )
