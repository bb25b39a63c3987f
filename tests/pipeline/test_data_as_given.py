"""Tables that need a choice, and images that need settings, from `check` to a saved model."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile

import pcam
from pcam.config.yaml_text import parse_yaml
from pcam.data.decoding import Decoding
from pcam.files import write_json
from pipeline.config.watching import signature
from pipeline.stages import index, preflight, validate
from pipeline.store import layout
from pipeline.store.domains import Images, Notes
from pipeline.store.stage import Stage
from tests.pipeline.test_stages import PARAMS
from tests.stores import command, refusal
from tests.toy import COLOURS, write_domain
from tests.workspaces import (
    NO_TEACHERS,
    SMALL,
    call,
    change,
    preloaded_python,
    read_rows,
    small_settings,
    toy_workspace,
)

SETTINGS = {"data.label_column": "dx", "data.white_level": 4080, "data.bands": [4, 3, 2]}
OPTIONS = ["--label-column", "dx", "--white-level", "4080", "--bands", "4,3,2"]
COUNTS = dict.fromkeys(sorted(COLOURS), 6)


def five_bands(path):
    """12-bit, with red, green and blue in the bands 4, 3 and 2."""
    values, file = np.asarray(pcam.read_image(path), np.uint16) * 16, io.BytesIO()
    bands = values[..., [0, 2, 1, 0, 1]]
    tifffile.imwrite(file, bands, photometric="minisblack", planarconfig="contig")
    return file.getvalue()


@pytest.fixture(autouse=True)
def paths(tmp_path, monkeypatch):
    """`a.parquet` and `b.parquet` hold the images of the folders `a` and `b`."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        paths = write_domain(Path(name), seed)
        table = {
            "image": [{"bytes": five_bands(path), "path": path.name} for path in paths],
            "dx": [path.parent.name for path in paths],
            "site": list("xy" * 9),
        }
        pq.write_table(pa.table(table), f"{name}.parquet")
    return paths


def printed(capsys, *arguments):
    capsys.readouterr()
    command(*arguments, "--json")
    return json.loads(capsys.readouterr().out)


