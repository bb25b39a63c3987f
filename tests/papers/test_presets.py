"""The benchmark presets, on miniature trees that are laid out as the real ones are."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from pcam.config.benchmarks import BENCHMARKS
from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pcam.errors import UserError
from pipeline.commands import init
from pipeline.config.comparability import comparability
from pipeline.config.data_sets import write_lists
from pipeline.config.editing import ParamsEditor
from pipeline.config.schema import check_params
from pipeline.config.studies import study_names, study_text
from pipeline.config.watching import check_data_paths
from pipeline.reporting.published import MEAN, PUBLISHED
from pipeline.store.params import read_params
from tests.browser import problems_in
from tests.toy import write_domain
from tests.workspaces import call, change, dvc, preloaded_python, read_rows

TINY = (
    "{name: %s, weights: random, image_size: %d, "
    "options: {patch_size: 4, embed_dim: 16, depth: 2, num_heads: 2}}"
)


def write_list(path, images, base):
    names = sorted({image.parent.name for image in images}, reverse=True)
    path.write_text(
        "".join(f"{i.relative_to(base)} {names.index(i.parent.name)}\n" for i in images)
    )


def miniature(name, root):
    """Returns the number of images that each target should have scored."""
    if name.startswith("office31"):
        for seed, domain in enumerate(("amazon", "dslr", "webcam")):
            write_domain(root / "office" / domain / "images", seed, count=2)
    elif name == "office-home":
        for seed, domain in enumerate(("Art", "Clipart", "Product", "Real World")):
            write_domain(root / "OfficeHomeDataset_10072016" / domain, seed, count=2)
    elif name == "visda":
        for seed, domain in enumerate(("train", "validation")):
            images = write_domain(root / domain, seed, ("aeroplane", "bicycle", "bus"), count=2)
            write_list(root / domain / "image_list.txt", images, root / domain)
    elif name == "aid-nwpu":
        write_domain(root / "AID", 0, ("Farmland", "DenseResidential", "Pond"), count=3)
        names = ("rectangular_farmland", "dense_residential", "cloud")
        write_domain(root / "NWPU-RESISC45", 1, names, count=3)
    else:
        for seed, domain in enumerate(BENCHMARKS[name].domains):
            images = write_domain(root / domain, seed, count=3)
            write_list(root / f"{domain}_test.txt", images[::3], root)
            write_list(root / f"{domain}_train.txt", images[1::3] + images[2::3], root)
        return {"domainnet": 9, "domainnet-split": 3}[name]
    return 6


def edited(name, *assignments):
    editor = ParamsEditor(preset_text(name), Path())
    for assignment in assignments:
        editor.assign(assignment)
    return editor.values


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Shared, as MLflow takes seconds to create one."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow') / 'runs.db'}"


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_preset_runs_through_the_whole_dag(name, store, tmp_path):
    scored, workspace = miniature(name, tmp_path / "download"), tmp_path / "work"
    init.run(workspace, name)
    benchmark, (source, target) = BENCHMARKS[name], BENCHMARKS[name].tasks[-1]
    # One task, as the others differ by their names alone. Each recipe's family runs somewhere.
    method = {"office31": "cdtrans", "office-home": "fftat", "domainnet-split": "tvt"}.get(
        name, "pcam"
    )
    params = read_params(workspace / "params.yaml")
    change(workspace, "benchmark.check_counts=false")
    init.run(workspace, None, tmp_path / "download")
    assert all((workspace / path).exists() for path in params["domains"].values())
    change(
        workspace,
        f"domains={ {n: params['domains'][n] for n in (source, target)} }",
        f"held_out={ {n: p for n, p in params['held_out'].items() if n == target} }",
        f"tasks=[{{source: {source}, target: {target}}}]",
        f"sources=[{source}]",
        f"methods=[source_only, {method}]",
        "backbone=" + TINY % ("deit_tiny_distilled_patch16_224", 16),
        "backbone.options.neck=true",
        *(f"method.{m}.backbone=" + TINY % ("vit_tiny_patch16_224", 20) for m in ("tvt", "fftat")),
        *("pretrain.steps=2", "pretrain.batch_size=4", "adapt.batch_size=4"),
        f"method.{method}.training.steps=2",
        f"tracking={{live: false, uri: '{store}'}}",
    )
    dvc(workspace, "repro", PCAM_PYTHON=preloaded_python())
    details = read_rows(workspace / "reports/details.csv")
    column = "held_out/images" if benchmark.held_out else "images"
    assert [(row["method"], int(row[column])) for row in details] == [
        ("source_only", scored),
        (method, scored),
    ]
    table = (workspace / "reports/tables/results.md").read_text()
    assert f"| {method}† |" in table
    assert "published |" not in table
    assert f"| {method} |" in (workspace / "reports/tables/times.md").read_text()
    first = {"visda": "aeroplane", "aid-nwpu": "DenseResidential"}.get(name, f"{source}→{target}")
    assert f"| Method | {first} |" in table
    card = (workspace / f"out/models/{source}/{target}/{method}/0/model.json").read_text()
    assert ('"image_size": 20' in card) == (method in ("tvt", "fftat"))
    if name == "office-home":  # real to product has its own weights
        assert json.loads(card)["settings"]["patch_weight"] == 0.01
    if name == "visda" and shutil.which("chromium"):
        assert problems_in(workspace / "reports/index.html") == []


@pytest.mark.parametrize(
    ("name", "tasks"),
    {
        "office31": 6,
        "office31-small": 6,
        "office-home": 12,
        "visda": 1,
        "domainnet": 30,
        "aid-nwpu": 1,
    }.items(),
)
def test_a_preset_has_all_tasks_and_is_comparable_to_the_papers(name, tasks):
    params, recipes = check_params(edited(name))
    assert len(params.tasks) == tasks
    assert dict(comparability(params, recipes)) == {"name": name, "unchanged": params.methods}


@pytest.mark.parametrize(
    ("assignment", "changed"),
    [
        ("seeds=[0, 1]", set()),
        ("runtime.processes=2", set()),
        ("backbone.weights=copy.safetensors", set()),
        ("method.pcam.zooms=2", {"pcam"}),
        ("pretrain.epochs=1", {"source_only", "cdtrans", "pcam"}),
        ("method.tvt.backbone.weights=random", {"tvt"}),
        ("domains.dslr=elsewhere", {"source_only", "cdtrans", "pcam", "tvt", "fftat"}),
    ],
)
def test_a_change_marks_the_methods_that_it_touches(assignment, changed):
    params, recipes = check_params(edited("office31", assignment))
    assert set(params.methods) - set(comparability(params, recipes).unchanged) == changed


def test_published_rows_average_to_their_means():
    rows = [row for methods in PUBLISHED.values() for row in methods.values() if len(row) > 1]
    assert len(rows) == 8
    for row in rows:
        parts = [value for column, value in row.items() if column != MEAN]
        assert sum(parts) / len(parts) == pytest.approx(row[MEAN], abs=0.11)
    assert PUBLISHED["aid-nwpu"]["pcam"].keys() == {MEAN, *BENCHMARKS["aid-nwpu"].classes}


def test_wrong_counts_and_missing_data_are_explained_and_write_nothing(tmp_path):
    miniature("office31", tmp_path / "download")
    with pytest.raises(UserError, match="6 images in 3 classes, where Office-31 has 2,817 in 31"):
        write_lists(edited("office31"), tmp_path / "download", tmp_path / "work")
    with pytest.raises(UserError, match=r"holds no Art\. Office-Home comes from .* Real World/"):
        write_lists(edited("office-home"), tmp_path / "download", tmp_path / "work")
    with pytest.raises(UserError, match=r"VisDA-2017 comes from .* give that folder as --data"):
        check_data_paths(edited("visda"), tmp_path / "work")
    command = [sys.executable, "-P", "-m", "pcam_pipeline.cli", "init", tmp_path / "work"]
    assert "--data needs one of" in call(*command, "--data", tmp_path, status=2)
    assert not (tmp_path / "work").exists()


@pytest.mark.skipif("PCAM_DATA" not in os.environ, reason="PCAM_DATA names no folder of real lists")
@pytest.mark.parametrize("name", ["office31", "office-home", "domainnet-split"])
def test_the_real_lists_have_the_expected_counts(name, tmp_path):
    lists = Path(os.environ["PCAM_DATA"], "lists", name.removesuffix("-split"))
    for path in lists.glob("painting*" if name == "domainnet-split" else "*.txt"):
        shutil.copy(path, tmp_path)
        for line in path.read_text().splitlines():
            image = tmp_path / line.rpartition(" ")[0]
            image.parent.mkdir(parents=True, exist_ok=True)
            image.touch()
    params = edited(name)
    if name == "domainnet-split":
        params |= {section: {"painting": ""} for section in ("domains", "held_out")}
    write_lists(params, tmp_path, tmp_path / "work")
    counts = sorted(len(read_rows(path)) for path in tmp_path.glob("work/data/*/*"))
    expected = {"office31": [498, 795, 2817], "office-home": [2427, 4357, 4365, 4439]}
    assert counts == expected.get(name, [21850, 50416])


@pytest.mark.parametrize("preset", ["digits", "office-home"])
@pytest.mark.parametrize("study", study_names())
def test_a_study_adds_valid_variants(study, preset):
    editor, variants = ParamsEditor(preset_text(preset), Path()), parse_yaml(study_text(study))
    editor.add_variants(variants)
    params, recipes = check_params(editor.values)
    assert set(params.methods) >= variants.keys()
    assert all(name.startswith(recipes[name].base) for name in variants)


def test_a_variant_keeps_its_name_though_a_later_method_has_it():
    assert (
        check_params(edited("office31", "method.teacher={base: pcam}"))[1]["teacher"].base == "pcam"
    )


def test_a_variant_inherits_from_its_base():
    variant = "method.short={base: fftat, graph: false, resolution: 0.5, training: {epochs: 2}}"
    _, recipes = check_params(edited("office31", variant, "methods=[source_only, short]"))
    ours, base = recipes["short"], recipes["fftat"]
    assert ours.settings == base.settings.model_copy(update={"graph": False})
    assert ours.training == base.training.model_copy(update={"steps": None, "epochs": 2})
    assert (ours.resolution, ours.backbone) == (0.5, base.backbone)
    assert base.backbone is not None


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("mine={crop: false}", "Unknown method 'mine'"),
        ("mine={base: pcamm}", r"'method\.mine\.base' cannot be 'pcamm'"),
        ("mine={base: source_only}", "A variant has as its base"),
        ("mine={base: pcam, resolution: 0}", r"method\.mine\.resolution"),
        ("mine={base: fftat, start: source}", "has its own backbone"),
    ],
)
def test_a_bad_variant_is_refused(entry, message):
    with pytest.raises(UserError, match=message):
        check_params(edited("office31", f"method.{entry}"))
