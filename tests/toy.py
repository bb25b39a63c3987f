"""A task that tiny models learn in a few steps: the class is the colour of a central square."""

import numpy as np
import torch
from PIL import Image

from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.hashing import file_hash
from pcam.methods import find_method
from pcam.model import Classifier, ModelCard
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Trainer
from tests.tiny import SIZE, randomise, task_of, tiny_architecture, tiny_vit

COLOURS = ("red", "green", "blue")


def write_domain(folder, seed, names=COLOURS, count=6, brighter=0):
    """Class folders, and their paths sorted by class."""
    random, paths = np.random.default_rng(seed), []
    for channel, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(0, 90, (20, 24, 3)) + brighter
            pixels[4:16, 4:20, channel] += 120
            paths.append(folder / name / f"{channel}{number}.png")
            Image.fromarray(pixels.astype(np.uint8)).save(paths[-1])
    return paths


def toy_task(folder):
    source = write_domain(folder / "source", 0)
    target = write_domain(folder / "target", 1, brighter=40)
    return task_of(ImageSet(source), torch.arange(3).repeat_interleave(6), ImageSet(target))


def hashed_table(folder):
    """The same images, as an index would give them."""
    task = toy_task(folder)
    source, target = (
        ImageSet(d.paths, [*map(file_hash, d.paths)]) for d in (task.source, task.target)
    )
    return task_of(source, task.source_labels, target).table


def toy_method(name, family="vit", **settings):
    kind = find_method(name)
    vit = tiny_vit(family=family, drop_path_rate=0.1)
    return randomise(kind(vit, kind.Settings(**settings)))


def toy_trainer(method, task, seed=0, hooks=None, workers=0, **settings):
    defaults = {"steps": 6, "batch_size": 4, "lr": 1e-3, "rounds": 2}
    defaults["augmentation"] = {"zoom": (0.9, 1.2), "flip": True}
    loader = Loader(Preprocessing(size=SIZE), torch.device("cpu"), workers, batch_size=5)
    return Trainer(method, task, TrainingSettings(**defaults | settings), loader, seed, hooks)


def toy_classifier(method, name, family="vit", centre_crop=1.0):
    card = ModelCard(
        method=name,
        settings=method.settings.model_dump(mode="json"),
        architecture=tiny_architecture(family, drop_path_rate=0.1),
        classes=list(COLOURS),
        preprocessing=Preprocessing(size=SIZE, centre_crop=centre_crop),
    )
    return Classifier(method, card).eval()


def same_weights(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)
