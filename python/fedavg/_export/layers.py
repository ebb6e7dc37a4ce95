"""Operators with weights, windows or statistics. Their arguments are ATen's.

Each is given the shape of its result as `out`, so ceil mode and output padding need no thought.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from .arithmetic import add, affine, multiply
from .builder import BATCH, Builder, Shape, Unsupported, engine_shape

_MAX_WINDOW = 225


def _pair(values: Sequence[int], out: Shape, fill: int) -> list[int]:
    """A sequence has a height of 1."""
    return [fill if len(out) == 3 else values[0], values[-1]]


def _names(g: Builder, **tensors: Any) -> dict[str, Any]:
    names = {key: g.name_of(tensor) for key, tensor in tensors.items() if tensor is not None}
    for key in (key for key, name in names.items() if name is None):
        raise Unsupported(f"its {key} is computed, or is not in the state dict")
    return names


def _place(g: Builder, x: Any) -> int:
    return g.place(g.ids(x), engine_shape(x.shape[1:]))


def _layer(g: Builder, op: str, x: Any, out: Shape, **options: Any) -> Tensor:
    return g.values(g.add(op, [_place(g, x)], engine_shape(out[1:]), **options), out)


def _convolution(g: Builder, out: Shape, x: Any, weight: Any, bias: Any, *window: Any) -> Tensor:
    """A transposed one has its last arguments in another order, and one more."""
    transposed = len(window) == 5
    stride, padding, dilation, groups = (
        (*window[:2], window[4], window[3]) if transposed else window
    )
    kernel, dilation = _pair(weight.shape[2:], out, 1), _pair(dilation, out, 1)
    if isinstance(padding, str):
        padding = [(k - 1) * d // 2 * (padding == "same") for k, d in zip(kernel, dilation)]
    options = {"kernel": kernel, "stride": _pair(stride, out, 1), "padding": _pair(padding, out, 0)}
    options.update(_names(g, weight=weight, bias=bias), dilation=dilation, groups=groups)
    return _layer(g, "convolution", x, out, transposed=transposed, **options)


def _linear(g: Builder, out: Shape, x: Any, weight: Any, bias: Any) -> Tensor:
    x, names = g.ids(x), _names(g, weight=weight, bias=bias)
    if math.prod(out[1:-1]) == 1:
        return g.values(g.add("linear", [g.place(x)], (out[-1], 1, 1), **names), out)
    turned = out[0], out[-1], *out[1:-1]
    return _layer(g, "convolution", x.movedim(-1, 1), turned, kernel=[1, 1], **names).movedim(1, -1)


def _prelu(g: Builder, out: Shape, x: Any, weight: Any) -> Tensor:
    return _layer(g, "activation", x, out, function="prelu", **_names(g, weight=weight))


def _norm(g: Builder, out: Shape, x: Any, *arguments: Any, instance: bool = False) -> Tensor:
    weight, bias, mean, variance, trains, momentum, epsilon, _ = arguments
    options = _names(g, weight=weight, bias=bias, mean=mean, variance=variance)
    options.update(epsilon=epsilon, momentum=momentum)
    if instance and trains:
        return _layer(g, "group_norm", x, out, groups=out[1], **options)
    return _layer(g, "batch_norm", x, out, frozen=not trains, **options)


def _group_norm(g: Builder, out: Shape, x: Any, groups: int, *arguments: Any) -> Tensor:
    weight, bias, epsilon, _ = arguments
    names = _names(g, weight=weight, bias=bias)
    return _layer(g, "group_norm", x, out, groups=groups, epsilon=epsilon, **names)


def _layer_norm(g: Builder, out: Shape, x: Any, axes: Shape, *arguments: Any) -> Any:
    weight, bias, epsilon, _ = arguments
    if len(axes) == len(out):
        raise Unsupported("it mixes examples")
    groups, shape = math.prod(out[1 : -len(axes)]), engine_shape(out[1:])
    if groups == 1 and weight is not None:
        return _group_norm(g, (BATCH, math.prod(shape)), x.flatten(1), 1, *arguments).view(out)
    shape = shape if shape[0] % groups == 0 else (groups, 1, math.prod(axes))
    x = g.apply("group_norm", x, shape, groups=groups, epsilon=epsilon)
    return add(g, multiply(g, x, 1 if weight is None else weight), 0 if bias is None else bias)


def _window(out: Shape, kernel: Shape, stride: Shape, padding: Shape) -> dict[str, Any]:
    kernel, stride = tuple(_pair(kernel, out, 1)), tuple(_pair(stride or kernel, out, 1))
    return {"kernel": list(kernel), "stride": list(stride), "padding": _pair(padding, out, 0)}


def _average_pool(g: Builder, out: Shape, x: Any, *arguments: Any) -> Tensor:
    kernel, stride, padding, _, counts_padding, *divisor = arguments
    if any(divisor):
        raise Unsupported("it has a divisor_override")
    window = _window(out, kernel, stride, padding)
    return _layer(g, "average_pool", x, out, counts_padding=counts_padding, **window)


def _max_pool(g: Builder, out: Shape, x: Any, *arguments: Any) -> Tensor:
    kernel, stride, padding, dilation, _ = arguments
    window = {**_window(out, kernel, stride, padding), "dilation": _pair(dilation, out, 1)}
    return g.values(_maximum(g, _place(g, x), engine_shape(out[1:]), window), out)


def _maximum(g: Builder, node: int, shape: Shape, window: dict[str, Any]) -> int:
    """A large window is taken in stages: along rows first, which breaks ties as PyTorch does."""
    if math.prod(window["kernel"]) <= _MAX_WINDOW:
        return g.add("max_pool", [node], shape, **window)
    for axis in (1, 0):
        kernel, stride = window["kernel"][axis], window["stride"][axis]
        padding, dilation = (window.get(key, [n, n])[axis] for key, n in _PLAIN_WINDOW.items())
        while kernel > _MAX_WINDOW:
            length = g.shape(node)[1 + axis]
            parts = range(_MAX_WINDOW, 1, -1)
            part = next((n for n in parts if kernel == length or kernel % n == stride % n == 0), 0)
            if not part or padding or dilation > 1:
                raise Unsupported(f"its window of {kernel} cannot be taken in stages")
            node = _stage(g, node, axis, math.ceil(length / part), kernel=part, stride=part)
            kernel, stride = math.ceil(kernel / part), math.ceil(stride / part)
        last = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        node = _stage(g, node, axis, shape[1 + axis], **last) if kernel * stride > 1 else node
    return node


_PLAIN_WINDOW = {"padding": 0, "dilation": 1}


def _stage(g: Builder, node: int, axis: int, length: int, **window: int) -> int:
    shape = [length if i == 1 + axis else size for i, size in enumerate(g.shape(node))]
    pairs = {
        key: [value if i == axis else _PLAIN_WINDOW.get(key, 1) for i in (0, 1)]
        for key, value in window.items()
    }
    return g.add("max_pool", [node], shape, **pairs)


def _adaptive_average(g: Builder, out: Shape, x: Any, *_: Any) -> Tensor:
    return _layer(g, "average_pool", x, out, adaptive=True)


def _adaptive_maximum(g: Builder, out: Shape, x: Any, *_: Any) -> Tensor:
    node, shape = _place(g, x), engine_shape(out[1:])
    sizes = list(zip(g.shape(node)[1:], shape[1:]))
    kernel = [size // count + (2 if size % count else 0) for size, count in sizes]  # At most
    if math.prod(kernel) <= _MAX_WINDOW:
        return _layer(g, "max_pool", x, out, adaptive=True)
    if not any(size % count for size, count in sizes):
        return g.values(_maximum(g, node, shape, {"kernel": kernel, "stride": kernel}), out)
    if max(kernel) > _MAX_WINDOW:
        raise Unsupported("its windows are uneven, and too long to be taken in stages")
    node = g.add("max_pool", [node], (*g.shape(node)[:2], shape[2]), adaptive=True)
    return g.values(g.add("max_pool", [node], shape, adaptive=True), out)


def _reduce(pool: Any, g: Builder, out: Shape, x: Any, axes: Any = None, *_: Any) -> Any:
    """The axes that stay become the channels."""
    if isinstance(axes, int):
        axes = [axes]
    if not isinstance(axes, list) or not axes or 0 in (axis % len(x.shape) for axis in axes):
        raise Unsupported("it is not over axes of one example")
    axes = sorted(axis % len(x.shape) for axis in axes)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    turned = g.ids(x).permute(*kept, *axes)
    turned = turned.reshape(x.shape[0], -1, *turned.shape[len(kept) :])
    return pool(g, turned.shape[:2], turned).view(out)


def _sum(g: Builder, out: Shape, x: Any, *arguments: Any) -> Any:
    mean = _reduce(_adaptive_average, g, out, x, *arguments)
    return affine(g, mean, math.prod(x.shape) / math.prod(out))


def _upsample(mode: str, g: Builder, out: Shape, x: Any, size: Any, *arguments: Any) -> Tensor:
    if mode == "bilinear":
        corners, *arguments = arguments  # type: ignore[assignment]
        mode = "bilinear_corners" if corners else mode
    factors = arguments[0] if size is None else arguments  # Overloads differ.
    sizes = list(zip(engine_shape(x.shape[1:])[1:], engine_shape(out[1:])[1:]))
    step = ratios = [before / after for before, after in sizes]
    if mode != "bilinear_corners" and all(factors):
        plain = {"nearest": (1, 0.5), "bilinear": (1,)}.get(mode, ())  # PyTorch's short cuts
        step = [
            r if r in plain else 1 / factor for r, factor in zip(ratios, _pair(factors, out, 1))
        ]
    return _layer(g, "upsample", x, out, mode=mode, step=None if step == ratios else step)


def _pad(g: Builder, out: Shape, x: Any, sides: Shape, mode: str, value: float | None) -> Any:
    sides = (*sides, 0, 0, 0, 0)
    planar = 2 * (len(out) - 2) if len(out) in (3, 4) else 0
    if any(sides[:planar]):
        shift = value or 0
        inner = *x.shape[:2], *out[2:]
        padding = [sides[2] if len(out) == 4 else 0, sides[0]]
        mode = mode.replace("constant", "zeros")
        x = _layer(g, "pad", affine(g, x, 1, -shift), inner, mode=mode, padding=padding)
        x = affine(g, x, 1, shift)
    rest = (*[0] * planar, *sides[planar:-4])
    if not any(rest):
        return x
    filler = int(g.ids(value or 0)) if mode in ("constant", "zeros") else None
    return torch.nn.functional.pad(g.ids(x), rest, "constant" if filler else mode, filler)


def _ending(function: str, g: Builder, out: Shape, x: Any, axis: int, *_: Any) -> Tensor:
    if axis % len(out) != 1:
        raise Unsupported("it is not over the channels")
    return _layer(g, "activation", x, out, function=function)


_PLANAR: dict[str, Callable[..., Any]] = {
    "conv{}d": _convolution,
    "conv_transpose{}d": _convolution,
    "avg_pool{}d": _average_pool,
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool,
    "adaptive_avg_pool{}d": _adaptive_average,
    "adaptive_max_pool{}d": _adaptive_maximum,
    "upsample_nearest{}d": functools.partial(_upsample, "nearest"),
    "_upsample_nearest_exact{}d": functools.partial(_upsample, "nearest_exact"),
}


def _batched(axes: int, operator: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch takes an input with one axis fewer for a single example."""

    def checked(g: Builder, out: Shape, x: Any, *arguments: Any) -> Any:
        if len(out) == axes + 2:
            return operator(g, out, x, *arguments)
        if operator is _convolution:
            raise Unsupported("it takes the examples for channels")
        return operator(g, (out[0], 1, *out[1:]), g.ids(x).unsqueeze(1), *arguments).view(out)

    return checked


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name.format(n): _batched(n, way) for name, way in _PLANAR.items() for n in (1, 2)},
    "upsample_linear1d": functools.partial(_upsample, "bilinear"),
    "upsample_bilinear2d": functools.partial(_upsample, "bilinear"),
    "linear": _linear,
    "prelu": _prelu,
    "batch_norm": _norm,
    "instance_norm": functools.partial(_norm, instance=True),
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "mean": functools.partial(_reduce, _adaptive_average),
    "amax": functools.partial(_reduce, _adaptive_maximum),
    "max": functools.partial(_reduce, _adaptive_maximum),
    "sum": _sum,
    "pad": _pad,
    "softmax": functools.partial(_ending, "softmax"),
    "log_softmax": functools.partial(_ending, "log_softmax"),
}
