"""libfedavg's types and calls, as include/fedavg/fedavg.h and src/library/package.h have them."""

from __future__ import annotations

import ctypes
import json
import os
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, Callable, Mapping

FAILED, USAGE = 1, 2
PARAMETER, BUFFER, UNBOUNDED = range(3)
VALUES, GRADIENTS, KEPT = range(3)


class Error(Exception):
    """A failure in libfedavg. `status` is 1 if the work failed and 2 for a wrong configuration."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type[Error], tuple[int, str]]:
        return Error, (self.status, str(self))


class Failure(ctypes.Structure):
    _fields_ = [("status", c_int), ("message", c_char * 2048)]


class Tensor(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_size_t),
        ("shape", POINTER(c_size_t)),
        ("data", c_void_p),
    ]


class Tensors(ctypes.Structure):
    _fields_ = [("items", POINTER(Tensor)), ("count", c_size_t)]


class Checkpoint(ctypes.Structure):
    _fields_ = [("tensors", Tensors), ("metadata", c_char_p)]


class Options(ctypes.Structure):
    _fields_ = [
        ("config_path", c_char_p),
        ("settings", POINTER(c_char_p)),
        ("id", c_char_p),
        ("stop", POINTER(c_int)),
    ]


class Slice(ctypes.Structure):
    _fields_ = [("part", c_int), ("tensor", c_size_t), ("first", c_size_t), ("count", c_size_t)]


class Update(ctypes.Structure):
    _fields_ = [
        ("worker", c_int64),
        ("samples", c_int64),
        ("logged", c_char_p),
        ("evaluated", c_char_p),
        ("data", c_void_p),
    ]


class Step(ctypes.Structure):
    _fields_ = [
        ("index", c_int64),
        ("count", c_int64),
        ("begins_round", c_bool),
        ("resets_optimizer", c_bool),
        ("proximal_mu", c_double),
        ("offsets", Tensors),
    ]


class Batch(ctypes.Structure):
    _fields_ = [("indices", POINTER(c_uint32)), ("count", c_size_t), ("seed", c_uint64)]


CALLBACKS: dict[str, Any] = {
    "read": CFUNCTYPE(c_bool, c_void_p, POINTER(Slice), c_void_p),
    "write": CFUNCTYPE(c_bool, c_void_p, POINTER(Slice), c_void_p),
    "save": CFUNCTYPE(c_bool, c_void_p, POINTER(Tensors)),
    "restore": CFUNCTYPE(c_bool, c_void_p, POINTER(Checkpoint)),
    "evaluate": CFUNCTYPE(c_void_p, c_void_p),
    "aggregate": CFUNCTYPE(c_bool, c_void_p, POINTER(Tensor), POINTER(Update), c_size_t, c_void_p),
    "say": CFUNCTYPE(None, c_void_p, c_char_p),
}


class Trainer(ctypes.Structure):
    _fields_ = [
        ("context", c_void_p),
        ("model", Tensors),
        ("roles", POINTER(c_int)),
        ("gradients", c_void_p),
        ("metadata", c_char_p),
        *CALLBACKS.items(),
    ]


ASK: Any = CFUNCTYPE(c_void_p, c_void_p, POINTER(Checkpoint))


class Cases(ctypes.Structure):
    _fields_ = [
        ("count", c_size_t),
        ("classes", c_size_t),
        ("is_multilabel", c_bool),
        ("probabilities", c_void_p),
        ("truths", c_void_p),
        ("people", c_void_p),
    ]


class MethodCalls(ctypes.Structure):
    _fields_ = [
        ("trains", c_bool),
        ("selects", c_bool),
        ("aggregates", c_bool),
        ("needs_updates", c_bool),
        ("ask", ASK),
        ("sizes", POINTER(c_uint64)),
        ("test", CALLBACKS["evaluate"]),
        ("cases", POINTER(Cases)),
    ]


class Turn(ctypes.Structure):
    _fields_ = [
        ("id", c_int64),
        ("round", c_int64),
        ("first_step", c_int64),
        ("end_step", c_int64),
        ("proximal_mu", c_double),
        ("offsets", Tensors),
    ]


def _load() -> ctypes.CDLL:
    beside = Path(__file__).with_name("libfedavg.so")
    default = str(beside) if beside.exists() else "libfedavg.so.1"
    loaded = ctypes.CDLL(os.environ.get("FEDAVG_LIBRARY", default))
    run, failure, checkpoint = c_void_p, POINTER(Failure), POINTER(Checkpoint)
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "read": (checkpoint, [c_char_p, failure]),
        "release": (None, [checkpoint]),
        "write": (c_bool, [c_char_p, checkpoint, failure]),
        "preview": (checkpoint, [POINTER(Options), failure]),
        "sum": (checkpoint, [POINTER(Options), c_int64, Tensors, failure]),
        "id": (c_int64, [run]),
        "round": (c_int64, [run]),
        "by_whole_rounds": (c_bool, [run, failure]),
        "next_epoch": (c_bool, [run, POINTER(c_int64), failure]),
        "begin_epoch": (c_bool, [run, c_int64, c_int64, failure]),
        "next_step": (c_bool, [run, POINTER(Step)]),
        "draw_batch": (c_bool, [run, POINTER(Batch), failure]),
        "after_gradients": (c_bool, [run, failure]),
        "after_step": (c_bool, [run, c_double, failure]),
        "end_epoch": (c_bool, [run, failure]),
        "log": (c_bool, [run, c_char_p, failure]),
        "abandon": (None, [run, c_char_p]),
        "leave": (None, [run]),
        "py_enter": (run, [POINTER(Options), POINTER(Trainer), POINTER(MethodCalls), failure]),
        "py_next_turn": (c_bool, [run, c_int64, POINTER(Turn), failure]),
        "py_server_state": (checkpoint, [run, failure]),
        "py_plan_step": (c_double, [run, c_int64, POINTER(Batch)]),
        "py_end_turn": (c_bool, [run, c_int64, c_int64, c_double, Tensors, failure]),
        "py_progress": (checkpoint, [c_char_p, c_int64, failure]),
        "py_first_model": (checkpoint, [c_char_p, checkpoint, c_bool, failure]),
        "py_partition": (
            c_bool,
            [POINTER(Options), c_void_p, c_size_t, c_size_t, c_void_p, c_void_p, failure],
        ),
        "py_rank": (None, [POINTER(c_int64)] * 2),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(loaded, f"fedavg_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


library = _load()


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    failure = Failure()
    result = function(*arguments, failure)
    if not result:
        raise Error(failure.status, failure.message.decode(errors="replace"))
    return result


def _spelt(value: object) -> str:
    """As YAML, where a pattern such as *.bias needs its quotes."""
    if isinstance(value, (list, tuple, dict)):
        return json.dumps(value, default=float, ensure_ascii=False)
    return json.dumps(value) if isinstance(value, str) and value[:1] == "*" else str(value)


def pairs_of(settings: Mapping[str, object] | None) -> list[str]:
    return [f"{key}={_spelt(value)}" for key, value in (settings or {}).items()]


def make_options(
    config: str | os.PathLike[str] | None,
    id: int | str | None,
    settings: Mapping[str, object] | None,
) -> Options:
    pairs = list(map(os.fsencode, pairs_of(settings)))
    return Options(
        None if config is None else os.fsencode(config),
        (c_char_p * (len(pairs) + 1))(*pairs),
        None if id is None else str(id).encode(),
    )


def items_of(tensors: Tensors) -> list[Tensor]:
    return list(tensors.items[: tensors.count])


class Preview:
    """A config's settings, and what its run's model is like, if it has one yet."""

    def __init__(self, options: Options) -> None:
        checkpoint = checked(library.fedavg_preview, options)
        self.names = {item.name.decode() for item in items_of(checkpoint.contents.tensors)}
        self.metadata: dict[str, str] = json.loads(checkpoint.contents.metadata)
        self.settings: dict[str, Any] = json.loads(self.metadata.pop("settings"))
        self.given: set[str] = set(json.loads(self.metadata.pop("given_settings")))
        library.fedavg_release(checkpoint)
