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
