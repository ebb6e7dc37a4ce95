"""Collects the nodes, and finds those that put values where PyTorch has them.

A tensor of the model is stood in for by `Ids`: integers that say, for each of its values, which
example and which value of which node it is. PyTorch's own views, slices, joins and writes in place
are run on these. Nodes for them are made only when an operation needs its input, so a chain of any
length costs at most a few.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any, Sequence, Tuple

import numpy
import torch
from torch import Tensor

from .._network import Node

Shape = Tuple[int, ...]

BATCH = 2
_NODE = 1 << 32  # An id is a node's index times this, plus a position, plus its example's bit.
_FIRST, _SECOND = 1 << 60, 1 << 61
_MAX_CONSTANTS = 16
_MAX_WINDOWS = 4  # Of one source
_MAX_PIECES = 1 << 16


class Unsupported(Exception):
    """Says why an operator cannot be honoured."""


class Ids(Tensor):
    pass


@dataclasses.dataclass(frozen=True)
class Stored:
    """An entry of the state dict."""

    name: str
    shape: Shape


def engine_shape(shape: Sequence[int]) -> Shape:
    """Of one example."""
    if len(shape) < 2:
        return math.prod(shape), 1, 1
    return shape[0], math.prod(shape[1:-1]), shape[-1]


def is_shared(ids: Tensor) -> bool:
    """Whether it is the same for all examples, as what is made of weights alone is."""
    return bool(ids.max() < _FIRST)


def as_shared(ids: Tensor) -> Tensor:
    return ids[0] % _FIRST


def nodes_of(ids: Tensor) -> list[int]:
    return (ids % _FIRST // _NODE).flatten().unique_consecutive().unique().tolist()  # type: ignore[no-any-return]


class Builder:
    def __init__(self, shape: Sequence[int]) -> None:
        self.nodes: list[Node] = []
        self.labels = {"name": "input", "block": ""}  # For the nodes that are added next
        self._stored: dict[int, str] = {}  # The nodes that hold an entry of the state dict
        self._known: dict[str, int] = {}
        self.input = self.values(self.add("input", [], engine_shape(shape)), (BATCH, *shape))

    def add(self, op: str, sources: list[int], shape: Sequence[int], **options: Any) -> int:
        node = {"op": op, "sources": sources, "shape": list(shape)}
        node.update({key: value for key, value in options.items() if value is not None})
        key = repr(node)
        if op in ("dropout", "batch_norm", "group_norm") or key not in self._known:
            self._known[key] = len(self.nodes)
            self.nodes.append({**node, **self.labels})
        return self._known[key]

    def shape(self, node: int) -> Shape:
        return tuple(self.nodes[node]["shape"])

    def values(self, node: int, shape: Sequence[int]) -> Tensor:
        """All of a node's, for both examples."""
        starts = torch.tensor([[_FIRST], [_SECOND]]) + node * _NODE
        return (starts + torch.arange(math.prod(self.shape(node)))).view(*shape).as_subclass(Ids)

    def apply(self, op: str, x: Tensor, shape: Shape | None = None, **options: Any) -> Tensor:
        """An operation that keeps its source's shape."""
        source = self.place(x, shape)
        return self.values(self.add(op, [source], self.shape(source), **options), x.shape)

    def ids(self, value: Any) -> Tensor:
        """The graph has no constants, so a weight or a number is added to zero times the input."""
        if isinstance(value, Ids):
            return value
        if isinstance(value, Stored):
            node = self._constant(math.prod(value.shape), bias=value.name)
            self._stored[node] = value.name
            return as_shared(self.values(node, (BATCH, *value.shape)))
        numbers, which = torch.as_tensor(value, dtype=torch.float64).unique(return_inverse=True)
        if len(numbers) > _MAX_CONSTANTS:
            raise Unsupported("it takes a table that is not in the state dict; make it a buffer")
        nodes = [self._constant(1, shift=number) for number in numbers.tolist()]
        return (torch.tensor(nodes) * _NODE)[which].as_subclass(Ids)

    def _constant(self, count: int, **term: Any) -> int:
        corner = self._window(0, (1, 1), 0, 0, 1, 1)
        return self.add(
            "affine", [self._gather([(corner, 0)] * count)], (count, 1, 1), scale=0, **term
        )

    def is_stored(self, value: Any) -> bool:
        """Whether it is an entry of the state dict, or a view of one."""
        if isinstance(value, Ids) and is_shared(value):
            return not self._stored.keys().isdisjoint(nodes_of(value))
        return isinstance(value, Stored)

    def name_of(self, value: Any) -> str | None:
        """If it is an entry of the state dict, with its values in their order."""
        if isinstance(value, Stored):
            return value.name
        if not isinstance(value, Ids) or not is_shared(value):
            return None
        node = int(value.min()) // _NODE
        is_whole = value.flatten().equal(as_shared(self.values(node, (BATCH, -1))))
        return self._stored.get(node) if is_whole else None

    def before(self, ids: Tensor) -> Tensor:
        """The same values of the first sources of their nodes."""
        steps = torch.tensor([(n["sources"] or [0])[0] - i for i, n in enumerate(self.nodes)])
        return ids + steps[ids % _FIRST // _NODE] * _NODE

    def place(self, ids: Tensor, shape: Shape | None = None) -> int:
        """A node with these values in this order. Without a shape, the cheapest."""
        row = _one_example(ids)
        natural = shape or engine_shape(ids.shape[1:])
        for way in (self._by_planes(row, natural, shape), self._by_windows(row, natural)):
            found = next(way, None)
            if found is not None:
                return int(found)
        return self._by_pieces(row, natural)

    def _by_planes(self, row: Any, natural: Shape, shape: Shape | None) -> Any:
        """Whole channels of the sources, with their axes in any order."""
        _, *plane = self.shape(row[0] // _NODE)
        size = math.prod(plane)
        frame = row.size // size, *plane
        for order in itertools.permutations(range(3)) if row.size % size == 0 else ():
            turned = row.reshape([frame[axis] for axis in order]).transpose(numpy.argsort(order))
            planes = turned.reshape(-1, size)
            nodes, starts = numpy.divmod(planes[:, 0], _NODE)
            if (starts % size).any() or (numpy.diff(planes) != 1).any():
                continue
            repeats = len(numpy.unique(planes[:, 0])) < len(planes) and frame != natural
            if not repeats and all(self.shape(node)[1:] == frame[1:] for node in set(nodes)):
                joined = self._gather(list(zip(nodes.tolist(), (starts // size).tolist())))
                if order == (0, 1, 2):
                    yield self._reshape(joined, shape or frame)
                yield self.add("reshape", [joined], natural, order=list(order))

    def _by_windows(self, row: Any, shape: Shape) -> Any:
        """Each channel is a crop of one, perhaps with a stride, or a broadcast."""
        planes, (_, height, width) = row.reshape(shape), shape
        first = planes[:, 0, 0]
        nodes, starts = numpy.divmod(first, _NODE)
        _, rows, columns = numpy.array([self.shape(node) for node in nodes]).T
        down = (planes[:, min(1, height - 1), 0] - first) // columns
        across = planes[:, 0, min(1, width - 1)] - first
        top, left = starts // columns % rows, starts % columns
        y, x = numpy.indices((height, width))[..., None]
        windows = list(map(tuple, numpy.stack([nodes, top, left, down, across], 1).tolist()))
        if (
            (planes.transpose(1, 2, 0) == first + y * down * columns + x * across).all()
            and ((down >= 0) & (top + down * (height - 1) < rows)).all()
            and ((across >= 0) & (left + across * (width - 1) < columns)).all()
            and len(set(windows)) <= _MAX_WINDOWS * len(set(nodes))
        ):
            made = {w: self._window(w[0], shape[1:], *w[1:]) for w in dict.fromkeys(windows)}
            channels = (starts // (rows * columns)).tolist()
            yield self._gather([(made[w], channel) for w, channel in zip(windows, channels)])

    def _by_pieces(self, row: Any, shape: Shape) -> int:
        """Any order at all: the longest runs that stay together become channels."""
        breaks = numpy.flatnonzero(numpy.diff(row, prepend=-2) != 1)
        sizes = {node: math.prod(self.shape(node)) for node in set((row[breaks] // _NODE).tolist())}
        run = int(numpy.gcd.reduce([row.size, *breaks, *row[breaks] % _NODE, *sizes.values()]))
        if row.size // run > _MAX_PIECES:
            raise Unsupported("its input is rearranged in a way that the engine lacks")
        cut = {node: self._reshape(node, (sizes[node] // run, 1, run)) for node in sorted(sizes)}
        pieces = [(cut[start // _NODE], start % _NODE // run) for start in row[::run].tolist()]
        return self._reshape(self._gather(pieces), shape)

    def _reshape(self, node: int, shape: Shape) -> int:
        return node if self.shape(node) == shape else self.add("reshape", [node], shape)

    def _window(self, node: int, size: Shape, top: int, left: int, down: int, across: int) -> int:
        """A step of 0 repeats a row or a column."""
        channels = self.shape(node)[0]
        crop = channels, size[0] if down else 1, size[1] if across else 1
        if crop != self.shape(node):
            stride = [down or 1, across or 1]
            node = self.add("pad", [node], crop, mode="zeros", padding=[-top, -left], stride=stride)
        if crop[1:] != size:
            node = self.add("upsample", [node], (channels, *size), mode="nearest")
        return node

    def _gather(self, channels: list[tuple[int, int]]) -> int:
        sources = list(dict.fromkeys(node for node, _ in channels))
        counts = [self.shape(node)[0] for node in sources]
        offsets = dict(zip(sources, itertools.accumulate([0, *counts])))
        chosen = [offsets[node] + channel for node, channel in channels]
        keeps_all = chosen == list(range(sum(counts)))
        if keeps_all and len(sources) == 1:
            return sources[0]
        shape = len(chosen), *self.shape(sources[0])[1:]
        return self.add("gather", sources, shape, channels=None if keeps_all else chosen)


def _one_example(ids: Tensor) -> Any:
    if ids.shape[:1] == (BATCH,) and ids.numel():
        first, second = ids.reshape(BATCH, -1).numpy()
        row = first & ~_FIRST
        if (second - first == numpy.where(first == row, 0, _SECOND - _FIRST)).all() and (
            row < _FIRST
        ).all():
            return row
    raise Unsupported("its input mixes examples, or does not have them along its first axis")