def test_check_names_each_option_until_it_is_given(capsys):
    found = printed(capsys, "check", "a.parquet")
    assert "--label-column" in found["label_problem"]
    assert "--bands" in found["skipped"][0]["reason"]
    found = printed(capsys, "check", "a.parquet", *OPTIONS[:2], *OPTIONS[4:])
    assert (found["classes"], found["label_problem"]) == (COUNTS, None)
    assert found["notes"] == ["White is 4095 in its 18 images of more than 8 bits."]
    assert "warnings" not in printed(capsys, "check", "a.parquet", *OPTIONS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check a.parquet --label-column dz", "no column 'dz'"),
        ("check a --path-column file", "No table was given"),
        ("check a --bands 1,2", "three bands"),
        ("check a --white-level 0", "'white_level' cannot be 0"),
        ("check several.csv", "line 2: 'red', 'blue' for a/red/00.png"),
        ("run work --source a.parquet --target b --label-column dz", "no column 'dz'"),
        ("run work --source deep --target b", "limit of 100 levels"),
        ("run work --source a --target large.csv", "limit of 200,000,000 bytes"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(arguments, message, capsys):
    Path("several.csv").write_text("file,red,blue\na/red/00.png,1,1\na/red/01.png,0,0\n")
    with Path("large.csv").open("wb") as file:
        file.truncate(505_000_000)
    Path("deep", *"d" * 101).mkdir(parents=True)
    assert message in refusal(capsys, *arguments.split())
    assert not Path("work").exists()


def test_a_workspace_trains_on_them_and_its_model_keeps_the_settings(paths, capsys):
    python = preloaded_python()
    run = ["run", "work", "--source", "a.parquet", "--target", "b.parquet", "--preset", "cpu"]
    cache = {"PCAM_CACHE_DIR": str(Path("cache").absolute())}
    run += [*OPTIONS, "--methods", "source_only", "--set", NO_TEACHERS, *SMALL]
    call(python, "-P", "-m", "pcam_pipeline.cli", *run, PCAM_PYTHON=python, **cache)
    kept = parse_yaml(Path("work/params.yaml").read_text())["data"]
    assert (kept["label_column"], kept["white_level"], kept["bands"]) == (["dx"], 4080, [4, 3, 2])
    (result,) = read_rows(Path("work/reports/results.csv"))
    folder = Path("work", result["model"])
    of_originals = printed(capsys, "evaluate", folder, "b")["accuracy"]
    assert float(result["accuracy"]) == pytest.approx(of_originals, abs=0.01)
    assert of_originals > 50
    scored = printed(capsys, "evaluate", folder, "b.parquet", *OPTIONS[:2])
    assert scored["accuracy"] == of_originals

    command("predict", folder, "b.parquet", "--out", "found.csv")
    expected = pcam.load(folder).predict(paths)
    assert [(row["path"], float(row["confidence"])) for row in read_rows(Path("found.csv"))] == [
        (Path(each.path).name, pytest.approx(each.confidence, abs=1e-5)) for each in expected
    ]

    command("suggest", "work", "--out", "asked.csv", "--count", 3)
    rows = read_rows(Path("asked.csv"))
    filled = "".join(f"{row['path']},{row['guess']}\n" for row in rows)
    Path("asked.csv").write_text(f"path,label\n{filled}")
    assert printed(capsys, "evaluate", folder, "asked.csv")["accuracy"] == 100


def test_the_model_of_adapt_keeps_the_settings(paths, caplog):
    settings = small_settings("pretrain.steps=2", "adapt.steps=2") | SETTINGS
    pcam.adapt("a.parquet", "b.parquet", settings=settings).save("model")
    assert "white" not in caplog.text
    model = pcam.load("model")
    assert model.card.decoding == Decoding(white_level=4080, bands=[4, 3, 2])
    deep, plain = model.predict([five_bands(paths[0]), paths[0]])
    assert deep.probabilities == pytest.approx(plain.probabilities)
    pcam.adapt("a.parquet", "b.parquet", settings=settings | {"data.white_level": None}).save("m")
    assert pcam.load("m").card.decoding == Decoding(white_level=4095, bands=[4, 3, 2])


def test_each_setting_reaches_the_index_through_its_dependencies(monkeypatch):
    monkeypatch.chdir(toy_workspace(Path("work").absolute(), "ab"))
    shutil.copy("../a.parquet", "data")
    change(Path(), "domains.a=data/a.parquet", "data.bands=[1]")
    seen = set()
    for key, value in SETTINGS.items():
        change(Path(), f"{key}={value}")
        validate.run(Stage())
        seen.add((layout.CHECKS / "images.json").read_text())
    assert len(seen) == len(SETTINGS)
    index.run(Stage(), "domains", "a")
    assert set(Images(layout.index("a")).decodings) == {Decoding(white_level=4080, bands=[4, 3, 2])}


def test_a_run_names_the_white_level_and_the_column_that_it_took():
    pq.write_table(pq.read_table("a.parquet").drop_columns("site"), "a.parquet")
    params = PARAMS | {"domains": {"a": "a.parquet", "b": "b.parquet"}}
    layout.PARAMS.write_text(json.dumps(params | {"data": PARAMS["data"] | {"bands": [1]}}))
    for name in "ab":
        index.run(Stage(), "domains", name)
    write_json(layout.BACKBONE / "backbone.json", {"blocks": 2})
    preflight.run(Stage())
    notes = Notes.read(layout.NOTES).notes
    assert [note[:2] for note in notes if "White is" in note] == ["a:", "b:"]
    assert "the column 'dx' of a.parquet" in notes[0]


def test_check_prints_names_in_an_ascii_locale(monkeypatch):
    Path("a/red").rename("a/röd")
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    command("check", "a")
    terminal.seek(0)
    assert "röd: 6" in terminal.read()


def test_the_tables_behind_several_sources_are_watched():
    Path("a.sources.json").write_text('{"format_version": 1, "paths": ["a.parquet", "b"]}')
    params = {"domains": {"a": "a.sources.json"}, "held_out": {}}
    seen = {signature("images", params).signature}
    for name in ("a.parquet", "b/metadata.csv"):
        Path(name).touch()
        seen.add(signature("images", params).signature)
    assert len(seen) == 3
