"""What a logged model takes and refuses, through MLflow's own loader and its server's own app."""

import base64
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import numpy as np
import pandas as pd
import pytest

from pcam.errors import UserError
from pcam.model import Classifier, UnknownHead
from pcam.serving import _load_pyfunc
from tests.servers import listening, serving
from tests.toy import toy_classifier, toy_method, write_domain
from tests.workspaces import ROOT, examples

pytestmark = pytest.mark.xdist_group("logged")

NO_IMAGE = base64.b64encode(bytes(range(256)) * 200).decode()


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    import mlflow

    from pipeline.tracking.logged_model import write_logged_model

    home = tmp_path_factory.mktemp("logged")
    paths = [str(path) for path in write_domain(home / "images", 0, count=1)]
    images = [base64.b64encode(Path(path).read_bytes()).decode() for path in paths]
    plain = toy_classifier(toy_method("source_only"), "source_only")
    head = UnknownHead(weight=[0.1] * 16, bias=-2)
    classifier = Classifier(plain.method, plain.card.model_copy(update={"unknown": head}))
    classifier.save(home / "0")
    place = write_logged_model(home / "0", home / "model")
    shutil.copy(home / "0" / place.name, home / "model" / place)
    with patch.object(sys, "path", [*sys.path]):  # MLflow puts the carried code first
        model = mlflow.pyfunc.load_model(home / "model")
    expected = [
        {"label": each.label, "confidence": each.confidence, "unknown": each.unknown}
        for each in classifier.predict(paths)
    ]
    return SimpleNamespace(**locals())


@pytest.fixture
def post(logged):
    from mlflow.pyfunc.scoring_server import init
    from starlette.testclient import TestClient

    with patch.dict(os.environ), TestClient(init(logged.model)) as client:
        yield lambda **body: client.post("/invocations", **body)


def close_to(rows):
    return [pytest.approx(row, abs=1e-5) for row in rows]


RELEASED_FORMS = {
    "list": list,
    "list of Paths": lambda paths: [*map(Path, paths)],
    "list of rows": lambda paths: [[path] for path in paths],
    "array": lambda paths: np.array(paths, str),
    "series": pd.Series,
    "column": lambda paths: pd.Series(paths, name="path"),
    "dict": lambda paths: {"path": paths},
    "table": lambda paths: pd.DataFrame({"id": 1, "image": "name", "path": pd.Series(paths)}),
}


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("form", RELEASED_FORMS)
def test_paths_work_as_released_with_a_signature_and_without(form, count, logged):
    paths = logged.paths[:count]
    expected = [{"path": path} | row for path, row in zip(paths, logged.expected, strict=False)]
    for model in (logged.model, _load_pyfunc(logged.home / "0")):
        table = model.predict(RELEASED_FORMS[form](paths))
        assert [*table] == ["path", "label", "confidence", "unknown"]
        assert table.to_dict("records") == close_to(expected)


def test_one_path_needs_no_list_and_a_bad_one_is_still_a_user_error(logged):
    assert logged.model.predict(logged.paths[0])["path"].tolist() == logged.paths[:1]
    with pytest.raises(UserError, match=r"Cannot read absent\.png"):
        logged.model.predict(["absent.png"])


REQUESTS = {
    "split": lambda images: {"dataframe_split": {"columns": ["image"], "data": [*zip(images)]}},
    "records": lambda images: {"dataframe_records": [{"image": each} for each in images]},
    "columns": lambda images: {"inputs": {"image": images}},
    "rows": lambda images: {"inputs": [{"image": each} for each in images]},
    "instances": lambda images: {"instances": [{"image": each} for each in images]},
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("form", REQUESTS)
def test_every_form_of_request_takes_images(form, count, logged, post):
    answer = post(json=REQUESTS[form](logged.images[:count])).json()
    assert answer == {"predictions": close_to(logged.expected[:count])}


def test_base64_may_be_wrapped_url_safe_unpadded_or_a_data_address(logged):
    content = Path(logged.paths[0]).read_bytes()
    images = [base64.encodebytes(content).decode(), f"data:image/png;base64,{logged.images[0]}"]
    images += [base64.urlsafe_b64encode(content).decode().rstrip("="), content]
    table = logged.model.predict(pd.DataFrame({"image": images}))
    assert table.to_dict("records") == close_to(logged.expected[:1] * 4)


def test_rows_of_paths_and_of_images_mix(logged):
    rows = [{"path": logged.paths[0]}, {"image": logged.images[1]}]
    answer = logged.model.predict(pd.DataFrame(rows)).to_dict("records")
    assert answer[0].pop("path") == logged.paths[0]
    assert pd.isna(answer[1].pop("path"))
    assert answer == close_to(logged.expected[:2])


@pytest.mark.parametrize("form", REQUESTS)
@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (NO_IMAGE, "Cannot read the image at position 1: not a readable"),
        (f"{NO_IMAGE}.png", "The image at position 1 is not base64"),
        ("", "There is no image at position 1"),
    ],
    ids=["no image", "no base64", "empty"],
)
def test_a_bad_image_gets_a_short_error(image, reason, form, logged, post):
    answer = post(json=REQUESTS[form]([logged.images[0], image]))
    assert (answer.status_code, len(answer.text) < 300) == (400, True)
    assert answer.json()["message"].startswith(reason)


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": [NO_IMAGE]},
        {"inputs": ["a\0b"]},
        {"inputs": {"picture": [NO_IMAGE]}},
        {"dataframe_records": [{"picture": NO_IMAGE}]},
        {"dataframe_records": [{"image": None}]},
    ],
)
def test_an_image_in_the_wrong_place_is_sent_to_its_column(body, post):
    answer = post(json=body)
    assert (answer.status_code, len(answer.text) < 300) == (400, True)
    assert "column `image`" in answer.json()["message"]


