"""The page for labelling, which holds its images, style and script."""

import hashlib
import io
from contextlib import suppress
from pathlib import Path

import numpy as np

from pcam.data.decoding import Decoding
from pcam.data.images import decode_image, read_bytes
from pcam.errors import ImageError, UserError
from pcam.files import replacing
from pcam.hashing import digest
from pcam.progress import track
from pcam.unknown import UNKNOWN

from ..reporting.markup import data_address, render
from .label_file import HEADER
from .questions import Question, Questions

_MARK = '<meta name="generator" content="pcam suggest">'
_SIDE, _EXAMPLE_SIDE = 512, 112
_DETAILED_SIDE, _MOST_DETAILED = 1024, 200
"""Enlarging shows more detail, on a page with so few images that it can afford to."""
_LIKELY = 9
"""One class for each of the keys 1 to 9."""


def page_beside(out: Path) -> Path:
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out cannot be {out}. Name a CSV file, such as labels.csv.")
    return out.with_suffix(".html")


def write_page(
    path: Path, questions: Questions, file_name: str, command: str | None, listed: str = ""
) -> None:
    """`command` is what to run next, up to the saved file's path.

    An audit has none, and gives the text of its file as `listed`.
    """
    decoding = questions.decoding
    classes = [
        {"name": name, "examples": _examples(paths)}
        for name, paths in track(questions.examples.items(), "classes", len(questions.examples))
    ]
    count = len(questions.images)
    side = _DETAILED_SIDE if count <= _MOST_DETAILED else _SIDE
    images = [_image(each, side, decoding) for each in track(questions.images, "images", count)]
    asked = [
        (str(each.path), each.sha256, *filter(None, [each.label])) for each in questions.images
    ]
    content = {
        # Browsers give all local files one storage.
        "key": f"pcam-labels-{digest([asked, list(questions.examples)])}",
        "fileName": file_name,
        "header": HEADER,
        "unknown": UNKNOWN,
        "classes": classes,
        "images": images,
    }
    with replacing(path) as draft:
        render(
            "page.html.jinja",
            draft,
            Path(__file__).parent,
            content=content,
            command=command,
            listed=digest(listed),
        )


def is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK.encode() in file.read(500)


def is_list_of(page: Path, file: Path) -> bool:
    """Whether the file is still as it was written beside the page."""
    with page.open("rb") as opened:
        return digest(file.read_text(encoding="utf-8")).encode() in opened.read(500)


def _image(question: Question, side: int, decoding: Decoding) -> dict[str, object]:
    remedy = "Put it back, or run `pcam run` on the workspace again."
    try:
        content = read_bytes(question.path)
    except ImageError as error:
        raise ImageError(error.name, error.reason, remedy) from None
    if hashlib.sha256(content).hexdigest() != question.sha256:
        raise UserError(f"{question.path} has changed since the workspace was run. {remedy}")
    return {
        # Absolute, as the browser decides where the saved file goes.
        "path": question.path.as_posix(),
        # Without its folders, which may be named after classes.
        "name": question.path.name,
        "picture": _picture(content, question.path, side, decoding),
        "present": question.label,
        "guess": question.guess,
        "likely": np.argsort(-question.probabilities, kind="stable")[:_LIKELY].tolist(),
    }


def _examples(paths: list[tuple[Path, Decoding]]) -> list[str]:
    pictures = []
    for path, decoding in paths:
        with suppress(ImageError):  # labelling can do without the source
            pictures.append(_picture(read_bytes(path), path, _EXAMPLE_SIDE, decoding))
    return pictures


def _picture(content: bytes, path: Path, side: int, decoding: Decoding) -> str:
    image, file = decode_image(content, str(path), decoding, min_side=side), io.BytesIO()
    image.thumbnail((side, side))
    # The page enlarges a tiny image, and would enlarge JPEG's blocks with it.
    kind = "png" if max(image.size) <= 64 else "jpeg"
    image.save(file, kind, quality=80)
    return data_address(file.getvalue(), kind)
