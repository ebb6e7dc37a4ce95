"""The models as PyTorch defines them: the oracle for the tests and the peer for the benchmarks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor, nn


class SimpleCNN(nn.Module):
    def __init__(self, classes: int = 10, side: int = 32) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 32, 3, padding=1)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1)
        self.conv3 = nn.Conv2d(64, 128, 3, padding=1)
        self.fc1 = nn.Linear(128 * (side // 8) ** 2, 512)
        self.dropout = nn.Dropout(0.5)
        self.fc2 = nn.Linear(512, classes)

    def forward(self, x: Tensor) -> Any:
        for conv in (self.conv1, self.conv2, self.conv3):
            x = torch.max_pool2d(torch.relu_(conv(x)), 2)
        return self.fc2(self.dropout(torch.relu(self.fc1(x.flatten(1)))))


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Any:
        return self.body(x) + self.shortcut(x)


class FlatLinear(nn.Linear):
    """The engine needs no flatten before a linear layer."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))


def group_norm(channels: int, groups: int | None = None) -> nn.Module:
    return nn.GroupNorm(groups or math.gcd(32, channels), channels)


def make_layer(kind: str, options: dict[str, Any], x: Tensor, classes: int) -> nn.Module:
    """The module for one entry of a `layers` list, given an example of its input."""
    channels = x.shape[1]
    if kind == "conv":
        conv = nn.Conv2d(
            channels,
            options.get("channels", channels),
            options.get("kernel", 3),
            options.get("stride", 1),
            options.get("padding", 0),
            bias=options.get("bias", True),
            groups=channels if options.get("depthwise") else 1,
        )
        if options.get("identity"):
            nn.init.dirac_(conv.weight.data[:channels])
        return conv
    if kind == "linear":
        linear = nn.Linear if x.dim() == 2 else FlatLinear
        return linear(x[0].numel(), options.get("features", classes), options.get("bias", True))
    if kind == "batch_norm":
        return nn.BatchNorm2d(channels) if x.dim() == 4 else nn.BatchNorm1d(channels)
    if kind == "group_norm":
        return group_norm(channels, options.get("groups"))
    if kind in ("max_pool", "avg_pool"):
        pool = nn.MaxPool2d if kind == "max_pool" else nn.AvgPool2d
        return pool(options.get("kernel", 2), options.get("stride"), options.get("padding", 0))
    if kind == "residual":
        branches = (options["body"], options.get("shortcut", []))
        return Residual(*(sequential(branch, x, classes) for branch in branches))
    if kind == "global_avg_pool":
        return nn.AdaptiveAvgPool2d(1)
    if kind == "global_max_pool":
        return nn.AdaptiveMaxPool2d(1)
    if kind == "dropout":
        return nn.Dropout(options.get("p", 0.5))
    plain = (nn.ReLU, nn.SiLU, nn.GELU, nn.Sigmoid, nn.Tanh, nn.Flatten)
    return {module.__name__.lower(): module for module in plain}[kind]()


def _parse(layer: Any) -> tuple[str, dict[str, Any]]:
    """As a config spells it, or as a checkpoint does."""
    if isinstance(layer, str):
        return layer, {}
    kind, options = (layer["type"], layer) if "type" in layer else next(iter(layer.items()))
    return kind, options or {}


def sequential(layers: Sequence[Any], x: Tensor, classes: int) -> nn.Module:
    modules: list[nn.Module] = []
    for layer in layers:
        modules.append(make_layer(*_parse(layer), x, classes))
        x = modules[-1].eval()(x)
    return nn.Sequential(*modules).train()


def make_model(
    name: str,
    classes: int = 10,
    side: int = 32,
    layers: Sequence[Any] = (),
    normalization: str = "batch",
) -> nn.Module:
    if name == "custom":
        return sequential(layers, torch.zeros(2, 3, side, side), classes)
    if name == "SimpleCNN":
        return SimpleCNN(classes, side)
    builder = {"Resnet18": "resnet18", "Resnet50": "resnet50", "enet0": "efficientnet_b0"}[name]
    norm = group_norm if normalization == "group" else None
    model: nn.Module = torchvision.models.get_model(builder, num_classes=classes, norm_layer=norm)
    return model


def without_randomness(model):
    for module in model.modules():
        if isinstance(module, (nn.modules.dropout._DropoutNd, torchvision.ops.StochasticDepth)):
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
