"""Publishing to the real MLflow, from results that are written without training."""

import json
import os
import re
import shutil
import socket
import sys
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from pcam.files import write_json
from pcam.hashing import digest
from pcam.judging.scoring import score
from pipeline.reporting.figures.drawing import Chart
from pipeline.reporting.figures.galleries import Card, Gallery
from pipeline.reporting.markup import render
from pipeline.store import layout
from pipeline.store.results import EVALUATION_FILE, Evaluation, Verdict, Verdicts
from pipeline.store.runs import RUN_FILE, Curves, LiveHeader, RunRecord
from tests.browser import FLAGS
from tests.hosts import two_hosts
from tests.servers import listening
from tests.stores import command, refusal
from tests.workspaces import call, dvc, mlflow_runs, preloaded_python

pytestmark = pytest.mark.xdist_group("publishing")

ALIAS, PASSWORD = "models:/pcam-a-to-b@recommended", "a long secret password"
RUN = layout.Run("a", "b", "pcam", 0)
MARK_OF_CORN = digest("training.descriptions.Corn_(maize)")[:8]
CHART = Chart("losses", "Losses", "", b"<svg/>")
CARD = Card([Image.new("RGB", (8, 8), "red")], "red, 50%", ["0001.png"])


def write_results(accuracies=(50,), images="some", code="", experiment="pcam", **training):
    """Of one method, with an accuracy for each seed. Returns the first seed's weights."""
    seeds, verdicts = list(range(len(accuracies))), {}
    params = {"tasks": [{"source": "a", "target": "b"}], "methods": ["pcam"], "seeds": seeds}
    write_json(layout.PARAMS, params | {"tracking": {"experiment": experiment}})
    for seed, accuracy in enumerate(accuracies):
        run, key = RUN._replace(seed=seed), digest([seed, images, code, training])
        shutil.rmtree(run.model, ignore_errors=True)
        write_json(run.model / "model.json", {"architecture": {}})
        (run.model / "model.safetensors").write_text(key)
        origin = {"parameters": {"training": {"lr": 0.1} | training}, "data": {"target": images}}
        RunRecord(fingerprint=key, steps=1, kept=1, **origin).write(run.record / RUN_FILE)
        Curves.write(run.record, step=[1], name=["loss"], value=[0.5])
        scores = score(np.zeros(100, int), np.eye(2)[(np.arange(100) >= accuracy) * 1], 2)
        Evaluation(classes=["x", "y"], target=scores).write(run.evaluation / EVALUATION_FILE)
        judged = {"pcam": {"score": 0, "cluster_agreement": 0, "reverse_validation": 0}}
        verdicts[str(seed)] = Verdict(
            recommended="pcam", reason="", scores=judged, warnings={"pcam": []}
        )
    Verdicts(seeds=verdicts).write(layout.verdict("a", "b"))
    return (RUN.model / "model.safetensors").read_text()


def publish(*arguments, **options):
    weights = write_results(*arguments, **options)
    command("publish")
    return weights


def weights_at(address):
    from mlflow.artifacts import download_artifacts

    (file,) = Path(download_artifacts(address)).rglob("*.safetensors")
    return file


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    import mlflow

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    mlflow.MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture(autouse=True)
def workspace(empty_store, tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    shutil.copy(empty_store, folder)
    # MLflow keeps its connections by address, so a relative one would reach the last test's store.
    monkeypatch.setenv(layout.WORKSPACE_VARIABLE, str(folder))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="module")
def server(empty_store, tmp_path_factory):
    """With passwords, and with artifacts that go through it."""
    folder = tmp_path_factory.mktemp("server")
    store = f"--backend-store-uri=sqlite:///{shutil.copy(empty_store, folder)}"
    start = [sys.executable, "-P", "-m", "mlflow", "server", "--app-name=basic-auth", "--workers=1"]
    settings = folder / "auth.ini"
    settings.write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\n"
        f"admin_username = admin\nadmin_password = {PASSWORD}\nauth_cache_ttl_seconds = 900\n"
    )
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": str(settings),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "only for this test",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with listening([*start, store], folder, **variables) as address:
        yield address


@pytest.fixture
def client(server, monkeypatch):
    import mlflow

    for name, value in {"URI": server, "USERNAME": "admin", "PASSWORD": PASSWORD}.items():
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)
    return mlflow.MlflowClient(server)


