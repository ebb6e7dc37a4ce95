"""A client's data: a data set, or arrays side by side such as (inputs, targets)."""

from __future__ import annotations

import sys
from typing import Any, Callable, Iterator, Sequence

import numpy

from ._arrays import is_array, is_instance, is_jax, is_tensor
from ._native import USAGE, Error
from ._nested import rebuilt


def _has_rows(value: Any) -> bool:
    return (is_array(value) or is_jax(value)) and value.ndim > 0


def _is_exactly(data: Any, name: str) -> bool:
    """A subclass may transform what it gives."""
    module = sys.modules.get("torch.utils.data")
    return module is not None and type(data) is getattr(module, name)


def columns_of(data: Any) -> tuple[Sequence[Any], Any] | None:
    """If the data are mere arrays: those, and the rows that count or None for all."""
    if _is_exactly(data, "TensorDataset"):
        return data.tensors, None
    if _is_exactly(data, "Subset") and (inner := columns_of(data.dataset)):
        rows = numpy.asarray(data.indices, "int64")
        return inner[0], rows if inner[1] is None else inner[1][rows]
    is_pair = isinstance(data, tuple) or (isinstance(data, list) and len(data) == 2)
    return (data, None) if is_pair and data and all(map(_has_rows, data)) else None


def size_of(data: Any, whose: str) -> int:
    if is_instance(data, "torch.utils.data", "DataLoader", "IterableDataset"):
        raise TypeError(f"{whose} has a {type(data).__name__}; give a data set with an index")
    if not hasattr(data, "__len__"):
        raise TypeError(
            f"{whose} has a {type(data).__name__}; give a data set, or (inputs, targets)"
        )
    columns, rows = columns_of(data) or ([data], None)
    if len(sizes := {len(column) for column in columns}) > 1:
        raise Error(USAGE, f"{whose} has arrays of different lengths: {sorted(sizes)}")
    if not (size := sizes.pop() if rows is None else len(rows)):
        raise Error(USAGE, f"{whose} has no examples")
    return size


def take(data: Any, indices: Any) -> Any:
    """One batch."""
    if found := columns_of(data):
        columns, rows = found
        return tuple(
            _take_rows(column, indices if rows is None else rows[indices]) for column in columns
        )
    if _has_rows(data):
        return _take_rows(data, indices)
    examples = [data[index] for index in indices.tolist()]
    if "torch" in sys.modules:
        return sys.modules["torch"].utils.data.default_collate(examples)
    return tuple(map(numpy.stack, zip(*examples)))


def _take_rows(column: Any, indices: Any) -> Any:
    if is_tensor(column):
        return column.index_select(0, sys.modules["torch"].from_numpy(indices).to(column.device))
    return column[indices]


def placer(model: Any) -> Callable[[Any], Any]:
    """Makes a batch fit a Module: tensors on its device, and floats of its type."""
    if not is_instance(model, "torch.nn", "Module"):
        return lambda batch: batch
    torch = sys.modules["torch"]
    like = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))

    def place(_: object, leaf: Any) -> Any:
        if not is_array(leaf) or getattr(leaf.dtype, "kind", "f") not in "fiub":
            return leaf
        tensor = torch.as_tensor(leaf)
        return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)

    return lambda batch: rebuilt(batch, place)


class Batches:
    """A round's, each with its learning rate. `plan` gives those of a step, and its examples."""

    def __init__(
        self,
        data: Any,
        size: int,
        steps: range,
        plan: Callable[[int], tuple[Any, float]],
        place: Callable[[Any], Any],
    ) -> None:
        self.data, self.size, self.steps, self._plan, self.place = data, size, steps, plan, place

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        for indices, rate in map(self._plan, self.steps):
            yield self.place(take(self.data, indices)), rate


def in_order(data: Any, size: int, place: Callable[[Any], Any]) -> Iterator[Any]:
    for first in range(0, size, 256):
        yield place(take(data, numpy.arange(first, min(first + 256, size))))
