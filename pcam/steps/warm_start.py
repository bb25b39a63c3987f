"""Starting a method's training from the network of an earlier model."""

from collections.abc import Collection

from pcam.encoders.backbone import resized
from pcam.judging.seen_images import GIVEN_IMAGES, SET_ASIDE, SOURCE_IMAGES
from pcam.methods.base import Method
from pcam.model import Classifier


def take_over(model: Classifier, earlier: Classifier, given: Collection[str]) -> str | None:
    """Gives `model` the earlier weights, or returns what stands in the way.

    `given` are the hashes of the target images that `model` may train on with their labels.
    """
    assert isinstance(model.method, Method)
    ours, theirs = model.card, earlier.card
    size = ours.preprocessing.size  # which follows the images, and so may have changed
    shape = theirs.architecture and theirs.architecture.model_copy(update={"image_size": size})
    if not isinstance(earlier.method, Method) or ours.architecture != shape:
        return "has another backbone"
    if ours.classes != theirs.classes:
        return "has other classes"
    if not set(given) >= set(theirs.provenance.get(GIVEN_IMAGES, ())):
        return "trained on the labels of images that would now be scored"
    if theirs.provenance.get(SET_ASIDE, 0) < ours.provenance.get(SET_ASIDE, 0):
        return "may have trained on the images that are now set aside"
    model.method.vit.load_state_dict(resized(earlier.method.vit, size).state_dict())
    ours.provenance["parameters"]["start_from"] = theirs.provenance.get("weights_sha256")
    ours.provenance[SOURCE_IMAGES] = theirs.provenance.get(SOURCE_IMAGES, "")
    return None
