"""Ditto (Li et al., 2021): beside the global model, each client trains one of its own."""

import copy

import fedavg
import torch
from torch import nn


class Ditto(fedavg.Method):
    def __init__(self, pull: float) -> None:
        self.pull = pull

    def train(self, model: nn.Module, client: fedavg.Client) -> None:
        own = copy.deepcopy(model)
        own.load_state_dict(client.state.get("own", model.state_dict()))
        optimizer = torch.optim.SGD(own.parameters(), lr=client.settings["learning_rate"])
        for x, y in client.batches():
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(own(x), y)
            client.log(own_loss=loss)
            for weight, shared in zip(own.parameters(), model.parameters(), strict=True):
                loss += self.pull / 2 * (weight - shared.detach()).square().sum()
            loss.backward()
            optimizer.step()
        client.state["own"] = own.state_dict()
        super().train(model, client)


if __name__ == "__main__":
    import digits

    digits.simulate(Ditto(pull=0.1))