def test_names_say_what_differs_from_the_first_settings(workspace):
    publish()
    publish(lr=0.2)
    publish(lr=0.2, code="edited")
    publish(images="more")
    publish(lr=0.3, a=1, b="/a/long/path/to/some/weights.bin", c=3)
    runs = mlflow_runs(workspace)[1][::-1]
    assert [run.info.run_name.replace(", a to b, seed 0", "") for run in runs] == [
        "pcam",
        "pcam [training.lr=0.2]",
        "pcam [training.lr=0.2] #2",
        "pcam [other target images]",
        "✓ pcam [training.a=1, training.b=...h/to/some/weights.bin, training.c=3, 1 more]",
    ]
    assert [run.data.tags["settings"] for run in runs[:2]] == ["first", "training.lr=0.2"]


def test_the_mean_follows_the_seeds_and_is_sent_once(workspace):
    publish([50])
    publish([50])
    publish(accuracies := [50, 60, 85])
    command("publish")
    client, runs = mlflow_runs(workspace)
    for run in runs:
        found = [run.data.metrics[name] for name in ("mean/accuracy", "sd/accuracy", "seeds")]
        assert found == pytest.approx([mean(accuracies), stdev(accuracies), 3], abs=1e-3)
    (first,) = (run for run in runs if run.data.tags["first_seed"] == "true")
    assert len(client.get_metric_history(first.info.run_id, "mean/accuracy")) == 2
    publish([50])
    alone = client.get_run(first.info.run_id).data.metrics
    assert (alone["mean/accuracy"], np.isnan(alone["sd/accuracy"])) == (50, True)


def test_the_alias_follows_the_recommendation_also_after_a_move(workspace, monkeypatch):
    first, second = publish([50, 60]), publish(lr=0.2)
    moved = workspace.rename(workspace.with_name("moved"))
    monkeypatch.setenv(layout.WORKSPACE_VARIABLE, str(moved))
    assert publish([50, 60]) == first
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved}/mlflow.db")
    assert weights_at(ALIAS).read_text() == first
    assert weights_at("models:/pcam-a-to-b/2").read_text() == second
    assert len(mlflow_runs(moved)[0].search_model_versions()) == 2


def test_a_dvc_experiment_is_named_and_its_weights_are_shared_but_outlive_the_cache(workspace):
    weights, output = write_results(), RUN.model / "model.safetensors"
    shutil.move(output, "weights")
    stages = {
        "train": {"cmd": f"cp weights {output}", "outs": [str(output)]},
        "publish": {
            "cmd": f"{preloaded_python()} -P -m pcam_pipeline.cli publish",
            "deps": [str(output)],
        },
    }
    layout.DAG.write_text(json.dumps({"stages": stages}))
    Path(".gitignore").write_text("mlflow.db\nmlartifacts\n.pcam\n")
    call("git", "init")
    for key, value in (("name", "test"), ("email", "test@example.invalid")):
        call("git", "config", f"user.{key}", value)
    dvc(workspace, "init")
    call("git", "add", ".")
    call("git", "commit", "-m", "Start")
    dvc(workspace, "exp", "run", "--name", "quick")
    (run,) = mlflow_runs(workspace)[1]
    assert run.data.tags["dvc_experiment"] == "quick"
    (logged,) = workspace.glob("mlartifacts/**/*.safetensors")
    (cached,) = workspace.glob(".dvc/cache/files/md5/*/*")
    assert logged.samefile(cached)

    from pipeline.tracking.tracker import Tracker

    output.write_text("other weights")
    assert logged.read_text() == weights
    Tracker({}).add_model(run.info.run_id, RUN.model)
    assert (logged.read_text(), cached.read_text()) == ("other weights", weights)
    output.write_text(weights)
    Tracker({}).add_model(run.info.run_id, RUN.model)
    Path("dvc.lock").unlink()
    output.unlink()
    dvc(workspace, "gc", "--workspace", "--force")
    assert (cached.exists(), logged.read_text()) == (False, weights)


def test_a_deleted_experiment_is_named_with_a_remedy_that_works(workspace, capsys):
    publish()
    client, (run,) = mlflow_runs(workspace)
    client.delete_experiment(run.info.experiment_id)
    message = refusal(capsys, "publish")
    assert "experiment 'pcam' was deleted" in message
    assert client.get_experiment(run.info.experiment_id).lifecycle_stage == "deleted"
    remedy = message.split("`")[1].split()
    call(preloaded_python(), "-P", "-m", *remedy)
    command("publish")
    assert "1 runs of this workspace, 0 of them just sent" in capsys.readouterr().out


AWKWARD_NAMES = [
    *("Corn_(maize)", "Corn_[maize]", "Corn__maize_", "Pepper,_bell", "it's", "`", "a\nb", "a\0b"),
    *("", ".", "..", "../up", "a//b", "a/b", "a/./b", "a/../b", "/a", "a/", "ok: a-b.c"),
    *("猫", "बिल्ली", "🐈", "🐕", "x" * 300, "x" * 301, "x" * 150 + "y" + "x" * 150),
]


