"""Operators that work on each value by itself. Their arguments are ATen's."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, Callable

import torch
from torch import Tensor

from .builder import BATCH, Builder, Shape, Unsupported, as_shared, engine_shape, is_shared

_LARGEST = torch.finfo(torch.float32).max  # JSON has no infinity.


@dataclasses.dataclass
class Mask:
    """Random zeros and ones over `divisor`, which is how stochastic depth is written."""

    shape: Shape
    keep: float
    divisor: float = 1
    is_used: bool = False


def _number(value: Any) -> float | None:
    """If it is one, or a constant tensor that is full of one."""
    if type(value) is Tensor:
        return float(value.min()) if value.min() == value.max() else None
    return value if isinstance(value, (int, float)) else None


def _each(g: Builder, op: str, x: Any, **options: Any) -> Tensor:
    x = g.ids(x)
    if is_shared(x):
        return as_shared(g.apply(op, x.expand(BATCH, *x.shape), **options))
    return g.apply(op, x, **options)


def affine(g: Builder, x: Any, scale: float = 1, shift: float = 0) -> Any:
    if not math.isfinite(scale + shift):
        raise Unsupported("it takes a number that is not finite")
    if type(x) is Tensor:
        return x.double() * scale + shift
    if isinstance(x, (int, float)):
        return x * scale + shift
    return x if (scale, shift) == (1, 0) else _each(g, "affine", x, scale=scale, shift=shift)


def activation(g: Builder, x: Any, function: str, **options: Any) -> Tensor:
    return _each(g, "activation", x, function=function, **options)


def _unexpanded(x: Tensor) -> Tensor:
    """With one value on each axis that only repeats it, but for the batch's."""
    return x[(slice(None), *(slice(None if stride else 1) for stride in x.stride()[1:]))]


def _combine(g: Builder, op: str, a: Any, b: Any) -> Any:
    for x, other in ((a, b), (b, a)):
        number, name = _number(other), g.name_of(other)
        if number is not None:
            return affine(g, x, shift=number) if op == "add" else affine(g, x, scale=number)
        if name and _number(x) is None and not is_shared(x := g.ids(x)):
            by_channel = (1, *x.shape[1:2], *[1] * (x.dim() - 2))
            aligned = (1,) * (x.dim() - len(other.shape)) + tuple(other.shape)
            if aligned in (by_channel, (1,) * x.dim()):
                term: Any = {"bias" if op == "add" else "weight": name}
                return g.apply("affine", x, engine_shape(x.shape[1:]), **term)
    a, b = g.ids(a), g.ids(b)
    shared = is_shared(a) and is_shared(b)
    shape = (*[BATCH][:shared], *torch.broadcast_shapes(a.shape, b.shape))
    whole = engine_shape(shape[1:])
    sources: list[int] = []
    for x in sorted((_unexpanded(x.expand(shape)) for x in (a, b)), key=lambda x: -x.numel()):
        node = g.place(x, engine_shape(x.shape[1:]))
        if not (op == "multiply" and sources and g.shape(node) == (whole[0], 1, 1)):
            node = g.place(g.values(node, x.shape).expand(shape), whole)
        sources.append(node)
    result = g.values(g.add(op, sources, whole), shape)
    return as_shared(result) if shared else result


def add(g: Builder, a: Any, b: Any, alpha: float = 1) -> Any:
    return _combine(g, "add", a, affine(g, b, alpha))


def multiply(g: Builder, a: Any, b: Any) -> Any:
    if isinstance(a, Mask) or isinstance(b, Mask):
        return _masked(g, *((b, a) if isinstance(a, Mask) else (a, b)))
    return _combine(g, "multiply", a, b)


def _divide(g: Builder, a: Any, b: Any, rounding: str | None = None) -> Any:
    number = _number(b)
    if rounding or number == 0:
        raise Unsupported("it rounds, or divides by zero")
    if isinstance(a, Mask) and number:
        return dataclasses.replace(a, divisor=a.divisor * number)
    if type(b) is Tensor:
        return multiply(g, a, 1 / b.double())
    return multiply(g, a, 1 / number if number else activation(g, b, "reciprocal"))


