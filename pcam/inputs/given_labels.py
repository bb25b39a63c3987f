"""Target images whose labels training may use. The source's index lists them."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from pcam.data.decoding import AS_STORED, Decoding
from pcam.errors import UserError
from pcam.inputs.appearance import find_white_level
from pcam.inputs.classes import join_classes
from pcam.inputs.columns import USUAL_COLUMNS, Columns
from pcam.inputs.domain import DataSettings, Domain, index_domain, valid_text
from pcam.inputs.entries import Listing
from pcam.inputs.find import find_images
from pcam.inputs.inventory import ImageRecord, inspect_images
from pcam.inputs.names import spelling_key
from pcam.inputs.spreadsheet_cells import plain_text
from pcam.unknown import UNKNOWN, means_unknown

log = logging.getLogger(__name__)


def labelled_images(
    path: Path, columns: Columns = USUAL_COLUMNS, decoding: Decoding = AS_STORED
) -> list[ImageRecord]:
    """Each label has cost someone time, so none may be skipped."""
    listing = find_images(path, columns)
    entries = [entry for entry in listing.entries if entry.label]
    if not entries:
        raise UserError(
            f"No image in {path} has a label. Fill in its `label` column, or give the file that "
            "the labelling page saved." + "".join(f" {note}" for note in listing.notes)
        )
    for note in listing.notes:
        log.info("%s", note)
    try:
        return inspect_images(Listing(entries), decoding, max_unreadable=0).images
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def with_given_labels(
    source: Domain, paths: Sequence[Path], data: DataSettings, targets: Sequence[Path] = ()
) -> Domain:
    """An image's last file decides its label. One that is marked unknown gets none."""
    mapping, columns, decoding = data.class_mapping, data.columns, data.decoding
    if not paths:
        return source
    classes, given = list(source.summary["classes"]), dict[str, ImageRecord]()
    for path in paths:
        for image in _renamed(path, labelled_images(path, columns, decoding), classes, mapping):
            given[image.sha256] = image
            if image.entry.label is not None and image.entry.label not in classes:
                _announce(image.entry.label, classes, path)
                classes.append(image.entry.label)
    images = [image for image in source.images if image.sha256 not in given] + [*given.values()]
    images.sort(key=lambda image: (image.sha256, image.entry.name))
    counts = Counter(image.entry.label for image in images if image.entry.label is not None)
    summary = source.summary.copy()
    summary["classes"] = dict(sorted(counts.items()))
    return Domain(images, summary, source.decoding, _decodings(given, targets, columns, decoding))


def _decodings(
    given: Mapping[str, ImageRecord], targets: Sequence[Path], columns: Columns, chosen: Decoding
) -> dict[str, Decoding]:
    """A few images cannot show their domain's white level, so it is found from the whole."""
    ranges = {
        sha256: image.appearance.deep
        for sha256, image in given.items()
        if image.appearance and image.appearance.deep
    }
    domains = [index_domain([each], "the target", 1, columns, chosen) for each in targets if ranges]
    found = {image.sha256: each.decoding for each in domains for image in each.images}
    usual = domains[0].decoding if domains else chosen
    if usual.white_level is None:
        usual = chosen.with_white(find_white_level(ranges, None))
    return {sha256: found.get(sha256, usual) for sha256 in given}


def _renamed(
    path: Path, images: Sequence[ImageRecord], classes: Sequence[str], mapping: Mapping[str, str]
) -> Iterator[ImageRecord]:
    typed = [plain_text(valid_text(image.entry.label) or "") for image in images]
    # People type one class in several ways, and each spelling must find it.
    new: dict[str, str] = {}
    meant = {name: _meant(name, classes, mapping, new) for name in sorted(set(typed))}
    if all(name.isdecimal() for name in meant) and not set(meant.values()) & set(classes):
        raise UserError(
            f"The labels of {path} are numbers, and none is a class of the source. Write the "
            "classes' names, or set data.class_mapping."
        )
    seen: dict[str, str | None] = {}
    for image, name in zip(images, typed, strict=True):
        if seen.setdefault(image.sha256, meant[name]) != meant[name]:
            raise UserError(f"{path} gives {image.entry.name} two labels. Keep one.")
        yield replace(image, entry=replace(image.entry, label=meant[name]))


def _meant(
    name: str, classes: Sequence[str], mapping: Mapping[str, str], new: dict[str, str]
) -> str | None:
    if name == UNKNOWN:
        return None
    number = join_classes(classes, [name], mapping).index.get(name)
    if number is not None:
        return classes[number]
    if name.isdecimal():
        same = [each for each in classes if each.isdecimal() and int(each) == int(name)]
        if len(same) == 1:  # a spreadsheet drops leading zeros
            return same[0]
    return None if means_unknown(name) else new.setdefault(spelling_key(name), name)


def _announce(name: str, classes: Sequence[str], path: Path) -> None:
    near = "".join(f" If you meant '{n}', mend it." for n in get_close_matches(name, classes, 1))
    log.warning("'%s' in %s is no class of the source, and becomes a new one.%s", name, path, near)