@pytest.fixture(params=["own store", pytest.param("server", marks=pytest.mark.cluster)])
def any_client(request, workspace):
    import mlflow

    if request.param == "server":
        return request.getfixturevalue("client")
    return mlflow.MlflowClient(f"sqlite:///{workspace / 'mlflow.db'}")


def runs_of(client, experiment):
    """The oldest first."""
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])[::-1]


def test_any_class_name_keeps_its_own_description(any_client, capsys):
    names = [*AWKWARD_NAMES, *(f"({number})" for number in range(120))]
    described = {name: f"about {number}" for number, name in enumerate(names)}
    for _ in range(2):
        publish(experiment="described", descriptions=described)
    said = capsys.readouterr().out
    assert "0 of them just sent" in said
    (run,) = runs_of(any_client, "described")
    alias = any_client.get_model_version_by_alias("described-a-to-b", "recommended")
    assert (alias.run_id, run.info.status) == (run.info.run_id, "FINISHED")
    keys = {value: key for key, value in run.data.params.items() if value.startswith("about")}
    assert keys.keys() == set(described.values())
    for name in ("Corn__maize_", "", "..", "a/b", "ok: a-b.c", "猫"):
        assert keys[described[name]] == f"training.descriptions.{name}"
    assert keys["about 0"] == f"training.descriptions.Corn__maize_-{MARK_OF_CORN}"


def test_settings_that_want_one_key_all_keep_their_values(workspace):
    taken = f"Corn__maize_-{MARK_OF_CORN}"
    publish(descriptions={"Corn_(maize)": "1st", taken: "2nd", "a": {"b": "3rd"}, "a.b": "4th"})
    (run,) = mlflow_runs(workspace)[1]
    found = {k.split(".", 2)[2]: v for k, v in run.data.params.items() if "descriptions" in k}
    assert sorted(found.values()) == ["1st", "2nd", "3rd", "4th"]
    assert (found[taken], found["a.b"]) == ("2nd", "4th")


def test_any_loss_name_keeps_its_own_curve_which_is_sent_once(any_client):
    from pipeline.tracking.tracker import Tracker

    write_results(experiment="curves")
    steps, numbers = range(50), range(len(AWKWARD_NAMES))
    points = [(s, f"loss/{AWKWARD_NAMES[n]}", float(n)) for s in steps for n in numbers]
    live = Tracker({"tracking": {"experiment": "curves"}})
    run_id = live.open(RUN, RunRecord.read(RUN.record / RUN_FILE))
    live.add_points(run_id, points[:100])
    step, name, value = map(list, zip(*points, strict=True))
    Curves.write(RUN.record, step=step, name=np.array(name, object), value=value)
    command("publish")
    keys = [key for key in any_client.get_run(run_id).data.metrics if key.startswith("loss/")]
    curves = ([(m.value, m.step) for m in any_client.get_metric_history(run_id, k)] for k in keys)
    assert sorted(map(sorted, curves)) == [[(n, s) for s in steps] for n in numbers]