def test_an_image_wins_over_a_path_in_python_too(logged):
    table = logged.model.predict({"path": logged.paths[1:], "image": logged.images[:2]})
    assert table.drop(columns="path").to_dict("records") == close_to(logged.expected[:2])


@pytest.mark.parametrize("setting", [{}, {"PCAM_REFUSE_PATHS": "0"}], ids=["no setting", "a no"])
def test_refused_paths_tell_nothing_about_the_disk(setting, logged, post):
    os.environ.update(setting)
    answers = set()
    for path in (logged.paths[0], str(logged.home), str(logged.home / "absent")):
        for body in ({"inputs": [path]}, {"dataframe_records": [{"path": path}]}):
            answers.add(post(json=body).text)
        answers.add(post(content=f"path\n{path}", headers={"content-type": "text/csv"}).text)
    assert ["refuses paths" in answer for answer in answers] == [True], answers
    named = {"path": logged.paths[1], "image": logged.images[0]}
    (row,) = post(json={"dataframe_records": [named]}).json()["predictions"]
    assert [row] == close_to([{"path": logged.paths[1]} | logged.expected[0]])


def check_that_only_images_are_read(send, logged):
    answers = [send({"inputs": [path]}) for path in (logged.paths[0], "absent.png")]
    assert [each.status_code for each in answers] == [400, 400]
    assert answers[0].text == answers[1].text
    assert "refuses paths" in answers[0].text
    named = {"path": logged.paths[1], "image": logged.images[0]}
    answer = send({"dataframe_records": [named]}).json()["predictions"]
    assert answer == close_to([{"path": logged.paths[1]} | logged.expected[0]])


@pytest.mark.cluster
def test_mlflow_models_serve_refuses_paths_with_no_setting(logged):
    with serving(Path(sys.executable), logged.home / "model", logged.home) as send:
        check_that_only_images_are_read(send, logged)


@pytest.mark.cluster
def test_the_docker_images_command_refuses_paths_for_a_model_without_code(logged, tmp_path):
    """Such a model names `pcam.serving`, and runs on the installed pcam."""
    import mlflow
    from mlflow.pyfunc.scoring_server import get_cmd

    model, weights = str(tmp_path / "model"), str(logged.home / "0")
    mlflow.pyfunc.save_model(model, "pcam.serving", weights, pip_requirements=["pcam"])
    command, variables = get_cmd(model)
    added = dict(variables.items() - os.environ.items())
    start = [sys.executable, "-P", "-m", *command.split()]
    with (
        listening(start, tmp_path, PYTHONPATH=str(ROOT), **added) as address,
        httpx.Client(base_url=address, timeout=300, trust_env=False) as client,
    ):
        check_that_only_images_are_read(lambda body: client.post("/invocations", json=body), logged)


@pytest.mark.parametrize(
    "variable",
    [
        "PCAM_REFUSE_PATHS",
        "__pyfunc_model_path__",
        "_MLFLOW_IS_IN_SERVING_ENVIRONMENT",
        "IS_IN_DB_MODEL_SERVING_ENV",
    ],
)
def test_one_variable_is_sign_enough_of_a_server(variable, logged, monkeypatch):
    monkeypatch.setenv(variable, "true")
    with pytest.raises(UserError, match="refuses paths"):
        logged.model.predict(logged.paths)


def test_a_call_from_the_servers_code_needs_no_variable(logged):
    from mlflow.pyfunc.scoring_server import invocations

    request, schema = json.dumps({"inputs": logged.paths}), logged.model.metadata.get_input_schema()
    with pytest.raises(UserError, match="refuses paths"):
        invocations(request, "application/json", logged.model, schema)


def test_mlflow_models_predict_is_no_server(logged, tmp_path):
    import mlflow

    model, output = str(logged.home / "model"), tmp_path / "answer.json"
    table = pd.DataFrame({"path": logged.paths})
    with patch.object(sys, "path", [*sys.path]):
        mlflow.models.predict(model, table, output_path=str(output), env_manager="local")
    answer = json.loads(output.read_text())["predictions"]
    assert [row.pop("path") for row in answer] == logged.paths
    assert answer == close_to(logged.expected)


def test_its_example_is_answered_as_its_signature_says(logged, post):
    example = json.loads((logged.home / "model/serving_input_example.json").read_text())
    (row,) = post(json=example).json()["predictions"]
    signature = logged.model.metadata.signature
    assert [*row] == signature.outputs.required_input_names()
    assert "image" in signature.inputs.input_names()


def test_the_docs_request_is_answered(logged, post, monkeypatch, capsys):
    monkeypatch.chdir(logged.home)
    Path("unlabelled").mkdir()
    Path("unlabelled/0001.jpg").write_bytes(Path(logged.paths[0]).read_bytes())
    monkeypatch.setattr("httpx.post", lambda _, json: post(json=json))
    exec(examples("serving.md")[0], {})
    assert capsys.readouterr().out.split()[0] == logged.expected[0]["label"]
