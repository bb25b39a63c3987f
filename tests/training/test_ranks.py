import sys

import torch

from tests.tiny import assert_close
from tests.training.two_ranks import outcomes
from tests.workspaces import ROOT, call


def test_two_ranks_agree_with_each_other_and_with_one_process(task, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    call(*torchrun, "-m", "tests.training.two_ranks", tmp_path, cwd=ROOT)
    first, second = (torch.load(tmp_path / rank / "outcomes.pt") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert (first["FFTAT"]["method"]["graph"] < 1).any()
    assert [len(each["outlook"][0]) for each in first.values()] == [18] * 3
    assert_close(first["SourceOnly"], outcomes(task)["SourceOnly"])
