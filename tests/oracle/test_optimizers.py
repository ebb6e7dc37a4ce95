"""Every optimizer of PyTorch and timm at two sites, against federated averaging by hand."""

import copy
import functools

import fedavg
import pytest
import timm.optim
import torch
from helpers import side_by_side, write_config
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")
EPOCHS, STEPS, MU = 3, 7, 2.0

MAKERS = {
    f"torch.{name}": kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer) and name != "Optimizer"
}
MAKERS |= {
    f"timm.{name}": functools.partial(timm.optim.create_optimizer_v2, opt=name)
    for name in [*timm.optim.list_optimizers(exclude_filters=["bnb*", "fused*"]), "lookahead_adam"]
}
WITH_A_COPY = {"timm.lookahead_adam", "timm.madgrad", "timm.madgradw"}


class Site:
    def __init__(self, name, own, model):
        self.name, self.model = name, copy.deepcopy(model)
        own_generator = {"deterministic": True} if "kron" in name else {}  # The sites are threads.
        self.optimizer = MAKERS[name](list(self.model.parameters()), lr=0.01, **own_generator)
        self.target = torch.randn(5, 3, generator=torch.Generator().manual_seed(own))

    def step(self, anchor=None):
        def closure():
            self.optimizer.zero_grad()
            loss = (self.model(torch.arange(5)) - self.target).square().mean()
            if anchor is not None:
                loss = loss + MU / 2 * (self.model.weight - anchor).square().sum()
            loss.backward(create_graph="adahessian" in self.name)
            return loss

        if self.name == "torch.LBFGS":
            self.optimizer.step(closure)
        else:
            closure()
            self.optimizer.step()


def by_hand(name, model, keys):
    sites, mean = [Site(name, own, model) for own in (0, 1)], model.weight.detach()
    for _ in range(EPOCHS):
        for site in sites:
            site.model.weight.data.copy_(mean)
            if "optimizer_state" in keys:
                site.optimizer.load_state_dict(site.optimizer.state_dict() | {"state": {}})
            for _ in range(STEPS):
                site.step(mean if "strategy" in keys else None)
        mean = (
            ((sites[0].model.weight.double() + 3 * sites[1].model.weight.double()) / 4)
            .detach()
            .float()
        )
    return mean


def federate(name, model):
    def train(own):
        site = Site(name, own, model)
        with fedavg.Worker(site.model, id=own, optimizer=site.optimizer) as worker:
            for _ in worker.epochs(samples=1 + 2 * own):
                for _ in worker.batches(range(STEPS)):
                    site.step()
        return site.model.weight.detach()

    return side_by_side(train, [0, 1])[0]


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)


@pytest.mark.parametrize("name", MAKERS)
def test_it_gives_the_plain_result_or_is_refused(name):
    torch.manual_seed(0)
    model = nn.Embedding(5, 3, sparse=name == "torch.SparseAdam")
    schemes = [{}, {"strategy": "fedprox", "proximal_mu": MU}]
    if name in WITH_A_COPY:
        write_config(shared_dir="refused", num_partitions=2)
        with pytest.raises(fedavg.Error, match="own copy of the weights.*optimizer_state: reset"):
            federate(name, model)
        schemes = [keys | {"optimizer_state": "reset"} for keys in schemes]
    for index, keys in enumerate(schemes):
        write_config(
            shared_dir=str(index), num_partitions=2, num_epochs=EPOCHS, give_up_after=20, **keys
        )
        if index and name in ("torch.LBFGS", "torch.SparseAdam", "timm.adahessian"):
            with pytest.raises(fedavg.Error, match="strategy: fedprox"):
                federate(name, model)
        else:
            torch.testing.assert_close(federate(name, model), by_hand(name, model, keys))
