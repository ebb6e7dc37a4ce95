"""A Python worker that is killed or stopped goes on as if it had not been."""

import os
import random
import sys
from pathlib import Path

import fedavg
import pytest
import torch
from helpers import write_config
from safetensors.torch import load_file

pytestmark = pytest.mark.filterwarnings("ignore:the loop was left")

PROGRAM = Path(__file__).with_name("site_program.py")
SCHEMES = {
    "rounds": {},
    "fedprox": {"strategy": "fedprox", "local_epochs": 2},
    "gradients": {"exchange": "gradients"},
    "ring": {"topology": "ring"},
}


def run_sites(start, folder, loop, kills, keys):
    os.mkdir(folder)
    os.chdir(folder)
    common = {"shared_dir": "output", "num_partitions": len(kills), "num_epochs": 4}
    common |= {"local_tensors": ["head.*"], "best_by": "loss", "best_is": "lowest"}
    write_config(**common, give_up_after=60, **keys)
    sites = [start(sys.executable, PROGRAM, loop, own, *calls) for own, calls in enumerate(kills)]
    said = "".join(site.communicate(timeout=200)[0] for site in sites)
    assert [site.returncode for site in sites] == [0] * len(kills)
    ends = [load_file(f"end{own}.safetensors") for own in range(len(kills))]
    scores = [row["loss"] for row in fedavg.history("output") if row["data"] == "validation"]
    os.chdir("..")
    return ends, scores, said.count("killed")


@pytest.mark.parametrize(
    ("loop", "scheme"),
    [
        *(("plain", s) for s in SCHEMES),
        ("with_transformers", "rounds"),
        ("with_lightning", "rounds"),
    ],
)
def test_kills_change_no_bit(loop, scheme, start):
    sites, draw = 3 if scheme == "ring" else 2, random.Random(0)
    calm, scores, _ = run_sites(start, "calm", loop, [[]] * sites, SCHEMES[scheme])
    kills = [[draw.randrange(10) for _ in range(6)] for _ in range(sites)]
    ends, scores_again, count = run_sites(start, "killed", loop, kills, SCHEMES[scheme])
    assert count >= 3
    if loop == "with_lightning":
        assert fedavg.history("killed/output")[0]["noted"] == 7
    torch.testing.assert_close(ends, calm, rtol=0, atol=0)
    assert scores_again == scores and len(scores) >= 2
    assert torch.equal(calm[0]["body.0.weight"], calm[1]["body.0.weight"])
    assert not torch.equal(calm[0]["head.weight"], calm[1]["head.weight"])


def descend(folder, last_epoch=None, keep=(), **keys):
    torch.manual_seed(0)
    model = torch.nn.Linear(600, 600, device="cpu")
    optimizer = torch.optim.Adam(model.parameters())
    settings = {"shared_dir": folder, "num_partitions": 1, "num_epochs": 3, **keys}
    with fedavg.Worker(model, None, id=0, optimizer=optimizer, settings=settings, keep=keep) as w:
        for epoch in w.epochs(samples=1):
            if epoch == last_epoch:
                break
            optimizer.zero_grad()
            model(torch.randn(600, device="cpu")).square().sum().backward()
            optimizer.step()
    return model.weight, int(optimizer.state[model.weight]["step"])


def test_resuming_under_another_default_device():
    wanted = descend("calm")[0]
    descend("output", 2)
    settings = {"shared_dir": "output", "num_partitions": 1, "num_epochs": 3}
    model = torch.nn.Linear(600, 600)
    optimizer = torch.optim.Adam(model.parameters())
    torch.set_default_device("meta")
    try:
        fedavg.Worker(model, None, id=0, optimizer=optimizer, settings=settings).leave()
    finally:
        torch.set_default_device(None)
    assert optimizer.state[model.weight]["exp_avg"].any()
    assert torch.equal(descend("output")[0], wanted)


@pytest.mark.parametrize(("state", "steps"), [("keep", 3), ("reset", 1)])
def test_optimizer_state(state, steps):
    assert descend("output", optimizer_state=state)[1] == steps


def test_what_cannot_be_saved_is_refused_at_the_start():
    class Odd:
        def state_dict(self):
            return {"handle": sys.stdout}

        load_state_dict = None

    with pytest.raises(TypeError, match="handle"):
        descend("output", keep=[Odd()])
    assert not os.path.exists("output")


def test_another_keep_after_a_restart_is_refused():
    descend("output", 2)
    with pytest.raises(fedavg.Error, match="keep was"):
        descend("output", keep=[random.Random(0)])
