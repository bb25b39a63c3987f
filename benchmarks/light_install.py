"""The light install in new environments, for `benchmarks.shipping`. It installs the last commit."""

import json
import subprocess
import sys
import tempfile
import venv
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.markdown import table

ROOT = Path(__file__).parents[1]
ADAPT = """
import pcam
steps = {"pretrain.steps": 30, "adapt.steps": 5}
pcam.adapt("images", "images", preset="digits", settings=steps).save("model")
"""
COMMANDS = (
    ["predict", "model", "new", "--out", "predictions.csv"],
    ["evaluate", "model", "new"],
    ["export", "model", "--onnx", "model.onnx"],
    ["export", "model", "--onnx", "int8.onnx", "--int8", "--images", "images"],
)
_OF_CUDA = ("nvidia", "triton", "cuda")


def sizes() -> str:
    with tempfile.TemporaryDirectory() as scratch:
        _call("git", "clone", "--quiet", ROOT, clone := Path(scratch, "clone"))
        _call(sys.executable, "-m", "pip", "wheel", "--no-deps", "./deploy/light", cwd=clone)
        (wheel,) = clone.glob("*.whl")
        origins = {
            "A wheel": str(wheel),
            "A git URL": f"git+{ROOT.as_uri()}#subdirectory=deploy/light",
        }
        rows = [[name, *_installed(origin)] for name, origin in origins.items()]
    return table(["From", "Packages", "MB", "Of these, CUDA's packages", "Their MB"], *rows)


def write_images(folder: Path) -> None:
    """Two classes, which differ in brightness."""
    random = np.random.default_rng(0)
    for part in ("images", "new"):
        for label, level in (("dark", 0), ("bright", 150)):
            (folder / part / label).mkdir(parents=True)
            for number in range(12):
                pixels = level + random.integers(0, 100, (12, 12, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(folder / part / label / f"{number}.png")


def _installed(origin: str | Path) -> list[str]:
    """Fails unless it adapts, predicts, evaluates and exports."""
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(environment := Path(scratch, "env"), with_pip=True)
        call, python = partial(_call, cwd=Path(scratch)), environment / "bin/python"
        call(python, "-I", "-m", "pip", "install", origin)
        listed = json.loads(call(python, "-I", "-m", "pip", "list", "--format=json"))
        names, (packages,) = [e["name"] for e in listed], environment.glob("lib/*/site-packages")
        of_cuda = [each for each in packages.iterdir() if each.name.startswith(_OF_CUDA)]
        found = [len(names), _megabytes([environment])]
        found += [sum(name.startswith(_OF_CUDA) for name in names), _megabytes(of_cuda)]
        write_images(Path(scratch))
        call(python, "-I", "-c", ADAPT)
        for command in COMMANDS:
            call(environment / "bin/pcam", *command)
    return [f"{each:,}" for each in found]


def _megabytes(folders: list[Path]) -> int:
    files = (path for folder in folders for path in folder.rglob("*"))
    return round(sum(path.lstat().st_size for path in files) / 1e6)


def _call(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout
