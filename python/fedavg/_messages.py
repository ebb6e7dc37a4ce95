"""What a method's clients send. The library adds up flat vectors of doubles, so each one's name
says where it belongs and what it was."""

from __future__ import annotations

import json
from typing import Any, Mapping

import numpy

from . import _arrays
from ._native import USAGE, Error

PREFIX = "sent."


def add_message(sent: dict[str, Any], name: str, value: Any, within: tuple[Any, ...] = ()) -> None:
    path = (*within, name)
    if isinstance(value, Mapping):
        for key, inner in value.items():
            add_message(sent, key, inner, path)
        return
    is_tensor = _arrays.is_tensor(value)
    try:
        values = numpy.array(
            _arrays.on_host(value).double().numpy() if is_tensor else value, "float64"
        )
    except (TypeError, ValueError):
        values = None
    if values is None or value is None or isinstance(value, str):
        raise TypeError(
            f"send() takes numbers, arrays and dicts of them, and {name} is {value!r:.60}"
        )
    dtype = _arrays.dtype_of(name, value if is_tensor else numpy.asarray(value))
    # A sum needs more room than its terms.
    wide = dtype if dtype == "F64" else "F32" if dtype[0] == "F" or dtype == "BF16" else "I64"
    kind = "torch" if is_tensor else "numpy" if hasattr(value, "shape") or values.ndim else "number"
    key = PREFIX + json.dumps([path, kind, "F64" if kind == "number" else wide, values.shape])
    sent[key] = sent.get(key, 0) + values.ravel()


class _Sums(dict):  # type: ignore[type-arg]
    def __missing__(self, name: str) -> Any:
        raise KeyError(
            f"no client has sent {name!r} in this round; under secure_aggregation nearly all must"
        )


def read_sums(question: _arrays.Received) -> dict[str, Any]:
    sums: dict[str, Any] = _Sums()
    for key, values in question.arrays("numpy", PREFIX).items():
        (*within, name), kind, dtype, shape = json.loads(key)
        place = sums
        for step in within:
            place = place.setdefault(step, {})
        if name in place:
            raise Error(USAGE, f"the clients have sent {name!r} in different shapes or types")
        if kind == "number":
            place[name] = float(values[0])
        else:
            place[name] = _arrays.empty(kind, dtype, shape)
            _arrays.assign(place[name], values.reshape(shape))
    return sums
