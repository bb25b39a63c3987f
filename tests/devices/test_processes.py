"""What several processes must get right: decoders, ranks, and the time to end."""

import pickle
import re
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
import torch
from torch.nn import functional as F

from pcam import ranks
from pcam.data.image_set import ImageSet
from pcam.encoders.cards import describe_encoder
from pcam.encoders.feature_store import FeatureStore
from pcam.encoders.frozen import Encoder
from pcam.encoders.teacher_features import encode_domain
from pcam.hashing import file_hash
from pcam.runtime import RuntimeSettings
from pipeline.cluster import processes
from pipeline.process.lifetime import SECONDS_TO_END
from pipeline.stages.parts.processes import process_group
from tests.tiny import assert_close, noise_set
from tests.toy import write_domain
from tests.workspaces import ROOT, call, small_settings


def hashed_noise(folder, count, seed):
    paths = noise_set(folder, count, seed).paths
    return ImageSet(paths, [*map(file_hash, paths)])


def test_a_script_without_a_guard_runs_once_under_forkserver(tmp_path):
    write_domain(tmp_path / "a", 0)
    write_domain(tmp_path / "b", 1)
    settings = small_settings("runtime.workers=2", "pretrain.steps=2", "adapt.steps=2")
    (tmp_path / "script.py").write_text(f"""
import multiprocessing, pcam
multiprocessing.set_start_method("forkserver", force=True)
print("started", flush=True)
print("classes", len(pcam.adapt("a", "b", "cdtrans", settings={settings}).classes))
""")
    output = call(sys.executable, "script.py", cwd=tmp_path)
    assert output.count("started") == 1 and "classes 3" in output


@pytest.mark.parametrize(("platform", "pools"), [("linux", 1), ("darwin", 0)])
def test_a_teacher_keeps_its_decoders_for_a_whole_domain(
    platform, pools, encoders, tmp_path, monkeypatch
):
    images, cards, started = hashed_noise(tmp_path, 40, 7), [describe_encoder(encoders["vit"])], []
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path / "first"))
    expected = encode_domain(images, cards, RuntimeSettings(device="cpu"), "noise")
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path / "second"))
    monkeypatch.setattr("pcam.data.feeding.sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(
        "pcam.data.feeding.ProcessPoolExecutor",
        lambda *given: started.append(given) or ProcessPoolExecutor(*given),
    )
    runtime = RuntimeSettings(device="cpu", workers=2, scan_batch_size=2)
    assert_close(encode_domain(images, cards, runtime, "noise"), expected)
    assert len([*tmp_path.glob("second/features/*/*")]) == 3
    assert len(started) == pools


def test_a_teacher_that_overflows_float16_is_run_in_float32(encoders, tmp_path, monkeypatch):
    images, cards = hashed_noise(tmp_path, 3, 8), [describe_encoder(encoders["vit"])]
    forward, found = Encoder.forward, []
    monkeypatch.setattr(
        Encoder, "forward", lambda self, x: forward(self, F.linear(1e5 * x, torch.eye(16)) / 1e5)
    )
    for precision in (torch.float32, torch.float16):
        monkeypatch.setattr(
            "pcam.encoders.teacher_features.encoding_precision", Mock(return_value=precision)
        )
        found.append(encode_domain(images, cards, RuntimeSettings(device="cpu"), "noise"))
    assert_close(*found)


def test_cached_features_go_to_the_other_ranks_at_their_own_size(monkeypatch):
    features, names, sent = torch.rand(200, 64), [f"{row:x}" for row in range(200)], []
    store = FeatureStore("pcam.ranks", "sent to ranks")
    store.write(dict(zip(names, features, strict=True)))
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(
        ranks, "from_first", lambda value: sent.append(pickle.dumps(value)) or pickle.loads(sent[0])
    )
    assert torch.equal(store.complete(names[::-1], None), features.flip(0))
    assert len(sent[0]) < 1.1 * features.nbytes


@pytest.mark.parametrize(("given", "threads"), [(None, "4"), ("3", "3")])
def test_ranks_share_the_cores_and_get_the_whole_time_to_end(given, threads, monkeypatch):
    monkeypatch.setattr("os.environ", {"OMP_NUM_THREADS": given} if given else {})
    monkeypatch.setattr("pipeline.stages.parts.processes.usable_cores", lambda: 8)
    monkeypatch.setattr("os.execve", execve := Mock(side_effect=SystemExit))
    with pytest.raises(SystemExit), process_group(RuntimeSettings(processes=2)):
        pass
    environment = execve.call_args.args[2]
    assert environment["OMP_NUM_THREADS"] == threads
    assert environment["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "60"


def test_a_stage_gets_the_time_that_the_deployment_files_allow():
    text = "".join(path.read_text() for path in ROOT.glob("deploy/*.*"))
    allowed = re.findall(r"(?:GracePeriodSeconds: |TERM@)(\d+)", text)
    assert allowed == [str(SECONDS_TO_END)] * 2


@pytest.mark.parametrize(("needed", "status"), [(0.3, 7), (100, -signal.SIGKILL)])
def test_a_process_is_killed_only_once_that_time_is_up(needed, status, monkeypatch):
    monkeypatch.setattr(processes, "SECONDS_TO_END", 30 if status > 0 else 0.5)
    program = f"""
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep({needed}), sys.exit(7)))
print(flush=True)
time.sleep(100)
"""
    with psutil.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        processes.end([process])
        assert process.wait() == status
