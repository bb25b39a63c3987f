"""Ready-made settings, each as the text of a whole params.yaml."""

import logging
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from string import Template

from pcam.config.benchmarks import BENCHMARKS, Benchmark
from pcam.config.overrides import override
from pcam.config.yaml_text import dump_yaml, parse_for_editing, parse_yaml
from pcam.errors import UserError

_FOLDER = Path(__file__).parent

log = logging.getLogger(__name__)


def preset_names() -> list[str]:
    return [*sorted(path.stem for path in _FOLDER.glob("*.yaml")), *BENCHMARKS]


def preset_text(name: str) -> str:
    check_choice("preset", name, preset_names())
    if name in BENCHMARKS:
        return _paper_preset(BENCHMARKS[name])
    text = (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")
    return _extended(name, text) if "\nextends:" in text else text


def machine_preset() -> str:
    import torch

    preset = "gpu" if torch.cuda.is_available() else "cpu"
    found = "a CUDA GPU" if preset == "gpu" else "no CUDA GPU"
    log.info("Using the preset '%s', as this machine has %s.", preset, found)
    return preset


def check_choice(kind: str, name: str, names: Sequence[str]) -> None:
    if name not in names:
        nearest = "".join(f" Did you mean '{n}'?" for n in get_close_matches(name, names, n=1))
        raise UserError(f"Unknown {kind} '{name}'.{nearest} Choose from: {', '.join(names)}.")


def _extended(name: str, text: str) -> str:
    """The preset that `text` extends, with its changes and its opening comment."""
    changes = parse_yaml(text)
    values = parse_for_editing(preset_text(changes.pop("extends")))
    for key, value in {"preset": name, **changes}.items():
        override(values, key, value)
    whole = dump_yaml(values)
    return text.partition("extends:")[0] + whole[whole.index("format_version:") :]


def _paper_preset(benchmark: Benchmark) -> str:
    def paths(names: Sequence[str], section: str) -> str:
        return "".join(f"\n  {n}: {benchmark.list_file(section, n)}" for n in names) or " {}"

    return Template((_FOLDER / "paper.template").read_text(encoding="utf-8")).substitute(
        benchmark.recipe,
        name=benchmark.name,
        title=benchmark.title,
        domains=paths([*benchmark.domains], "domains"),
        held_out=paths([*benchmark.held_out], "held_out"),
        sources=", ".join(dict.fromkeys(source for source, _ in benchmark.tasks)),
        tasks="".join(f"\n  - {{source: {s}, target: {t}}}" for s, t in benchmark.tasks),
        methods=", ".join(benchmark.methods),
    )
