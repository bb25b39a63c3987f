"""Every method on the everyday and the specialised tasks: `python -m benchmarks.domains DIR`.

PCAM_DATA names the folder that holds the data sets. Each labeller's and model's outputs are stored
in DIR, and are never made again, so use a new folder after a change to the code or the settings.
"""

import os
import sys
from argparse import ArgumentParser
from copy import deepcopy
from functools import cached_property, partial
from itertools import product
from pathlib import Path

from torch import Tensor

from benchmarks.cases import VARIANTS, Case, read_case
from benchmarks.domain_tables import tables
from benchmarks.outputs import JUDGED, Answers, Labelled, read_outputs, stored
from benchmarks.presets import preset_experiment
from benchmarks.tasks import NAMED
from pcam.adaptation import for_judging
from pcam.config.experiment import Experiment
from pcam.config.recipes import resolve_recipes
from pcam.config.yaml_text import parse_yaml
from pcam.data.batches import RoundData
from pcam.data.image_set import ImageSet
from pcam.devices import pick_device
from pcam.encoders.backbone import load_backbone
from pcam.encoders.cards import describe_teachers
from pcam.encoders.reference import domain_reference
from pcam.encoders.teacher_features import encode_domain
from pcam.labelling.linear import probe
from pcam.labelling.pseudo_labels import Labelling
from pcam.labelling.teachers import Teachers
from pcam.methods import BASELINE
from pcam.methods.parts.frozen import FrozenMethod
from pcam.model import Classifier
from pcam.steps.adapt import Adapted, StartingPoint, adapt
from pcam.steps.extract import TaskFeatures, extract
from pcam.steps.label import SOURCE_MODEL, Learning, label
from pcam.steps.pair import pair
from pcam.steps.pretrain import pretrain
from pcam.training.job import Training
from pcam.training.trainer import Trainer
from pipeline.config.studies import study_text
from pipeline.process.messages import plain_messages


class Run:
    """The steps of `pcam.adapt` on one case, with the early ones shared among its methods."""

    def __init__(self, case: Case, experiment: Experiment, folder: Path) -> None:
        assert experiment.teachers is not None
        self.case, self.experiment, self.folder = case, experiment, folder
        self.table = case.table(experiment.share_aside)
        self.runtime, (self.seed,) = experiment.runtime, experiment.seeds
        self.backbone = load_backbone(experiment.backbone, experiment.preprocessing)
        self.cards = describe_teachers(experiment.teachers.encoders, None)
        ours, theirs = map(self._encoded, (case.source.images, case.target.images))
        self.teachers = Teachers.of(experiment.teachers, self.cards, ours, theirs, self.table)

    @cached_property
    def source_model(self) -> Classifier:
        inputs = self.table, self.backbone, self.experiment.pretrain, self.seed, self.runtime
        return stored(self.folder / "source_model.pt", partial(pretrain, *inputs, _train))

    def labelled(self) -> Labelled:
        case, experiment, runtime = self.case, self.experiment, self.runtime
        ours, theirs = (
            domain_reference(each.images, self.backbone, experiment.reference, runtime)
            for each in case[:2]
            if each
        )
        extracted = extract(self.source_model, self.table, ours, theirs, runtime)
        learning = Learning(experiment.learning, self.backbone, self.seed, runtime, _train)
        labels = label(TaskFeatures(self.table, extracted, self.teachers), learning)
        new_truth = case.truth(case.new) if case.new else None
        return Labelled(self.table, extracted, labels, case.truth(case.target), new_truth)

    def adapted(self, name: str, labelled: Labelled) -> Adapted:
        recipe = resolve_recipes(self.experiment, [name])[name]
        teachers = self.teachers if recipe.teachers or name == BASELINE else None
        task, (labelling, own, course) = (
            TaskFeatures(self.table, labelled.extracted, teachers),
            labelled.labels,
        )
        labelling = labelling if teachers else Labelling(own[SOURCE_MODEL])
        first_round = RoundData()
        if recipe.pairing:
            found = pair(task, labelling.labels, recipe.pairing, pick_device(self.runtime.device))
            first_round = RoundData(found.pairs, found.pseudo_labels)
        model, reference = deepcopy(self.source_model), self.experiment.reference
        its = load_backbone(recipe.backbone, recipe.preprocessing) if recipe.backbone else None
        start = StartingPoint(model, self.backbone, its, reference, first_round, course)
        return adapt(recipe, task, labelling, start, self.seed, self.runtime, _train)

    def method(self, name: str, labelled: Labelled) -> Answers:
        adapted = self.adapted(name, labelled)
        if adapted.model.card.architecture and name != BASELINE:
            adapted.model.save(self.folder / "models" / name)
        return Answers(
            adapted.target.probabilities, self._on_new(adapted.model), for_judging(adapted)
        )

    def probe(self, number: int) -> Answers:
        head, new = probe(self.teachers.source[number], self.table.known_labels), self.case.new
        on_new = head(self._encoded(new.images)[number]).softmax(dim=1) if new else None
        return Answers(head(self.teachers.target[number]).softmax(dim=1), on_new)

    def _on_new(self, model: Classifier) -> Tensor | None:
        method, new = model.method, self.case.new
        if new is None:
            return None
        if isinstance(method, FrozenMethod):
            features = self._encoded(new.images)
            chosen = [features[self.cards.index(card)] for card in method.cards]
            return method.infer_features(chosen).probabilities
        loader = method.as_shipped(self.runtime.loader(model.card.preprocessing))
        return method.predict_domain(new.images, loader).probabilities

    def _encoded(self, images: ImageSet) -> list[Tensor]:
        return encode_domain(images, self.cards, self.runtime, "images")


def _train(training: Training) -> Trainer:
    return training.run(training.model.card.method)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument(
        "--tasks", nargs="*", choices=NAMED, default=[*NAMED], help="none: only print"
    )
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS[:1])
    parser.add_argument("--methods", nargs="*", default=JUDGED)
    parser.add_argument("--study", action="append", default=[], help="make its variants known")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    if given.tasks and "PCAM_DATA" not in os.environ:
        sys.exit("Skipped: set PCAM_DATA to the folder that holds the data sets.")
    variants = {k: v for each in given.study for k, v in parse_yaml(study_text(each)).items() if v}
    changes = {f"method.{name}": entry for name, entry in variants.items()}
    changes |= {k: parse_yaml(v) for k, _, v in (each.partition("=") for each in given.set)}
    experiment = preset_experiment("cpu", changes)
    for task, variant in product(given.tasks, given.variants):
        print(f"{task}, {variant}", file=sys.stderr)
        folder = given.folder / task / variant
        run = Run(
            read_case(Path(os.environ["PCAM_DATA"]), NAMED[task], variant), experiment, folder
        )
        labelled = stored(folder / "labelled.pt", run.labelled)
        for name in (BASELINE, *given.methods):
            stored(folder / "answers" / f"{name}.pt", partial(run.method, name, labelled))
        for number, card in enumerate(run.cards if "teacher" in given.methods else ()):
            file = folder / "answers" / f"probe on {Path(card.name).name}.pt"
            stored(file, partial(run.probe, number))
    print("\n\n".join(tables(read_outputs(given.folder))))


if __name__ == "__main__":
    with plain_messages():
        main()
