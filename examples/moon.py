"""MOON (Li et al., 2021): a client's features are drawn to the global model's, and away from those
of its own last model. The model is a Sequential, whose last layer takes the features."""

import copy

import fedavg
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy


class MOON(fedavg.Method):
    def __init__(self, mu: float, temperature: float = 0.5) -> None:
        self.mu, self.temperature = mu, temperature

    def train(self, model: nn.Sequential, client: fedavg.Client) -> None:
        shared, last = copy.deepcopy(model).eval(), copy.deepcopy(model).eval()
        last.load_state_dict(client.state.get("last", model.state_dict()))
        body, others = model[:-1], [shared[:-1], last[:-1]]
        optimizer = torch.optim.SGD(model.parameters(), lr=client.settings["learning_rate"])
        for x, y in client.batches():
            optimizer.zero_grad()
            features = body(x)
            with torch.no_grad():
                pair = torch.stack([other(x) for other in others], 1)
            likeness = cosine_similarity(features[:, None], pair, 2) / self.temperature
            loss = cross_entropy(model[-1](features), y)
            client.log(loss=loss)
            (loss + self.mu * cross_entropy(likeness, torch.zeros_like(y))).backward()
            optimizer.step()
        client.state["last"] = model.state_dict()


if __name__ == "__main__":
    import digits

    digits.simulate(MOON(mu=1))
