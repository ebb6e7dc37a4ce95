"""The models as PyTorch defines them: the oracle for the tests and the peer for the benchmarks."""

import sys
from pathlib import Path

import torch
import torchvision
from torch import nn

sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))

from fedavg._architectures import make_layer as make_layer  # noqa: E402
from fedavg._architectures import make_model as make_model  # noqa: E402


def without_randomness(model):
    for module in model.modules():
        if isinstance(module, (nn.Dropout, torchvision.ops.StochasticDepth)):
            module.p = 0.0
    return model


def orthogonalize(matrix):
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix


class Muon:
    """`optimizer: muon`, for a model whose last matrix is its head."""

    def __init__(self, named_parameters, lr, momentum=0.0, nesterov=False):
        named = dict(named_parameters)
        *matrices, head = (weight for weight in named.values() if weight.dim() > 1)
        biases = [weight for name, weight in named.items() if name.endswith(".bias")]
        groups = [{"params": biases}, {"params": [head], "lr": 2 * lr / head[0].numel()}]
        self.adam = torch.optim.Adam(groups, lr / 5)
        self.velocities = {weight: torch.zeros_like(weight) for weight in matrices}
        self.lr, self.momentum, self.nesterov = lr, momentum, nesterov

    @torch.no_grad()
    def step(self):
        self.adam.step()
        for weight, velocity in self.velocities.items():
            velocity.mul_(self.momentum).add_(weight.grad)
            direction = weight.grad + self.momentum * velocity if self.nesterov else velocity
            change = orthogonalize(direction.flatten(1))
            gain = max(1, change.shape[0] / change.shape[1]) ** 0.5
            weight.mul_(len(weight) ** 0.5 / weight.norm())
            weight.sub_(change.view_as(weight), alpha=self.lr * gain)
