"""FedDyn (Acar et al., 2021): state on both sides. It needs weighting: equal."""

from typing import Any

import fedavg
import torch
from torch import nn


class FedDyn(fedavg.Method):
    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def train(self, model: nn.Module, client: fedavg.Client) -> None:
        weights = list(model.parameters())
        start = [weight.detach().clone() for weight in weights]
        gradients = client.state.setdefault("gradients", [torch.zeros_like(w) for w in start])
        optimizer = torch.optim.SGD(weights, lr=client.settings["learning_rate"])
        for x, y in client.batches():
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            client.log(loss=loss)
            for weight, first, gradient in zip(weights, start, gradients, strict=True):
                loss += self.alpha / 2 * (weight - first).square().sum() - (gradient * weight).sum()
            loss.backward()
            optimizer.step()
        for weight, first, gradient in zip(weights, start, gradients, strict=True):
            gradient -= self.alpha * (weight.detach() - first)

    def aggregate(self, server: fedavg.Server) -> dict[str, Any]:
        h, share = server.state, server.count / server.settings["num_partitions"]
        for name, mean in server.mean.items():
            h[name] = h.get(name, 0) - self.alpha * share * (mean - server.parent[name])
        return {name: mean - h[name] / self.alpha for name, mean in server.mean.items()}


if __name__ == "__main__":
    import digits

    digits.simulate(FedDyn(alpha=0.1))
