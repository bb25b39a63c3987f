"""Writing a file whole, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the place of `path` only if the block succeeds.

    Files that the block puts beside the draft move too, as ONNX keeps large weights apart.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, path.name)
        yield draft
        for file in sorted(Path(folder).iterdir(), key=lambda file: file == draft):
            with file.open("rb") as content:
                os.fsync(content.fileno())
            file.replace(path.with_name(file.name))
