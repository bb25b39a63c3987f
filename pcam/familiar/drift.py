"""Tests of new images against a model's summary of its target."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.special import gammaincc, ndtr

from pcam.errors import some
from pcam.familiar.classes import DistanceLimit
from pcam.familiar.looks import CHANGES, looks_of
from pcam.familiar.summary import TargetSummary

LEAST_IMAGES = 20
_CHANCE = 0.006
"""Of a false alarm, for each of the five tests."""
# Among enough images any difference shows, so each must also be this large.
_LEAST_RANK_CHANGE, _LEAST_SHIFT, _LEAST_SHARES_MOVED, _LEAST_MORE_FOREIGN = 0.1, 0.03, 0.1, 0.05
_FURTHEST = 0.05
_RESIDUALS_KEPT, _SHUFFLES = 256, 2000


class Drift(BaseModel):
    drifted: bool
    reasons: list[str]
    changed: list[str]
    """Some of `look`, `shares` and `foreign`."""
    images: int


class DriftWatch:
    """Call it with each batch. It keeps a few numbers for each image."""

    def __init__(self, summary: TargetSummary, classes: Sequence[str]) -> None:
        self._summary, self._classes, self.images = summary, classes, 0
        self._batches: list[tuple[Tensor, Tensor, Tensor]] = []
        self._residuals = torch.empty(0, summary.residual.shape[0])
        self._residual_sum = torch.zeros(summary.residual.shape)

    def __call__(self, pixels: Tensor, features: Tensor, logits: Tensor) -> None:
        known, answers = self._summary.classes, logits[:, : len(self._classes)].argmax(dim=1).cpu()
        residuals = known.whitened(known.residuals(features.float().cpu()))
        self._batches.append((looks_of(pixels), answers, residuals.norm(dim=1)))
        self._residuals = torch.cat([self._residuals, residuals])[:_RESIDUALS_KEPT]
        self._residual_sum += residuals.sum(dim=0)
        self.images += len(pixels)

    def result(self) -> Drift:
        looks, answers, distances = map(torch.cat, zip(*self._batches, strict=True))
        counts = answers.bincount(minlength=len(self._classes))
        found = {
            "look": next(self._look(looks, counts), None) or self._features(),
            "shares": self._shares(counts),
            "foreign": self._foreign(distances),
        }
        reasons = {kind: text for kind, text in found.items() if text}
        return Drift(
            drifted=bool(reasons),
            reasons=[*reasons.values()],
            changed=[*reasons],
            images=self.images,
        )

    def _look(self, looks: Tensor, counts: Tensor) -> Iterator[str]:
        """The target is weighed to the new classes' shares, since classes differ in their looks."""
        answers = torch.tensor(self._summary.looks_answers)
        weights = (counts[answers] + 1) / (answers.bincount()[answers] + 1)
        both = zip(self._summary.looks.tensor().T, looks.T, CHANGES, strict=True)
        tests = [(*_ranks(before, now, weights), words) for before, now, words in both]
        changes = [
            words[change > 0]
            for change, chance, words in sorted(tests, key=lambda test: -abs(test[0]))
            if abs(change) > _LEAST_RANK_CHANGE and 2 * len(CHANGES) * chance < _CHANCE
        ]
        if changes:
            yield f"Their look has changed: they are {', '.join(changes)}."

    def _features(self) -> str | None:
        """The distance of two means, by a chi-squared law of the same mean and variance."""
        summary, spread = self._summary, self._residuals - self._residuals.mean(dim=0)
        before = summary.classes.whitened(summary.residual.tensor())
        shift = (self._residual_sum / self.images - before).square().sum()
        products, count = spread @ spread.T, len(spread)
        variance = products.trace() / (count - 1) + 1e-9
        overlap = (products.square().sum() - products.diag().square().sum()) / (count * (count - 1))
        half_freedom = (variance**2 / (overlap + 1e-18)).clamp(1, len(before)) / 2
        ratio = shift / variance / (1 / self.images + 1 / summary.distances.shape[0])
        if (
            shift < _LEAST_SHIFT * variance
            or gammaincc(half_freedom, half_freedom * ratio) > _CHANCE
        ):
            return None
        return "Their look has changed: the model sees the images of its classes otherwise."

    def _shares(self, now: Tensor) -> str | None:
        before = torch.tensor(self._summary.counts)
        ours, theirs = now / now.sum(), before / before.sum()
        if (ours - theirs).abs().sum() / 2 < _LEAST_SHARES_MOVED or _same_shares(
            before, now
        ) > _CHANCE:
            return None
        moved = (ours - theirs).abs().argsort(descending=True, stable=True)[:3].tolist()
        names = [f"'{self._classes[c]}' from {theirs[c]:.0%} to {ours[c]:.0%}" for c in moved]
        return f"The classes' shares of the answers have changed, most of all {some(names)}."

    def _foreign(self, distances: Tensor) -> str | None:
        before = self._summary.distances.tensor()
        limit = DistanceLimit.losing(_FURTHEST, before).distance + 1e-3  # for its stored rounding
        far = torch.stack([(each > limit).sum() for each in (before, distances)])
        was, share = far[0] / len(before), far[1] / len(distances)
        tables = (
            torch.stack([n, len(e) - n]) for n, e in zip(far, (before, distances), strict=True)
        )
        further = _ranks(before, distances, torch.ones(len(before)))
        is_sure = _same_shares(*tables) < 2 * _CHANCE or (further[0] > 0 and further[1] < _CHANCE)
        if share - was < _LEAST_MORE_FOREIGN or not is_sure:
            return None
        return (
            f"More of them seem foreign: {share:.0%} are far from every class, where {was:.0%} of "
            "the target were."
        )


def _ranks(before: Tensor, now: Tensor, weights: Tensor) -> tuple[float, float]:
    """The Mann-Whitney test: the chance that a new value is the higher, less a half, and its p."""
    values, order = before.sort()
    below = torch.cat([torch.zeros(1), weights[order].cumsum(dim=0)]) / weights.sum()
    sides = [below[torch.searchsorted(values, now.contiguous(), right=r)] for r in (False, True)]
    change = torch.stack(sides).mean() - 0.5
    deviation = math.sqrt((weights.square().sum() / weights.sum() ** 2 + 1 / len(now)) / 12)
    return float(change), float(ndtr(-change.abs() / deviation))


def _same_shares(before: Tensor, now: Tensor) -> float:
    """The p of a chi-squared test, by simulation, as classes may have few images."""
    random, shares = (
        np.random.default_rng(0),
        ((before + now) / (before + now).sum()).double().numpy(),
    )
    sizes, shares = (int(before.sum()), int(now.sum())), shares / shares.sum()

    def statistic(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return ((first / sizes[0] - second / sizes[1]) ** 2 / (first + second + 1e-9)).sum(axis=-1)

    drawn = statistic(*(random.multinomial(size, shares, _SHUFFLES) for size in sizes))
    return float((drawn >= statistic(before.numpy(), now.numpy())).mean())
