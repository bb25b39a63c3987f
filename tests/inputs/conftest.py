import os
from pathlib import Path

import pytest
from PIL import Image


@pytest.fixture
def make(tmp_path):
    """Write a different tiny PNG under each name, and return the folder."""

    def write(*names):
        for number, name in enumerate(names):
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 3), number).save(path, "PNG")
        return tmp_path

    return write


@pytest.fixture
def real_data():
    if "PCAM_DATA" not in os.environ:
        pytest.skip("PCAM_DATA does not name a folder with PACS and the benchmarks' list files")
    return Path(os.environ["PCAM_DATA"])
