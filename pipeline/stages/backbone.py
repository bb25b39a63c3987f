"""Fetches the backbone and converts it once, so that no later stage needs the network."""

from safetensors.torch import save_file

from pcam.formats import write_json
from pcam.settings import parse
from pcam.vit.backbone import BackboneSettings, load_backbone

from ..common import layout
from ..common.stage import Stage


def run(stage: Stage) -> None:
    settings = parse(BackboneSettings, stage.param("backbone"), "backbone")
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
            **stage.param("preprocessing"),
        },
    }
    write_json(layout.BACKBONE / "backbone.json", description)
    if description["pretrained"]:
        weights = {key: value.contiguous() for key, value in backbone.vit.state_dict().items()}
        save_file(weights, layout.BACKBONE / "backbone.safetensors")
