"""Flower's NumPyClients, against Flower's own server."""

import sys

import fedavg.flower
import numpy
import pytest
import torch
from flwr.client import NumPyClient
from flwr.common import ArrayRecord, Context, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.strategy import FedAvg
from helpers import ROOT, write_config
from simulated import make_data
from torch import nn

SIZES, ROUNDS = [10, 24, 16], 3


class Client(NumPyClient):
    """In the manner of Flower's quickstart for PyTorch, with batch norm's integer too."""

    def __init__(self, id):
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(5, 8, False), nn.BatchNorm1d(8), nn.Linear(8, 3))
        self.train, self.test = make_data(SIZES[id], id), make_data(50 - SIZES[id], id)

    def get_parameters(self, config):
        return [value.numpy() for value in self.net.state_dict().values()]

    def set_parameters(self, arrays):
        pairs = zip(self.net.state_dict(), arrays, strict=True)
        self.net.load_state_dict({name: torch.tensor(array) for name, array in pairs})

    def fit(self, parameters, config):
        self.set_parameters(parameters)
        optimizer = torch.optim.SGD(self.net.train().parameters(), config["rate"], 0.9)
        for x, y in zip(*(column.split(4) for column in self.train), strict=True):
            optimizer.zero_grad()
            (loss := nn.functional.cross_entropy(self.net(x), y)).backward()
            optimizer.step()
        return self.get_parameters({}), len(self.train[1]), {"train_loss": loss.item()}

    def evaluate(self, parameters, config):
        self.set_parameters(parameters)
        outputs, y = self.net.eval()(self.test[0]), self.test[1]
        return nn.functional.cross_entropy(outputs, y).item(), len(y), {}


def client_fn(context: Context):
    return Client(context.node_config["partition-id"]).to_client()


def configure(round):
    return {"rate": 0.1 / round}


class Proxy:
    def __init__(self, id):
        self.cid, self.client = str(id), Client(id).to_client()

    def __getattr__(self, name):
        return lambda ins, **_: getattr(self.client, name)(ins)


def by_flower():
    strategy = FedAvg(on_fit_config_fn=configure, inplace=False)  # In place, integers become 0.
    clients = SimpleClientManager()
    for id in range(len(SIZES)):
        clients.register(Proxy(id))
    server = Server(client_manager=clients, strategy=strategy)
    history, _ = server.fit(ROUNDS, None)
    return parameters_to_ndarrays(server.parameters), [x for _, x in history.losses_distributed]


def assert_same(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        numpy.testing.assert_allclose(own, other, atol=1e-5)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_simulation_gives_flowers_result(processes):
    arrays, losses = by_flower()
    result = fedavg.flower.simulate(
        client_fn, 3, None, {"num_epochs": ROUNDS}, on_fit_config_fn=configure, processes=processes
    )
    assert_same(result.model, arrays)
    tests = {r["epoch"]: r["loss"] for r in result.history if r["data"] == "test"}
    assert list(tests.values()) == pytest.approx(losses, rel=1e-5)


def test_real_sites_give_flowers_result(start):
    write_config(shared_dir="run", num_partitions=3, num_epochs=ROUNDS, give_up_after=120)
    script = f"import sys; sys.path.append('{ROOT}/tests/oracle'); from test_flower import *; "
    script += (
        "id = int(sys.argv[1]); fedavg.flower.join(Client(id), id=id, on_fit_config_fn=configure)"
    )
    others = [start(sys.executable, "-c", script, id) for id in (1, 2)]
    ours = fedavg.flower.join(Client(0), id=0, on_fit_config_fn=configure)
    assert [site.wait(120) for site in others] == [0, 0]
    arrays, losses = by_flower()
    assert_same(ours, arrays)
    pooled = [r for r in fedavg.history("run") if r["data"] == "validation"]
    assert pooled[-1]["loss"] == pytest.approx(losses[-1], rel=1e-5)


def test_a_context_keeps_its_state():
    class Counter(NumPyClient):
        def __init__(self, state):
            self.state = state

        def fit(self, parameters, config):
            seen = self.state["seen"].to_numpy_ndarrays()[0] if "seen" in self.state else 0
            self.state["seen"] = ArrayRecord([seen + numpy.ones(1)])
            return [parameters[0] + seen], 1, {}

    result = fedavg.flower.simulate(
        lambda context: Counter(context.state),
        4,
        settings={"num_epochs": 5},
        initial_parameters=[numpy.zeros(1)],
    )
    assert result.model[0] == 0 + 1 + 2 + 3 + 4
