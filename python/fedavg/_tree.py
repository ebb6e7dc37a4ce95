"""State dicts as JSON, with their arrays beside it. Unlike a pickle, loading one runs no code from
the shared directory; and whatever could not be loaded is refused when it is saved."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import enum
import functools
import importlib
import inspect
import io
import sys
import types
from typing import Any, Callable, Iterator, Mapping

from ._arrays import dtype_of, is_instance, is_jax, is_tensor

_ARRAY = "kept."
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, collections.Counter, collections.OrderedDict)}


def _is_record(kind: object) -> bool:
    """Whether it is one of the classes that are nothing but their fields."""
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind)
        or issubclass(kind, (enum.Enum, types.SimpleNamespace, argparse.Namespace))
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    )


def _find_record(module: str, name: str) -> Any:
    kind = functools.reduce(
        lambda scope, part: getattr(scope, part, None), name.split("."), sys.modules.get(module)
    )
    return kind if _is_record(kind) else None


class Encoder:
    """Each value that JSON lacks becomes a list that starts with its kind."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def encode(self, value: Any, path: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if is_tensor(value):
            return self._tensor(value, path)
        if is_instance(value, "numpy", "ndarray"):
            return ["ndarray", self._set_aside(value, path)]
        if is_jax(value):
            return self._jax(value, path)
        if is_instance(value, "numpy", "number", "bool_"):
            return ["scalar", str(value.dtype), self.encode(value.item(), path)]
        if is_instance(value, "torch", "dtype", "device"):
            return [kind.__name__, str(value).replace("torch.", "")]
        if kind in (bytes, io.BytesIO):
            return [kind.__name__, (value if kind is bytes else value.getvalue()).hex()]
        if _is_record(kind) and _find_record(kind.__module__, kind.__qualname__) is kind:
            return ["record", kind.__module__, kind.__qualname__, self._fields(value, path)]
        if isinstance(value, Mapping):
            return self._mapping(value, path)
        if kind is collections.deque:
            return ["deque", self.encode(list(value), path), value.maxlen]
        if kind in _SEQUENCES.values() or is_instance(value, "torch", "Size"):
            items = [self.encode(item, f"{path}[{i}]") for i, item in enumerate(value)]
            return [kind.__name__ if kind in _SEQUENCES.values() else "tuple", items]
        raise TypeError(
            f"{path} is a {kind.__name__}, which cannot be saved for a restart;"
            " use tensors, numbers, text, or lists, dicts and dataclasses of them"
        )

    def _set_aside(self, array: Any, path: str) -> str:
        dtype_of(path, array)
        name = f"{_ARRAY}{len(self.arrays)}"
        self.arrays[name] = array
        return name

    def _tensor(self, tensor: Any, path: str) -> list[Any]:
        if tensor.is_sparse:
            parts = [tensor._indices(), tensor._values(), tuple(tensor.shape)]
            return ["sparse", self.encode(parts, path)]
        # Fused optimizers take it for granted that their state is laid out like the weights.
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        if tensor.is_contiguous():
            order.sort()
        return ["tensor", self._set_aside(tensor.permute(order), path), order, str(tensor.device)]

    def _jax(self, array: Any, path: str) -> list[Any]:
        jax, numpy = sys.modules["jax"], sys.modules["numpy"]
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            data, kind = jax.random.key_data(array), str(jax.random.key_impl(array))
            return ["jax_key", self.encode(data, path), kind]
        return ["jax", self.encode(numpy.asarray(array), path)]

    def _mapping(self, mapping: Mapping[Any, Any], path: str) -> list[Any]:
        """A function is no state: whoever loads the rest keeps its own."""
        pairs = [
            [self.encode(key, path), self.encode(value, f"{path}[{key!r}]")]
            for key, value in mapping.items()
            if not inspect.isroutine(value) and not isinstance(value, functools.partial)
        ]
        name = type(mapping).__name__ if type(mapping) in _MAPPINGS.values() else "dict"
        return [name, pairs, self.encode(getattr(mapping, "_metadata", None), path)]

    def _fields(self, record: Any, path: str) -> Any:
        if isinstance(record, enum.Enum):
            return self.encode(record.value, path)
        if isinstance(record, tuple):
            return self.encode(list(record), path)
        names = [f.name for f in dataclasses.fields(record)] if _is_dataclass(record) else []
        fields = {name: getattr(record, name) for name in names or vars(record)}
        return self.encode(fields, path)


def _is_dataclass(value: object) -> bool:
    return dataclasses.is_dataclass(value)


def _make_record(module: str, name: str, fields: Any) -> Any:
    kind = _find_record(module, name)
    if kind is None:
        raise TypeError(f"the saved state has a {module}.{name}, which this program lacks")
    if issubclass(kind, enum.Enum):
        return kind(fields)
    if issubclass(kind, tuple):
        return kind(*fields)
    record = kind.__new__(kind)
    for field, value in fields.items():
        object.__setattr__(record, field, value)
    return record


def _place(tensor: Any, order: list[int], device: str, devices: list[str]) -> Any:
    """The saved device may be another rank's, or have another number after a restart."""
    tensor = tensor.permute(sorted(range(len(order)), key=order.__getitem__))
    if device != "cpu" and device not in devices:
        device = next((own for own in devices if own != "cpu"), "cpu")
    return tensor.to(device)


def arrays_in(tree: Any) -> Iterator[tuple[str, str]]:
    """The kind and the name of each."""
    if isinstance(tree, list):
        if tree[:1] in (["tensor"], ["ndarray"]) and str(tree[1]).startswith(_ARRAY):
            yield tree[0], tree[1]
        for item in tree:
            yield from arrays_in(item)


def decode(tree: Any, arrays: Mapping[str, Any], devices: list[str]) -> Any:
    """`devices` are those of the model."""
    inner = functools.partial(decode, arrays=arrays, devices=devices)
    if not isinstance(tree, list):
        return tree
    kind, first, *rest = tree
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](inner(item) for item in first)
    if kind in _MAPPINGS:
        mapping: Any = _MAPPINGS[kind]({inner(k): inner(v) for k, v in first})
        if rest[0] is not None:
            mapping._metadata = inner(rest[0])
        return mapping
    load = importlib.import_module
    makers: dict[str, Callable[[], Any]] = {
        "tensor": lambda: _place(arrays[first], rest[0], rest[1], devices),
        "sparse": lambda: load("torch").sparse_coo_tensor(*inner(first), check_invariants=True),
        "ndarray": lambda: arrays[first],
        "jax": lambda: load("jax.numpy").asarray(inner(first)),
        "jax_key": lambda: load("jax.random").wrap_key_data(inner(first), impl=rest[0]),
        "scalar": lambda: load("numpy").dtype(first).type(rest[0]),
        "dtype": lambda: getattr(load("torch"), first),
        "device": lambda: load("torch").device(first),
        "bytes": lambda: bytes.fromhex(first),
        "BytesIO": lambda: io.BytesIO(bytes.fromhex(first)),
        "deque": lambda: collections.deque(inner(first), rest[0]),
        "record": lambda: _make_record(first, rest[0], inner(rest[1])),
    }
    return makers[kind]()
