"""FedExP (Jhunjhunwala et al., 2023): a message that is summed. It needs weighting: equal."""

from typing import Any

import fedavg
from torch import nn


class FedExP(fedavg.Method):
    def __init__(self, epsilon: float) -> None:
        self.epsilon = epsilon

    def train(self, model: nn.Module, client: fedavg.Client) -> None:
        start = nn.utils.parameters_to_vector(model.parameters()).detach()
        super().train(model, client)
        change = nn.utils.parameters_to_vector(model.parameters()).detach() - start
        client.send(squares=change.square().sum())

    def aggregate(self, server: fedavg.Server) -> dict[str, Any]:
        change = {name: mean - server.parent[name] for name, mean in server.mean.items()}
        squares = sum(tensor.square().sum() for tensor in change.values())
        rate = max(1, server.sums["squares"] / (2 * server.count * (squares + self.epsilon)))
        server.log(server_rate=rate)
        return {name: server.parent[name] + rate * change[name] for name in change}


if __name__ == "__main__":
    import digits

    digits.simulate(FedExP(epsilon=1e-3))
