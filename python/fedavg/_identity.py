"""Keeps a directory to one simulation, or a changed script would get the old one's result."""

from __future__ import annotations

import hashlib
import inspect
import os
import re
from typing import Any, Iterator

import numpy

from . import _arrays
from ._data import columns_of, take
from ._job import Job
from ._model import Module, unwrap
from ._native import USAGE, Error, checked, library

_PLAIN = (bool, int, float, str)


def _digest(parts: Any) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else repr(part).encode())
    return hasher.hexdigest()[:16]


def _data_parts(data: Any, size: int) -> Iterator[Any]:
    """Of arrays, a few rows. A data set may be slow or random, so only its size tells."""
    yield size
    if size and columns_of(data):
        for column in take(data, numpy.linspace(0, size - 1, min(size, 8)).astype("int64")):
            values = (
                _arrays.on_host(column).double().numpy() if _arrays.is_tensor(column) else column
            )
            array = numpy.asarray(values)
            yield (
                array.astype("float64").tobytes() if array.dtype.kind in "fiub" else array.tolist()
            )


def _code_parts(code: Any) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from _code_parts(constant) if inspect.iscode(constant) else [_plain(constant)]


def _plain(value: Any) -> Any:
    return value if isinstance(value, _PLAIN) else None


def _function_parts(function: Any) -> Iterator[Any]:
    """With the numbers and texts that it takes from around it."""
    if inspect.isfunction(function := inspect.unwrap(function) if callable(function) else function):
        yield from _code_parts(function.__code__)
        around = inspect.getclosurevars(function)
        yield [_plain(value) for value in (*around.nonlocals.values(), *around.globals.values())]
    else:
        yield _plain(function)


def _class_parts(objects: list[Any]) -> Iterator[Any]:
    """Of the user's own classes."""
    for kind in dict.fromkeys(kind for each in objects for kind in type(each).__mro__):
        if kind.__module__.partition(".")[0] not in ("torch", "fedavg", "builtins"):
            for name, member in vars(kind).items():
                yield from _function_parts(member) if not name.startswith("__") else ()


def _facts(job: Job) -> dict[str, str]:
    tensors = job.model.tensors()
    given = unwrap(job.model.given) if isinstance(job.model, Module) else job.model.given
    layers = list(given.modules()) if isinstance(job.model, Module) else []
    numbers = sum(int(numpy.prod(tensor.shape)) for tensor in tensors.values())
    options = vars(job.method).items() if job.method else ()
    shown = ", ".join(f"{k}={v!r}" for k, v in options if isinstance(v, _PLAIN) and k[0] != "_")
    return {
        "model": f"{type(given).__name__} of {numbers:,}",
        "layers": _digest(
            [
                *((name, tuple(t.shape), str(t.dtype)) for name, t in tensors.items()),
                re.sub("0x[0-9a-f]+", "", repr(layers[:1])),
            ]
        ),
        "method": type(job.method).__name__ + (shown and f"({shown})") if job.method else "",
        "data": _digest(
            part
            for id, size in enumerate(job.sizes[:-1])
            for part in _data_parts(job.clients[id], size)
        ),
        "code": _digest(
            [
                *_class_parts([job.method, *layers]),
                *(
                    part
                    for function in [job.test, *getattr(job.method, "_code", ())]
                    for part in _function_parts(function)
                ),
                *_data_parts(job.test, job.sizes[-1]),
            ]
        ),
    }


def first_weights(job: Job, progress: dict[str, Any]) -> dict[str, Any]:
    """Those that the directory's run began with: a script need not make the same ones again."""
    place, facts, tensors = job.settings["shared_dir"], _facts(job), job.model.tensors()

    def offer(arrays: dict[str, Any], replaces: bool) -> _arrays.Received:
        offered = _arrays.as_checkpoint(arrays, facts)
        return _arrays.Received(
            checked(library.fedavg_py_first_model, os.fsencode(place), offered, replaces)
        )

    stored = offer(tensors, False)
    changed = [name for name in facts if stored.metadata.get(name) != facts[name]]
    if changed and not progress:  # Nothing has run yet.
        stored = offer(tensors, True)
    elif changed == ["code"] and not progress["finished"]:  # A fault may have been mended.
        stored = offer(stored.arrays(_arrays.kind_of(tensors)), True)
    elif changed:
        name, there = changed[0], stored.metadata.get(changed[0])
        what = {
            "layers": "another model",
            "data": "other data",
            "code": "other code or another test",
        }.get(name, f"the {name} {there or 'FedAvg'}, and not {facts[name] or 'FedAvg'}")
        raise Error(
            USAGE, f"{place} holds a simulation with {what}; remove it, or set another shared_dir"
        )
    return stored.arrays(_arrays.kind_of(tensors))