def test_long_or_unstorable_text_is_sent_and_is_no_change_of_settings(any_client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRUNCATE_LONG_VALUES", "false")
    texts = {"long": "x" * 7000, "odd": "caf\udce9\0"}
    publish(experiment="values", **texts)
    publish(experiment="values", lr=0.2, **texts)
    first, second = runs_of(any_client, "values")
    found = [first.data.params[f"training.{name}"] for name in texts]
    assert found == ["x" * 6000, r"caf\udce9\x00"]
    assert second.data.tags["settings"] == "training.lr=0.2"


def test_names_and_the_view_fit_their_columns(workspace, capsys):
    import mlflow

    long = {letter * 241: 1 for letter in "猫犬鳥魚"}
    for settings in ({}, long, long | {"code": "edited"}):
        publish(experiment="e" * 600, **settings)
    client = mlflow.MlflowClient(f"sqlite:///{workspace / 'mlflow.db'}")
    (experiment,) = client.search_experiments(filter_string="name LIKE 'eee%'")
    names = [run.info.run_name for run in runs_of(client, experiment.name)]
    assert [(len(name), name.rpartition(", ")[2]) for name in names[1:]] == [
        (248, "seed 0"),  # which leaves room for the mark
        (250, "seed 0 #2"),
    ]
    (model,) = client.search_registered_models()
    assert (len(experiment.name), len(model.name)) == (500, 256)
    assert f"models:/{model.name}@recommended" in capsys.readouterr().out


def test_experiments_whose_names_clean_alike_keep_their_own_models(any_client, capsys):
    addresses = {}
    for experiment in ("corn (v2)", "corn [v2]") * 2:
        publish(experiment=experiment, code=experiment)
        (address,) = re.findall(r"models:/\S+", capsys.readouterr().out)
        assert addresses.setdefault(experiment, address) == address
    assert addresses["corn (v2)"] == "models:/corn-v2--a-to-b@recommended"
    for experiment, address in addresses.items():
        name = address.removeprefix("models:/").partition("@")[0]
        (run,) = runs_of(any_client, experiment)
        assert any_client.get_model_version_by_alias(name, "recommended").run_id == run.info.run_id


def publish_pages(experiment, **tracking):
    """With a chart and a thumbnail in the figures and in the report. Returns the two pages."""
    write_results(experiment=experiment)
    params = json.loads(layout.PARAMS.read_text())
    layout.PARAMS.write_text(json.dumps(params | {"tracking": params["tracking"] | tracking}))
    pages = [layout.figures("a", "b") / "pcam/figures.html", layout.REPORTS / "index.html"]
    content = {"charts": [CHART], "galleries": [Gallery("Doubts", "", [CARD])]}
    for page in pages:
        page.parent.mkdir(parents=True, exist_ok=True)
        render("figures.html.jinja", page, title="Figures", **content)
    command("publish")
    return [page.read_text() for page in pages]


def pages_in(client, experiment):
    (run,) = runs_of(client, experiment)
    names = ("figures/figures.html", "index.html")
    return [Path(client.download_artifacts(run.info.run_id, name)).read_text() for name in names]


def check_that_only_the_thumbnails_are_missing(client, experiment, originals):
    (thumbnail,) = CARD.addresses
    for sent, original in zip(pages_in(client, experiment), originals, strict=True):
        before, after = original.split(thumbnail)
        assert CHART.address in before
        placeholder = sent.removeprefix(before).removesuffix(after)
        assert re.fullmatch(r"data:image/svg\+xml;base64,[\w+/=]+", placeholder)


def test_the_workspaces_own_store_keeps_the_thumbnails(workspace, capsys):
    assert publish_pages("pcam") == pages_in(mlflow_runs(workspace)[0], "pcam")
    assert "send_images" not in capsys.readouterr().out


@pytest.mark.cluster
def test_a_server_gets_thumbnails_only_while_the_setting_is_true(client, capsys):
    check_that_only_the_thumbnails_are_missing(client, "private", publish_pages("private"))
    assert "set tracking.send_images to true" in capsys.readouterr().out
    assert publish_pages("private", send_images=True) == pages_in(client, "private")
    assert "send_images" not in capsys.readouterr().out
    pages = publish_pages("private", send_images="no")
    check_that_only_the_thumbnails_are_missing(client, "private", pages)


@pytest.mark.cluster
def test_a_local_store_with_remote_artifacts_gets_no_thumbnails(
    server, client, workspace, monkeypatch
):
    import mlflow

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    own = mlflow.MlflowClient(f"sqlite:///{workspace / 'mlflow.db'}")
    own.create_experiment("pcam", f"{server}/api/2.0/mlflow-artifacts/artifacts/0/elsewhere")
    check_that_only_the_thumbnails_are_missing(own, "pcam", publish_pages("pcam"))


@pytest.mark.cluster
def test_a_loopback_server_whose_files_we_write_keeps_the_thumbnails(client, tmp_path):
    """As that of `pcam cluster up` is."""
    client.create_experiment("beside", str(tmp_path / "files"))
    assert publish_pages("beside") == pages_in(client, "beside")


@pytest.mark.cluster
def test_another_hosts_server_gets_no_thumbnails_through_a_shared_folder(workspace, monkeypatch):
    import mlflow

    start = [sys.executable, "-P", "-m", "mlflow", "server", "--workers=1", "--no-serve-artifacts"]
    start += ["--backend-store-uri=sqlite:///mlflow.db", f"--default-artifact-root={workspace}/all"]
    no_jobs = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with two_hosts() as (head, ours, obstacle):
        if obstacle:
            pytest.skip(obstacle)
        monkeypatch.setenv("no_proxy", head.address)
        with head.entered(), listening(start, workspace, head.address, **no_jobs) as address:
            monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
            with ours.entered():
                pages = publish_pages("pcam")
                check_that_only_the_thumbnails_are_missing(mlflow.MlflowClient(), "pcam", pages)


def lasting_refusal(capsys):
    (message,) = refusal(capsys, "publish").splitlines()
    assert "is back" not in message
    assert "safe in the workspace" in message
    return message


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("databricks", "/Users/YOUR_EMAIL/pcam"),
        ("databricks://profile", "/Users/YOUR_EMAIL/pcam"),
        ("nothing://127.0.0.1", "Waiting will not help"),
    ],
)
def test_a_wrong_address_is_no_reason_to_wait(address, cause, capsys, monkeypatch):
    write_results()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    assert cause in lasting_refusal(capsys)


