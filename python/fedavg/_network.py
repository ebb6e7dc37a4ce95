"""A graph of docs/graph.md as a PyTorch module."""

from __future__ import annotations

import math
from typing import Any, Callable, Dict, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

Node = Dict[str, Any]

# A node's keys for its tensors, and PyTorch's.
TENSOR_KEYS = {
    "weight": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "variance": "running_var",
    "count": "num_batches_tracked",
}
_DEFAULTS = {
    **{"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1, "order": (0, 1, 2)},
    **{"epsilon": 1e-5, "momentum": 0.1, "scale": 1, "shift": 0, "alpha": 0, "beta": 0},
    **{"transposed": False, "adaptive": False, "frozen": False, "counts_padding": True},
    **{"per": "value", "sources": ()},
}


def _overhang(node: Node, size: Any, axis: int) -> int:
    """How far the last window reaches past a source that is padded alike at both ends."""
    steps, span = node["shape"][1 + axis], size[axis]
    if node["transposed"]:
        steps, span = span, steps
    window = (node.get("kernel", (1, 1))[axis] - 1) * node["dilation"][axis] + 1
    return int((steps - 1) * node["stride"][axis] + window - span - 2 * node["padding"][axis])


def _cropped(node: Node, x: Tensor) -> Tensor:
    _, height, width = node["shape"]
    return x if x.shape[2:] == (height, width) else x[:, :, :height, :width]


def _convolution(node: Node, source: Any, rank: int) -> nn.Module:
    options = {key: node[key] for key in ("stride", "padding", "dilation")}
    options["kernel_size"] = node["kernel"]
    kinds: Any = nn.Conv1d, nn.Conv2d
    if node["transposed"]:
        kinds = nn.ConvTranspose1d, nn.ConvTranspose2d
        options["output_padding"] = [max(0, -_overhang(node, source[1:], axis)) for axis in (0, 1)]
    axes = 1 if rank == 3 else 2
    options = {key: tuple(pair[-axes:]) for key, pair in options.items()}
    options.update(groups=node["groups"], bias="bias" in node)
    layer: nn.Module = kinds[axes - 1](source[0], node["shape"][0], **options)
    return layer


def _linear(node: Node, source: Any, rank: int) -> nn.Module:
    return nn.Linear(math.prod(source), node["shape"][0], "bias" in node)


def _norm(node: Node, source: Any, rank: int) -> nn.Module:
    affine, tracks = "weight" in node or "bias" in node, "mean" in node
    if node["op"] == "group_norm" and not tracks:
        return nn.GroupNorm(node["groups"], source[0], node["epsilon"], affine)
    kind = nn.BatchNorm2d if node["op"] == "batch_norm" else nn.InstanceNorm2d
    momentum: Any = None if node["momentum"] == -1 else node["momentum"]
    return kind(source[0], node["epsilon"], momentum, affine, tracks)


_LAYERS = {"convolution": _convolution, "linear": _linear, "batch_norm": _norm, "group_norm": _norm}


def _pool(node: Node, x: Tensor) -> Tensor:
    is_max = node["op"] == "max_pool"
    if node["adaptive"]:
        pool = functional.adaptive_max_pool2d if is_max else functional.adaptive_avg_pool2d
        return pool(x, node["shape"][1:])
    window = node["kernel"], node["stride"], node["padding"]
    ceil = any(_overhang(node, x.shape[2:], axis) > 0 for axis in (0, 1))
    if is_max:
        return _cropped(node, functional.max_pool2d(x, *window, node["dilation"], ceil))
    return _cropped(node, functional.avg_pool2d(x, *window, ceil, node["counts_padding"]))


def _upsample(node: Node, x: Tensor) -> Any:
    size, mode = node["shape"][1:], node["mode"]
    scales = [1 / step for step in node.get("step", ())]
    if mode.startswith("bilinear"):
        return torch.ops.aten.upsample_bilinear2d.default(x, size, mode != "bilinear", *scales)
    name = "upsample_nearest2d" if mode == "nearest" else "_upsample_nearest_exact2d"
    return getattr(torch.ops.aten, name).default(x, size, *scales)


def _pad(node: Node, x: Tensor) -> Tensor:
    (top, left), (down, across) = node["padding"], node["stride"]
    bottom, right = (_overhang(node, x.shape[2:], axis) + node["padding"][axis] for axis in (0, 1))
    sides = [max(0, side) for side in (left, right, top, bottom)]
    if any(sides):
        x = functional.pad(x, sides, node["mode"].replace("zeros", "constant"))
    return _cropped(node, x[:, :, max(0, -top) :: down, max(0, -left) :: across])


def _affine(node: Node, x: Tensor, weight: Any = None, bias: Any = None) -> Any:
    x = x * node["scale"] if weight is None else x * node["scale"] * weight.reshape(-1, 1, 1)
    return x + node["shift"] if bias is None else x + node["shift"] + bias.reshape(-1, 1, 1)


def _activation(node: Node, x: Tensor, weight: Any = None) -> Any:
    name, alpha = node["function"], node["alpha"]
    if name == "prelu":
        return functional.prelu(x, weight.reshape(-1))
    if name == "clamp":
        return functional.hardtanh(x, alpha, node["beta"])
    if name == "gelu_tanh":
        return functional.gelu(x, approximate="tanh")
    return getattr(torch.ops.aten, name).default(x, *[alpha][: name in ("leaky_relu", "elu")])


def _gather(node: Node, *sources: Tensor) -> Tensor:
    joined = torch.cat(sources, 1)
    return joined[:, node["channels"]] if "channels" in node else joined


def _reshape(node: Node, x: Tensor) -> Tensor:
    return x.permute(0, *(1 + axis for axis in node["order"])).reshape(-1, *node["shape"])


def _dropout(node: Node, x: Tensor) -> Tensor:
    units = {"value": -1, "channel": x.shape[1], "example": 1}[node["per"]]
    if units == -1:
        return functional.dropout(x, node["probability"])
    by_unit = x.reshape(-1, units, 1, math.prod(node["shape"]) // units)
    return functional.dropout2d(by_unit, node["probability"]).reshape(-1, *node["shape"])


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "max_pool": _pool,
    "average_pool": _pool,
    "upsample": _upsample,
    "pad": _pad,
    "affine": _affine,
    "activation": _activation,
    "add": lambda node, first, second: first + second,
    "multiply": lambda node, first, second: first * second,
    "gather": _gather,
    "reshape": _reshape,
    "dropout": _dropout,
}


def _names(node: Node) -> dict[str, str]:
    return {own: node[key] for key, own in TENSOR_KEYS.items() if key in node}


class Part(nn.Module):
    """Holds what the state dict has under one prefix."""

    def __getitem__(self, index: int) -> nn.Module:
        return self.get_submodule(str(index))


class Network(Part):
    """Where a node's tensors are named as a PyTorch layer's are, that layer is at their prefix."""

    def __init__(self, graph: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._graph = graph
        self._nodes: list[Node] = [{**_DEFAULTS, **node} for node in graph["nodes"]]
        self._paths: dict[int, str] = {}
        self._loose: dict[int, nn.Module] = {}  # These are lent their tensors at each call.
        placed: dict[str, nn.Module] = {}
        for index, node in enumerate(self._nodes):
            if node["op"] not in _LAYERS:
                continue
            names, layer = _names(node), self._layer(node, tensors)
            path = next(iter(names.values()), "").rpartition(".")[0]
            fits = all(
                name == f"{path}.{own}" and tensors[name].shape == getattr(layer, own).shape
                for own, name in names.items()
            )
            if (
                path
                and fits
                and not node["frozen"]
                and _alike(placed.setdefault(path, layer), layer)
            ):
                self._paths[index] = path
            else:
                self._loose[index] = layer
        for path in sorted(placed):
            self._put(path, placed[path])
        held = {}
        for entry in graph["tensors"]:
            name, role = entry["name"], entry["role"]
            is_weight = role in ("parameter", "fixed") and ".running_" not in f".{name}"
            tensor = tensors[name]
            held[name] = nn.Parameter(tensor, role == "parameter") if is_weight else tensor
            self._put(name, held[name])
        for name, first in graph.get("ties", {}).items():
            self._put(name, held[first])

    def _layer(self, node: Node, tensors: Mapping[str, Tensor]) -> nn.Module:
        rank = tensors[node["weight"]].dim() if "weight" in node else 0
        with torch.device("meta"):
            layer = _LAYERS[node["op"]](node, self._nodes[node["sources"][0]]["shape"], rank)
        for own in layer.state_dict().keys() - _names(node).keys():
            setattr(layer, own, None)
        return layer

    def _put(self, path: str, value: nn.Module | Tensor) -> None:
        *steps, last = path.split(".")
        owner: nn.Module = self
        for step in steps:
            if step not in owner._modules:
                owner.add_module(step, Part())
            owner = owner.get_submodule(step)
        if isinstance(value, (nn.Module, nn.Parameter)):
            setattr(owner, last, value)
        else:
            owner.register_buffer(last, value)

    def _tensors(self, node: Node) -> dict[str, Tensor]:
        places = {own: name.rpartition(".") for own, name in _names(node).items()}
        return {
            own: getattr(self.get_submodule(path), key) for own, (path, _, key) in places.items()
        }

    def _call(self, index: int, node: Node, x: Tensor) -> Any:
        if index in self._paths:
            return self.get_submodule(self._paths[index])(x)
        layer = self._loose[index].train(self.training and not node["frozen"])
        lent = {own: t.view(getattr(layer, own).shape) for own, t in self._tensors(node).items()}
        return torch.func.functional_call(layer, lent, x)

    def _apply_layer(self, index: int, node: Node, x: Tensor) -> Any:
        if node["op"] == "linear":
            return self._call(index, node, x.flatten(1))[:, :, None, None]
        if node["op"] != "convolution":
            return self._call(index, node, x)
        below, right = (max(0, _overhang(node, x.shape[2:], axis)) for axis in (0, 1))
        if (below or right) and not node["transposed"]:
            x = functional.pad(x, (0, right, 0, below))
        if self._tensors(node)["weight"].dim() == 3:
            return _cropped(node, self._call(index, node, x.squeeze(2)).unsqueeze(2))
        return _cropped(node, self._call(index, node, x))

    def logits(self, x: Tensor) -> Tensor:
        """What comes before any ending, as [example, channel, row, column]."""
        shape = self._nodes[0]["shape"]
        given, wanted = ([size for size in sizes if size != 1] for sizes in (x.shape[1:], shape))
        if given != wanted and [math.prod(given)] != wanted:
            raise ValueError(f"the model takes a batch of {self._graph['input']}, not {x.shape}")
        values = [x.reshape(x.shape[0], *shape)]
        for index, node in enumerate(self._nodes[1:], 1):
            sources = [values[source] for source in node["sources"]]
            if node["op"] in _LAYERS:
                values.append(self._apply_layer(index, node, *sources))
            elif node["op"] == "dropout" and not self.training:
                values.append(sources[0])
            else:
                values.append(_FUNCTIONS[node["op"]](node, *sources, **self._tensors(node)))
        return values[-1]

    def forward(self, x: Tensor) -> Tensor:
        result, ending = self.logits(x), self._graph.get("ending")
        if ending:
            result = result.sigmoid() if ending == "sigmoid" else getattr(result, ending)(1)
        shape = self._graph["output"]  # A new head may have changed its first axis.
        return result.reshape(x.shape[0], *[-1][: len(shape)], *shape[1:])


def _alike(first: nn.Module, second: nn.Module) -> bool:
    return repr(first) == repr(second) and first.state_dict().keys() == second.state_dict().keys()
