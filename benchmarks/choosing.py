"""What each rule for choosing a model without labels loses, on the stored outputs."""

from collections.abc import Callable, Mapping
from statistics import mean

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.special import entr

from benchmarks.markdown import table
from benchmarks.outputs import JUDGED, Cases, Outputs

_TEMPERATURE = 0.05


def information(chances: Tensor) -> float:
    """Information maximisation (Shi and Sha, 2012): sure answers, spread over the classes."""
    return float(entr(chances.mean(dim=0)).sum() - entr(chances).sum(dim=1).mean())


def neighbourhood_density(chances: Tensor) -> float:
    """SND (Saito et al., 2021): the entropy of each answer's likeness to the other answers."""
    unit = F.normalize(chances, dim=1)
    likeness = (unit @ unit.T / _TEMPERATURE).fill_diagonal_(-torch.inf)
    return float(entr(likeness.softmax(dim=1)).sum(dim=1).mean())


def choices(outputs: Outputs) -> dict[str, str]:
    """The model that each rule picks."""
    verdict = outputs.verdict(JUDGED)
    chances = {name: outputs.answers[name].target for name in verdict.scores}
    together = torch.stack([*chances.values()]).mean(dim=0).argmax(dim=1)
    scores: dict[str, Callable[[str], float]] = {
        "Information maximisation": lambda n: information(chances[n]),
        "Soft neighbourhood density": lambda n: neighbourhood_density(chances[n]),
        "Agreement with the ensemble": lambda n: int((chances[n].argmax(dim=1) == together).sum()),
        "Reverse validation": lambda n: verdict.scores[n].reverse_validation,
        "Cluster agreement": lambda n: verdict.scores[n].cluster_agreement,
    }
    picks = {f"Always `{name}`": name for name in ("teacher", "pcam")}
    picks |= {rule: max(chances, key=score) for rule, score in scores.items()}
    return picks | {"The verdict": verdict.recommended}


def left_out(losses: Mapping[str, Mapping[tuple[str, str], float]]) -> list[float]:
    """Each case's loss by the rule that is best on the other tasks, in any of their variants."""

    def best_without(task: str) -> str:
        return min(losses, key=lambda rule: sum(v for k, v in losses[rule].items() if k[0] != task))

    return [losses[best_without(case[0])][case] for case in next(iter(losses.values()))]


def rules_table(cases: Cases) -> str:
    losses: dict[str, dict[tuple[str, str], float]] = {}
    for case, outputs in cases.items():
        for rule, chosen in choices(outputs).items():
            losses.setdefault(rule, {})[case] = outputs.loss(chosen)
    rows = {rule: [*each.values()] for rule, each in losses.items()}
    rows["The best of these on the other tasks"] = left_out(losses)
    return table(
        [f"Points lost on {len(cases)} cases", "Mean", "Most"],
        *([rule, f"{mean(each):.1f}", f"{max(each):.1f}"] for rule, each in rows.items()),
    )