@pytest.mark.cluster
def test_a_wrong_path_or_protocol_is_no_reason_to_wait(server, client, capsys, monkeypatch):
    write_results()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{server}/elsewhere")
    assert "no such address" in lasting_refusal(capsys)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.replace("http", "https"))
    assert "does not speak TLS" in lasting_refusal(capsys)


def test_a_damaged_store_is_no_reason_to_wait(capsys):
    write_results()
    Path("mlflow.db").write_text("something else" * 100)
    assert "database is damaged" in lasting_refusal(capsys)


def test_a_server_that_is_down_is_waited_for_and_its_password_hidden(capsys, monkeypatch):
    write_results()
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"http://me:se@cret@127.0.0.1:{refusing.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        message = refusal(capsys, "publish")
    assert "when MLflow is back" in message
    assert "cret" not in message


@pytest.mark.cluster
def test_a_wrong_password_is_named_and_ends_the_live_curves(client, capsys, monkeypatch):
    from pipeline.tracking import live

    write_results()
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "wrong")
    assert "credentials are missing or wrong" in lasting_refusal(capsys)
    header = LiveHeader(runs=[RUN], origin=RunRecord.read(RUN.record / RUN_FILE))
    Path("points").write_text(header.model_dump_json() + "\n")
    pauses = iter([None])  # a second one raises
    monkeypatch.setattr(live, "end_with_parent", lambda: None)
    monkeypatch.setattr(live.time, "sleep", lambda _: next(pauses))
    assert live.follow(Path("points")) is None


@pytest.mark.cluster
def test_missing_rights_stop_the_runs_or_only_the_alias(server, client, capsys, monkeypatch):
    import httpx

    guest = {"username": "guest", "password": PASSWORD}
    made = httpx.post(
        f"{server}/api/2.0/mlflow/users/create", json=guest, auth=("admin", PASSWORD), timeout=300
    )
    assert made.is_success
    client.create_experiment("theirs")
    client.create_registered_model("mine-a-to-b")
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "guest")
    write_results(experiment="theirs")
    assert "denies access" in lasting_refusal(capsys)
    publish(experiment="mine")
    said = capsys.readouterr()
    assert "1 of them just sent" in said.out
    assert "cannot be registered" in said.err


@pytest.mark.cluster
def test_large_weights_get_longer_than_other_requests(server, client, monkeypatch):
    from pipeline.tracking.tracker import Tracker

    write_results()
    (RUN.model / "model.safetensors").write_bytes(weights := os.urandom(5_000_000))
    tracker = Tracker({"tracking": {"experiment": "large"}})
    run_id = tracker.open(RUN, RunRecord.read(RUN.record / RUN_FILE))
    send, allowed = requests.Session.send, {}

    def watched(session, request, **options):
        allowed[Path(request.path_url).name] = options["timeout"]
        return send(session, request, **options)

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "100")
    monkeypatch.setattr(requests.Session, "send", watched)
    tracker.add_model(run_id, RUN.model)
    tracker.set_means(run_id, {}, first_seed=True)
    assert (allowed["model.safetensors"], allowed["log-batch"]) == (105, 100)
    assert weights_at(f"runs:/{run_id}/model").read_bytes() == weights


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.cluster
def test_the_printed_page_ranks_the_settings_by_their_mean(server, client, capsys):
    publish([90, 10], experiment="ranked")
    publish([60, 70], experiment="ranked", lr=0.2)
    address = capsys.readouterr().out.split()[-1]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(
            viewport={"width": 1920, "height": 800},
            http_credentials={"username": "admin", "password": PASSWORD},
        )
        page.route(lambda url: not url.startswith(server), lambda route: route.abort())
        page.goto(address)
        for column, texts in {"mean/accuracy": ["65", "50"], "training.lr": ["0.2", "0.1"]}.items():
            for row, text in enumerate(texts):
                cell = page.locator(f'[row-index="{row}"] [col-id*="{column}"]')
                expect(cell).to_have_text(text, timeout=60_000)
        expect(page.get_by_text("2 matching runs")).to_be_visible()
        browser.close()
