"""Run by test_ranks.py under torchrun. Saves what each rank ends with."""

import sys
from pathlib import Path

import torch
from torch import distributed

from tests.tiny import tiny_vit
from tests.toy import toy_method, toy_task, toy_trainer


def outcomes(task):
    plain = toy_method("source_only")
    plain.vit = tiny_vit()
    found = {}
    for method in (plain, toy_method("pcam"), toy_method("fftat", fusion=0.5)):
        trainer = toy_trainer(method, task, optimiser="sgd", lr=0.05, accumulation=2)
        trainer.run()
        state = trainer.state_dict()
        found[type(method).__name__] = {k: state[k] for k in ("method", "curriculum", "outlook")}
    return found


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    folder = Path(sys.argv[1], str(distributed.get_rank()))
    torch.save(outcomes(toy_task(folder)), folder / "outcomes.pt")
    distributed.destroy_process_group()
