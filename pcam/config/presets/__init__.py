"""Ready-made settings, each as the text of a whole params.yaml."""

import logging
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from string import Template

from pcam.config.benchmarks import BENCHMARKS, Benchmark
from pcam.config.overrides import override
from pcam.config.paper_recipes import Adversarial
from pcam.config.yaml_text import dump_yaml, parse_for_editing, parse_yaml
from pcam.errors import UserError

_FOLDER = Path(__file__).parent
# The authors' reversal rises over this many calls, and a step calls the patches' twice.
_REVERSAL_CALLS = 10_000
_SOURCE_WARMUP_EPOCHS = 10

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
    from pcam.devices import pick_device  # here, as torch takes seconds to import

    preset = "gpu" if pick_device().type == "cuda" else "cpu"
    found = "a CUDA GPU" if preset == "gpu" else "no CUDA GPU that it can use"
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

    recipe = benchmark.recipe
    return _template("paper").substitute(
        {
            key: _plain(value)
            for key, value in vars(recipe).items()
            if isinstance(value, int | float)
        },
        source_warmup=_plain(_SOURCE_WARMUP_EPOCHS / recipe.source_epochs),
        tvt=_adversarial(recipe.tvt, batch_size=64),
        fftat=_adversarial(recipe.fftat, batch_size=16),
        name=benchmark.name,
        title=benchmark.title,
        backbone=benchmark.backbone,
        domains=paths([*benchmark.domains], "domains"),
        held_out=paths([*benchmark.held_out], "held_out"),
        sources=", ".join(dict.fromkeys(source for source, _ in benchmark.tasks)),
        tasks="".join(f"\n  - {{source: {s}, target: {t}}}" for s, t in benchmark.tasks),
        methods=", ".join(benchmark.methods),
    )


def _adversarial(recipe: Adversarial, batch_size: int) -> str:
    tasks = (f"\n      {s} to {t}: {[*each]}" for (s, t), each in recipe.task_weights.items())
    domain, patch, clustering = recipe.weights
    pace = recipe.steps / _REVERSAL_CALLS
    text = _template("adversarial").substitute(
        domain_weight=domain,
        patch_weight=patch,
        clustering_weight=clustering,
        task_weights="".join(tasks) or " {}",
        reversal_pace=[pace, 2 * pace],
        steps=recipe.steps,
        warmup=recipe.warmup_steps / recipe.steps,
        batch_size=batch_size,
        lr=_plain(recipe.head_lr / 10),
        head_lr=recipe.head_lr,
    )
    return text.rstrip()


def _template(name: str) -> Template:
    return Template((_FOLDER / f"{name}.template").read_text(encoding="utf-8"))


def _plain(number: float) -> str:
    """Without an exponent or a rounding error."""
    return f"{number:f}".rstrip("0").rstrip(".")
