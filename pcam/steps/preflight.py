"""Refusals and warnings that need no training. Nothing that is seen here reaches a model."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from pcam.errors import UserError, some
from pcam.inputs.classes import join_classes
from pcam.inputs.inventory import Summary


class DomainFacts(NamedTuple):
    name: str
    summary: Summary
    hashes: set[str]
    """Without those of a source's given images."""


def check_depth(name: str, frozen: int, blocks: int) -> None:
    if frozen > blocks:
        raise UserError(
            f"{name} would freeze {frozen} blocks, and the backbone has {blocks}. Lower "
            "frozen_blocks in 'pretrain' and 'adapt'."
        )


def check_classes(source: str, classes: Collection[object], notes: Iterable[str]) -> None:
    if len(classes) < 2:
        raise UserError(
            f"The source '{source}' needs labelled images of two classes or more, and has "
            f"{len(classes)}. Give a folder of class folders, or a list with labels."
            + "".join(f" {note}" for note in notes)
        )


def source_notes(source: DomainFacts) -> Iterator[str]:
    """Refuses a domain that cannot be a source, and says what to beware of in one that can."""
    name, summary, _ = source
    if summary["label_problem"]:
        raise UserError(summary["label_problem"])
    check_classes(name, summary["classes"], summary.get("notes", ()))
    if unlabelled := summary["unlabelled"]:
        yield f"{unlabelled} images of {name} have no label, and are not trained on."
    if count := len(summary["conflicts"]):
        yield f"{count} images of {name} have copies under other labels. `pcam check` lists them."
    yield from _how_it_was_read(source)


def target_notes(
    source: DomainFacts, target: DomainFacts, mapping: Mapping[str, str]
) -> Iterator[str]:
    name, summary, hashes = target
    if shared := len(source.hashes & hashes):
        yield f"{shared} images are in both {source.name} and {name}, and are not scored."
    yield from _how_it_was_read(target)
    if summary["label_problem"]:
        yield f"{name} counts as unlabelled. {summary['label_problem']}"
    if not summary["classes"]:
        return
    join = join_classes([*source.summary["classes"]], [*summary["classes"]], mapping)
    if not join.index:
        yield (
            f"No folder or label of {name} ({some(join.target_only)}) is a class of {source.name}, "
            "so it counts as unlabelled. If they are classes, set data.class_mapping."
        )
        return
    if join.target_only:
        yield (
            f"{source.name} lacks classes that {name} has: {some(join.target_only)}. Their images "
            "count as unknown in the scores. If only the names differ, set data.class_mapping."
        )
    if join.source_only:
        yield f"{name} has no labelled image of: {some(join.source_only)}."


def _how_it_was_read(domain: DomainFacts) -> list[str]:
    said = (*domain.summary.get("notes", ()), *domain.summary.get("warnings", ()))
    return [f"{domain.name}: {each}" for each in said]
