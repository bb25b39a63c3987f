"""Fetches a backbone and converts it once, so that no later stage needs the network."""

from pathlib import Path

from pcam.files import write_json

from ..store import layout
from ..store.plans import BackbonePlan
from ..store.stage import Stage


def run(stage: Stage, method: str | None = None) -> None:
    """The workspace's, or the one that `method` has for itself, if any."""
    if method is None:
        plan = BackbonePlan(**{key: stage.param(key) for key in ("backbone", "preprocessing")})
        _convert(stage, plan, layout.BACKBONE)
        return
    plan, folder = (
        BackbonePlan.read(stage.input(BackbonePlan.file(method))),
        layout.own_backbone(method),
    )
    plan.write(folder / "wanted.json")
    if plan.backbone is not None:
        _convert(stage, plan, folder)


def _convert(stage: Stage, plan: BackbonePlan, folder: Path) -> None:
    # Imported here, as most methods have no backbone of their own.
    from safetensors.torch import save_file

    from pcam.encoders.backbone import BackboneSettings, PreprocessingSettings, load_backbone
    from pcam.settings import parse

    settings = parse(BackboneSettings, plan.backbone, "backbone")
    if (local := settings.local_path()) is not None:
        stage.input(local)
    backbone = load_backbone(settings, parse(PreprocessingSettings, plan.preprocessing))
    write_json(folder / layout.BACKBONE_CARD, backbone.card.model_dump(mode="json"))
    if backbone.card.pretrained:
        weights = {key: value.contiguous() for key, value in backbone.weights().items()}
        save_file(weights, folder / layout.BACKBONE_WEIGHTS)