def _power(g: Builder, x: Any, exponent: Any) -> Any:
    power = _number(exponent)
    if power not in (-2, -1, -0.5, 0.5, 1, 2, 3, 4):
        raise Unsupported("its exponent is not one of -2, -1, -0.5, 0.5, 1, 2, 3 and 4")
    if power < 0:
        return activation(g, _power(g, x, -power), "reciprocal")
    if power > 1:
        return multiply(g, _power(g, x, power - 1), x)
    return x if power == 1 else activation(g, x, "sqrt")


def _clamp(g: Builder, x: Any, low: Any = None, high: Any = None) -> Tensor:
    alpha, beta = (
        _number(-_LARGEST if low is None else low),
        _number(_LARGEST if high is None else high),
    )
    if alpha is None or beta is None:
        raise Unsupported("its bounds are not plain numbers")
    return activation(g, x, "clamp", alpha=max(alpha, -_LARGEST), beta=min(beta, _LARGEST))


def _elu(g: Builder, x: Any, alpha: float, scale: float = 1, input_scale: float = 1) -> Any:
    if input_scale != 1:
        raise Unsupported("it scales its input")
    return affine(g, activation(g, x, "elu", alpha=alpha), scale)


def _softplus(g: Builder, x: Any, beta: float, threshold: float = 20) -> Any:
    if threshold != 20:
        raise Unsupported("its threshold is not 20")
    return affine(g, activation(g, affine(g, x, beta), "softplus"), 1 / beta)


def _glu(g: Builder, x: Tensor, axis: int) -> Any:
    value, gate = x.chunk(2, axis)
    return multiply(g, value, activation(g, gate, "sigmoid"))


def _dropout(g: Builder, x: Any, probability: float, trains: bool, per: str = "value") -> Any:
    if not trains or probability == 0:
        return x
    if probability == 1:
        raise Unsupported("it drops everything")
    x = g.ids(x)
    shape = engine_shape(x.shape[1:]) if per == "channel" else None
    return g.apply("dropout", x, shape, probability=probability, per=per)


def _bernoulli(g: Builder, x: Any, keep: Any = None, *_: Any) -> Mask:
    if not isinstance(keep, float):
        raise Unsupported("its probability is not a plain number")
    return Mask(tuple(x.shape), keep)


def _masked(g: Builder, x: Any, mask: Mask) -> Any:
    ones = [1] * len(x.shape)
    units = {"example": 1, "channel": 2, "value": len(x.shape)}
    pers = [per for per, axes in units.items() if mask.shape == (*x.shape[:axes], *ones[axes:])]
    if not pers or mask.is_used or not math.isclose(mask.divisor, mask.keep):
        raise Unsupported(
            "a random mask must be drawn for each example, be divided by its mean, and be used once"
        )
    mask.is_used = True
    return _dropout(g, x, 1 - mask.keep, True, pers[0])


def _plain(function: str) -> Callable[..., Any]:
    return lambda g, x: activation(g, x, function)


_PLAIN = "relu hardsigmoid hardswish silu mish sigmoid tanh abs exp log sqrt reciprocal"

OPERATORS: dict[str, Callable[..., Any]] = {
    **{function: _plain(function) for function in _PLAIN.split()},
    "leaky_relu": lambda g, x, slope: activation(g, x, "leaky_relu", alpha=slope),
    "gelu": lambda g, x, form: activation(g, x, "gelu_tanh" if form == "tanh" else "gelu"),
    "elu": _elu,
    "selu": lambda g, x: _elu(g, x, 1.6732632423543772, 1.0507009873554805),
    "celu": lambda g, x, alpha: _elu(g, affine(g, x, 1 / alpha), 1, alpha),
    "softplus": _softplus,
    "log_sigmoid": lambda g, x: _softplus(g, x, -1),
    "glu": _glu,
    "relu6": lambda g, x: _clamp(g, x, 0, 6),
    **dict.fromkeys(["hardtanh", "clamp", "clip", "clamp_min"], _clamp),
    "clamp_max": lambda g, x, high: _clamp(g, x, None, high),
    "add": add,
    "sub": lambda g, a, b, alpha: add(g, a, b, -alpha),
    "rsub": lambda g, a, b, alpha: add(g, b, a, -alpha),
    "neg": lambda g, x: affine(g, x, -1),
    "mul": multiply,
    "div": _divide,
    "pow": _power,
    "square": lambda g, x: _power(g, x, 2),
    "rsqrt": lambda g, x: _power(g, x, -0.5),
    "dropout": _dropout,
    "feature_dropout": functools.partial(_dropout, per="channel"),
    "bernoulli": _bernoulli,
}
