"""Imports run one way, and other projects' private interfaces stay where they are confined."""

import ast
import re
import sqlite3
import tomllib
from contextlib import closing
from inspect import signature

import pytest

from tests.workspaces import ROOT

# From the top down. A part may import its own modules, and those of the rows below it.
LAYERS = [
    "pipeline.cli pipeline.flows",
    "pipeline.commands",
    "pipeline.stages pipeline.cluster pipeline.labelling_page",
    "pipeline.reporting pipeline.tracking",
    "pipeline.config",
    "pipeline.process",
    "pipeline.store",
    "pipeline",
    "pcam.adaptation pcam.export pcam.serving pcam.monitoring",
    "pcam.config pcam.exporting",
    "pcam.steps",
    "pcam.training pcam.costs",
    "pcam.model",
    "pcam.methods",
    "pcam.pairing pcam.judging pcam.familiar",
    "pcam.labelling",
    "pcam.encoders",
    "pcam.networks pcam.inputs pcam.runtime",
    "pcam.data",
    "pcam.kernels",
    "pcam.settings pcam.files pcam.devices pcam.imports",
    "pcam.errors pcam.hashing pcam.progress pcam.ranks pcam.explanations",
    "pcam.unknown pcam.cores",
    "pcam",
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row.split()}
TREES = {
    path.relative_to(ROOT): ast.parse(path.read_bytes())
    for package in ("pcam", "pipeline")
    for path in sorted((ROOT / package).rglob("*.py"))
}


def imports(path):
    for node in ast.walk(TREES[path]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, a.name])) for a in node.names)


def part_of(module):
    part = ".".join(module.split(".")[:2])
    return part if part in DEPTH else module.partition(".")[0]


def importers(package):
    return {str(p) for p in TREES if any(name.split(".")[0] == package for name in imports(p))}


def test_imports_run_downward():
    upward = []
    for path in TREES:
        own = ".".join(path.with_suffix("").parts[:2]).removesuffix(".__init__")
        assert own in DEPTH, f"Give {own} a place in LAYERS."
        others = {part_of(name) for name in imports(path)} & DEPTH.keys() - {own}
        upward += [(str(path), other) for other in others if DEPTH[other] <= DEPTH[own]]
    # The package's front door hands on the public names, when they are first used.
    assert [each for each in upward if each[0] != "pcam/__init__.py"] == []


def test_the_pipeline_has_few_loose_modules():
    assert sorted(path.stem for path in ROOT.glob("pipeline/*.py")) == ["__init__", "cli", "flows"]


def test_each_service_has_its_own_importers():
    assert importers("dvc") == {"pipeline/cluster/clone.py"}
    tracking = ("failures", "logged_model", "pcam_loader", "registry", "tracker")
    assert importers("mlflow") == {f"pipeline/tracking/{name}.py" for name in tracking}
    assert importers("sqlite3") == {"pipeline/tracking/moved_store.py"}
    assert importers("faiss") == {"pcam/encoders/neighbours.py"}
    assert all(re.match("pipeline/(cluster/|flows)", path) for path in importers("prefect"))


def test_private_names_of_other_objects_are_used_only_where_listed():
    public = {"_asdict", "_exit", "_fields", "_make", "_replace"}  # despite their underscores
    found = {
        (str(path), node.attr)
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)
        if node.attr not in public and ast.unparse(node.value) not in ("self", "cls", "snapshot")
    }
    of_kernels = ("_linear_pointwise", "_reorder_linear_weight", "_version")
    assert found == {
        ("pcam/networks/blocks.py", "_pos_embed"),
        *(("pcam/kernels.py", name) for name in of_kernels),
    }


@pytest.mark.parametrize("package", ["dvc", "mlflow", "timm"])
def test_a_package_whose_internals_are_used_has_an_upper_bound(package):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert any(re.fullmatch(rf"{package}>=[\d.]+,<[\d.]+", each) for each in needed)


def test_dvcs_internals_are_as_the_clone_expects():
    """tests/cluster/test_parts.py runs them. This says at once which one has changed."""
    from dvc.data_cloud import DataCloud
    from dvc.repo import Repo
    from dvc.stage import Stage
    from dvc.stage.cache import StageCache
    from dvc.stage.loader import StageLoader

    for function, names in {
        Repo: {"config", "_wait_for_lock"},
        StageCache.restore: {"stage", "pull"},
        StageCache.pull: {"remote"},
        StageCache.push: {"remote"},
        StageLoader.fill_from_lock: {"stage", "lock_data"},
        DataCloud.pull: {"objs"},
        DataCloud.push: {"objs"},
    }.items():
        assert names <= signature(function).parameters.keys()
    used = {"changed", "checkout", "commit", "get_used_objs", "outs_cached", "remove_outs", "save"}
    assert used <= set(dir(Stage))


def test_mlflow_keeps_paths_in_the_columns_that_a_move_rewrites(tmp_path):
    import mlflow

    from pipeline.tracking.moved_store import follow_move

    path, old, new = tmp_path / "runs.db", tmp_path / "old/files", tmp_path / "new/files"
    client = mlflow.MlflowClient(f"sqlite:///{path}")
    run = client.create_run(client.create_experiment("pcam", str(old))).info.run_id
    follow_move(path, new)
    assert client.get_run(run).info.artifact_uri == f"{new}/{run}/artifacts"
    with closing(sqlite3.connect(path)) as store:
        assert [line for line in store.iterdump() if str(old) in line] == []
