"""Fetches a backbone and converts it once, so that no later stage needs the network."""

from pathlib import Path
from typing import Any

from pcam.formats import read_json, write_json

from ..common import layout
from ..common.stage import Stage


def run(stage: Stage, method: str | None = None) -> None:
    """The workspace's, or the one that `method` has for itself, if any."""
    if method is None:
        _convert(stage, stage.param("backbone"), stage.param("preprocessing"), layout.BACKBONE)
        return
    own, folder = (
        read_json(stage.input(layout.plan(method) / "backbone.json")),
        layout.own_backbone(method),
    )
    write_json(folder / "wanted.json", own)
    if own["backbone"] is not None:
        _convert(stage, own["backbone"], own["preprocessing"] or {}, folder)


def _convert(stage: Stage, given: Any, preprocessing: dict[str, Any], folder: Path) -> None:
    # Imported here, as most methods have no backbone of their own.
    from safetensors.torch import save_file

    from pcam.settings import parse
    from pcam.vit.backbone import BackboneSettings, load_backbone

    settings = parse(BackboneSettings, given, "backbone")
    if (local := settings.local_path()) is not None:
        stage.input(local)
    backbone = load_backbone(settings)
    description = {
        "name": settings.name,
        "pretrained": settings.weights != "random",
        "blocks": len(backbone.vit.blocks),
        "architecture": backbone.architecture.model_dump(mode="json"),
        "preprocessing": {
            "size": settings.image_size,
            "mean": backbone.mean,
            "std": backbone.std,
            **preprocessing,
        },
    }
    write_json(folder / "backbone.json", description)
    if description["pretrained"]:
        weights = {key: value.contiguous() for key, value in backbone.vit.state_dict().items()}
        save_file(weights, folder / "backbone.safetensors")
