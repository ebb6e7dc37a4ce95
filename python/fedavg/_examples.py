"""privacy: example rests on this: no example's gradient depends on the rest of its batch.

Every usual loss breaks that, since it divides by the batch's size, its weights or its tokens. So
the operations of each step are watched. That one factor is found and taken out again, and any
other way from one example to another is refused.
"""

from __future__ import annotations

import math
import re
from typing import Any, Callable, Iterator, Mapping

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# What a tensor has come from: its own example; several, outside the gradient's way; or loss terms.
_OWN, _MIXED, _TOTAL = 1, 2, 3
_REDUCTIONS = [
    "sum",
    "mean",
    "std",
    "var",
    "min",
    "max",
    "amin",
    "amax",
    "median",
    "norm",
    "count_nonzero",
    "quantile",
]
_MIXERS = ("bincount", "unique", "histc", "batch_norm")
_RANKINGS = ("topk", "sort", "argsort", "msort", "kthvalue")
_ESCAPES = ("item", "tolist", "numpy", "__float__", "__int__", "__index__")

# What may be done to a loss, since it can neither turn the gradient round nor cut it off.
_ON_TOTALS = re.compile(
    r"_*[ir]?(add|sub|neg|sqrt|log|exp|sum|mean|stack|cat|to|float|double"
    r"|clone|view|reshape|(un)?squeeze|get|getitem)_*"
)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, slice):
        yield from tensors_in((value.start, value.stop))
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def _ranks_rows(name: str, args: Any, kwargs: Any) -> bool:
    if name not in _RANKINGS or not args:
        return False
    place = 2 if name in ("topk", "kthvalue") else 1
    axis = args[place] if len(args) > place else kwargs.get("dim", -(name != "msort"))
    return bool(axis in (0, -args[0].ndim))


def _mixes_rows(name: str, args: Any, kwargs: Any, result: torch.Tensor, rows: int) -> bool:
    source, second = args[0], args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("dims"))
    if name in _MIXERS or not isinstance(source, torch.Tensor):
        return name in _MIXERS
    if _ranks_rows(name, args, kwargs):
        return True
    if name in _REDUCTIONS and result.ndim == 0:
        return source.ndim > 0
    if source.shape[:1] != (rows,):
        return False
    if name == "roll":
        second = args[2] if len(args) > 2 else kwargs.get("dims", 0)
    first = second[0] if isinstance(second, (list, tuple)) and second else second
    if name == "__getitem__":
        is_order = isinstance(first, torch.Tensor) and first.dtype == torch.long
        return is_order and first.flatten().tolist() != list(range(rows))
    return (name in _REDUCTIONS or name in ("flip", "roll")) and type(first) is int and first == 0


def _keeps_direction(name: str, origins: list[int]) -> bool:
    if "div" in name:
        return _TOTAL not in origins[1:] and "__r" not in name
    if "mul" in name:
        return origins.count(_TOTAL) == 1 and _MIXED not in origins
    return bool(_ON_TOTALS.fullmatch(name))


def _divisor(name: str, args: Any, kwargs: Any) -> tuple[float, int] | None:
    """A term is the sum of its rows' losses over the first, and a row's has been divided by the
    second. None if the term is no such sum."""
    shape, how = args[0].shape, kwargs.get("reduction", name)
    if how in ("sum", "batchmean"):
        return 1 if how == "sum" else shape[0], 1
    if how != "mean":
        return None
    if name not in ("cross_entropy", "nll_loss") or args[1].is_floating_point():
        return shape[0], shape[1:].numel()
    labels, weights = args[1][args[1] != kwargs["ignore_index"]], kwargs["weight"]
    width = shape[2:].numel()
    return (len(labels) if weights is None else float(weights[labels].sum())) / width, width


class Watch(TorchFunctionMode):
    """For one step. `reaches` tells whether a tensor depends on more than one example."""

    def __init__(self, batch: Any, rows: int, reaches: Callable[[Any], bool] | None) -> None:
        super().__init__()
        self._rows, self._reaches, self._is_probing = rows, reaches, False
        self._origins: Any = WeakIdKeyDictionary()
        self._origins.update((tensor, _OWN) for tensor in tensors_in(batch))
        self._has_escaped = False  # A figure of the batch has become a number of Python's.
        self.fault: str | None = None
        self.terms: list[tuple[float, int]] = []  # Each one's factor on a row, and a row's width.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in _ESCAPES and self._origins.get(args[0]) == _MIXED:
            self._has_escaped = True
        if name == "__setitem__":
            self._note(name, args, kwargs, args[0])
        for tensor in tensors_in(result):
            self._note(name, args, kwargs, tensor)
        return result

    def _note(self, name: str, args: Any, kwargs: Any, result: torch.Tensor) -> None:
        inputs = list(tensors_in((args, kwargs)))
        origins = [self._origins.get(tensor, 0) for tensor in inputs]
        if not result.requires_grad:
            if any(origins):
                mixes = max(origins) > _OWN or (
                    origins[0] and args and _mixes_rows(name, args, kwargs, result, self._rows)
                )
                self._origins[result] = _MIXED if mixes else _OWN
            return
        operands = [t for t, origin in zip(inputs, origins) if t.requires_grad and origin != _TOTAL]
        self._origins[result] = _OWN if operands and result.ndim else _TOTAL
        if operands and _MIXED in origins:
            self._on_gradient(result, f"{name}() is given something made of several examples")
        elif _ranks_rows(name, args, kwargs):
            self._on_gradient(result, f"{name}() ranks the examples")
        elif not operands and _TOTAL in origins and not _keeps_direction(name, origins):
            self._on_gradient(result, f"{name}() makes every gradient depend on the whole loss")
        elif operands and result.ndim == 0 and operands[0].ndim > 0:
            self._note_term(name, args, kwargs, result, operands)

    def _note_term(self, name: str, args: Any, kwargs: Any, term: Any, operands: list[Any]) -> None:
        if not args or not (divisor := _divisor(name, args, kwargs)):
            return self._on_gradient(term, f"{name}() is no sum or mean over the examples")
        if self._has_escaped:
            fault = (
                "a figure of the batch was read, as by item(), before the loss; read it afterwards"
            )
            return self._on_gradient(term, fault)
        self._is_probing = True
        is_mixed = self._reaches and any(map(self._reaches, operands))
        self._is_probing = False
        if is_mixed:
            return self._on_gradient(term, f"a row of what {name}() is given has several examples")
        rows = max(divisor[0], 1e-30)  # All may have been masked.
        term.register_hook(lambda slope: self._add_term(float(slope) / rows, divisor[1]))

    def _add_term(self, factor: float, width: int) -> None:
        if not self._is_probing:
            self.terms.append((factor, width))

    def _on_gradient(self, tensor: Any, fault: str) -> None:
        """What is only logged may be computed in any way."""

        def note(_: object) -> None:
            self.fault = self.fault or (None if self._is_probing else fault)

        tensor.register_hook(note)

    def factor(self) -> float:
        """What the batch has put on the gradient of each of its examples."""
        factor = max((abs(factor) for factor, _ in self.terms), default=0)
        return factor if math.isfinite(factor) else 0
