"""Python workers under compression, against fedavg-protocol(7) written out in NumPy."""

import math

import fedavg
import numpy as np
import pytest
import torch
from helpers import run, side_by_side, write_config
from safetensors.numpy import load_file

SITES, ROUNDS, COUNT = 3, 4, 5000
CHANGES = np.random.default_rng(0).standard_normal((ROUNDS, SITES, COUNT), "float32")


class Link:
    def __init__(self, fraction):
        self.entries = math.ceil(fraction * COUNT)
        self.unsent = np.zeros(COUNT, "float32")

    def carry(self, model, base):
        self.unsent = (self.unsent + (model.astype(float) - base)).astype("float32")
        places = np.sort(np.argsort(-abs(self.unsent), kind="stable")[: self.entries])
        arrived = base.copy()
        for block in np.split(places, range(256, len(places), 256)):
            scale = abs(self.unsent[block]).max() / np.float32(127)
            arrived[block] += np.rint(self.unsent[block] / scale).astype(float) * scale
        self.unsent = (self.unsent - (arrived.astype(float) - base)).astype("float32")
        return arrived


def site(own, loop):
    """Leaves after half of the rounds, and comes back."""
    model = torch.nn.ParameterDict({"w": torch.zeros(COUNT)})
    model.register_buffer("table", torch.zeros(COUNT))
    for epochs in (ROUNDS // 2, ROUNDS):
        with fedavg.Worker(model, id=own, settings={"num_epochs": epochs}) as worker:
            for index in getattr(worker, loop)(samples=1):
                model["w"].data += torch.from_numpy(CHANGES[index, own])
                model.table += torch.arange(COUNT)
    return model


@pytest.mark.parametrize("loop", ["epochs", "rounds"])
@pytest.mark.parametrize(("kind", "up", "down"), [("int8", 1, 1), ("topk", 0.02, 0.02 * SITES)])
def test_both_directions_feed_their_errors_back(kind, up, down, loop):
    keys = {"shared_dir": "output", "num_partitions": SITES, "keep_rounds": "all"}
    write_config(**keys, compression=kind, give_up_after=20)
    models = side_by_side(lambda own: site(own, loop), range(SITES))

    uplinks, downlink = [Link(up) for _ in range(SITES)], Link(down)
    x = np.zeros(COUNT, "float32")
    for changes in CHANGES:
        updates = [link.carry(x + c, x) for link, c in zip(uplinks, changes, strict=True)]
        x = downlink.carry(np.mean(updates, 0, float).astype("float32"), x)
    np.testing.assert_array_equal(load_file("output/model_final.safetensors")["w"], x)
    for model in models:
        np.testing.assert_array_equal(model["w"].data, x)
        np.testing.assert_array_equal(model.table, ROUNDS * np.arange(COUNT))
    assert run("fedavg_inspect", "audit", "output").count("agrees") == ROUNDS


def test_a_rule_of_ones_own_sees_what_has_arrived():
    write_config(shared_dir="output", num_partitions=SITES, num_epochs=1, compression="int8")

    def largest(_name, _parent, updates):
        return np.max([update.tensor for update in updates], 0)

    def site(own):
        model = {"w": np.zeros(COUNT, "float32")}
        with fedavg.Worker(model, id=own, aggregate=largest) as worker:
            for _ in worker.epochs(samples=1):
                model["w"] += CHANGES[0, own]
        return model["w"]

    zeros = np.zeros(COUNT, "float32")
    wanted = Link(1).carry(np.max([Link(1).carry(c, zeros) for c in CHANGES[0]], 0), zeros)
    for found in side_by_side(site, range(SITES)):
        np.testing.assert_array_equal(found, wanted)
