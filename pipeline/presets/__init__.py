"""Ready-made params.yaml files, and studies: sets of variants to add to one."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from string import Template

from pcam.errors import UserError

from ..papers.benchmarks import BENCHMARKS, Benchmark

_FOLDER = Path(__file__).parent


def preset_names() -> list[str]:
    return [*sorted(path.stem for path in _FOLDER.glob("*.yaml")), *BENCHMARKS]


def preset_text(name: str) -> str:
    _check("preset", name, preset_names())
    if name in BENCHMARKS:
        return _paper_preset(BENCHMARKS[name])
    return (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")


def study_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("studies/*.yaml"))


def study_text(name: str) -> str:
    _check("study", name, study_names())
    return (_FOLDER / "studies" / f"{name}.yaml").read_text(encoding="utf-8")


def _check(kind: str, name: str, names: Sequence[str]) -> None:
    if name not in names:
        nearest = "".join(f" Did you mean '{n}'?" for n in get_close_matches(name, names, n=1))
        raise UserError(f"Unknown {kind} '{name}'.{nearest} Choose from: {', '.join(names)}.")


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
