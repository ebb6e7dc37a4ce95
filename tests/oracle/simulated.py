"""A small federation. As a program it simulates an example's method: NAME DIRECTORY PROCESSES."""

import sys
import time

import fedavg
import torch
from ditto import Ditto
from feddyn import FedDyn
from fedexp import FedExP
from moon import MOON
from torch import nn

SIZES = [9, 14, 6, 11, 8, 12]
SETTINGS = {"num_epochs": 4, "optimizer": "sgd", "learning_rate": 0.1, "batch_size": 4}
METHODS = {
    "FedDyn": FedDyn(0.1),
    "FedExP": FedExP(1e-3),
    "Ditto": Ditto(0.5),
    "MOON": MOON(2),
}


def make_model(dtype=torch.float32, dropout=0.0):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 3)).to(dtype)


def make_data(size, seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(size, 5, generator=generator) + torch.randn(5, generator=generator)
    return x, x[:, :3].argmax(1)


CLIENTS = [make_data(size, seed) for seed, size in enumerate(SIZES)]
TEST = make_data(300, 99)


def simulate(place="run", model=None, clients=CLIENTS, *, keys=(), **options):
    options = {"test": TEST, "processes": 1, "backend": "torch", **options}
    settings = {"shared_dir": place, **SETTINGS, **dict(keys)}
    return fedavg.simulate(
        make_model() if model is None else model, clients, None, settings, **options
    )


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def records(result, data):
    return [record for record in result.history if record["data"] == data]


def long_run(name, place, processes):
    keys = {"num_epochs": 40, "client_fraction": 0.5, "weighting": "equal"}
    return simulate(
        place, make_model(dropout=0.2), keys=keys, method=METHODS[name], processes=processes
    )


if __name__ == "__main__":
    kind = type(METHODS[sys.argv[1]])
    train = kind.train
    # It never ends, so that no kill comes too late.
    kind.train = lambda *given: train(*given) if given[2].round < 39 else time.sleep(600)
    long_run(sys.argv[1], sys.argv[2], int(sys.argv[3]))
