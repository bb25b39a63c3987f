"""The teachers' table of docs/accuracy.md: `PCAM_DATA=... python -m benchmarks.teachers`.

PCAM_DATA names the folder that holds the data sets' lists. Features stay in pcam's cache.
"""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from statistics import mean

import torch

from pcam.catalog.domain import index_domain, number_labels
from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pcam.data.image_set import ImageSet
from pcam.methods.teacher import Teacher
from pcam.methods.zero_shot import ZeroShot
from pcam.runtime import RuntimeSettings
from pcam.teachers.class_names import class_texts, name_weights
from pcam.teachers.features import encode_domain
from pcam.teachers.fusion import Evidence, fused_head, probe
from pcam.teachers.hub import describe_encoder
from pcam.teachers.settings import EncoderCard

TASKS = {
    "quick": [
        ("office31/dslr_quick.csv", "office31/amazon_quick.csv"),
        ("office31/amazon_quick.csv", "office31/webcam_quick.csv"),
        ("waste/studio_quick.csv", "waste/web_quick_known.csv"),
        ("scenes/aid_quick.csv", "scenes/nwpu_quick_known.csv"),
        ("pacs/photo_quick.csv", "pacs/sketch_quick.csv"),
        ("pacs/art_painting_quick.csv", "pacs/photo_small_quick.csv"),
        ("cells/tecom_quick.csv", "cells/cellavision_quick.csv"),
    ],
    "aside": [
        ("waste/web_quick_known.csv", "waste/studio_quick.csv"),
        ("pacs/sketch_quick.csv", "pacs/art_painting_quick.csv"),
    ],
    "office31": [
        (f"office31/{source}", f"office31/{target}")
        for source in ("amazon", "dslr", "webcam")
        for target in ("amazon", "dslr", "webcam")
        if source != target
    ],
}


def encoded(path: Path, cards: list[EncoderCard]) -> tuple[list[str | None], list[torch.Tensor]]:
    domain = index_domain([path], path.stem, max_unreadable=0)
    images = ImageSet([i.entry.path for i in domain.images], [i.sha256 for i in domain.images])
    return domain.labels, encode_domain(images, cards, RuntimeSettings(), path.stem)


def accuracies(source: Path, target: Path, cards: list[EncoderCard]) -> dict[str, float]:
    (given, ours), (truth, theirs) = encoded(source, cards), encoded(target, cards)
    classes, numbers, _ = number_labels(given)
    labels, texts = torch.tensor(numbers), class_texts(classes, {})
    names = [name_weights(card, texts) if card.reads_text else None for card in cards]
    evidence, joined = [*map(Evidence, ours, theirs, names)], torch.cat(theirs, dim=1)
    readers = [each for each in evidence if each.names is not None]
    logits = {
        f"A probe on {card.name}": probe(each.source, labels)(each.target)
        for card, each in zip(cards, evidence, strict=True)
    }
    logits["`zero_shot`"] = ZeroShot.fit(readers, labels)(torch.cat([e.target for e in readers], 1))
    logits["The probes and the names, added"] = fused_head(evidence, labels)(joined)
    logits["`teacher`"] = Teacher.fit(evidence, labels)(joined)
    true = torch.tensor([classes.index(name or "") for name in truth])
    return {k: 100 * (v.argmax(dim=1) == true).float().mean().item() for k, v in logits.items()}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", choices=TASKS, default="quick")
    tasks = TASKS[parser.parse_args().tasks]
    if "PCAM_DATA" not in os.environ:
        sys.exit("Skipped: set PCAM_DATA to the folder that holds the data sets.")
    data, preset = Path(os.environ["PCAM_DATA"]), parse_yaml(preset_text("cpu"))
    cards = [describe_encoder(name) for name in preset["teachers"]["encoders"]]
    columns = [accuracies(data / source, data / target, cards) for source, target in tasks]
    titles = [" to ".join(Path(p).stem.partition("_quick")[0] for p in task) for task in tasks]
    lines = [["", *titles, "Mean"], ["---"] * (len(tasks) + 2)]
    for name in columns[0]:
        row = [column[name] for column in columns]
        lines.append([name, *(f"{value:.1f}" for value in (*row, mean(row)))])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


if __name__ == "__main__":
    main()
