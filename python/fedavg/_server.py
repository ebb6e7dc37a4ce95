"""Answers the leader's questions to a method; src/federation/method.h has their form."""

from __future__ import annotations

import json
import operator
import types
from typing import Any, Mapping

import numpy

from . import _arrays, _kept
from ._arrays import Received
from ._messages import read_sums
from ._method import ClientUpdate, Method, Server
from ._native import USAGE, Checkpoint, Error
from ._random import seed_all
from ._site import as_json

_STATE = "state."


def read_state(received: Received) -> dict[Any, Any]:
    state: dict[Any, Any] = _kept.decode(_kept.take(received, _STATE), []).get("server.state", {})
    return state


def _server(question: Received, kind: str, settings: Mapping[str, Any]) -> Server:
    facts, updates = question.metadata, None
    if "updates" in facts:
        updates = [
            ClientUpdate(u["worker"], u["samples"], question.arrays(kind, f"update.{u['worker']}."))
            for u in json.loads(facts["updates"])
        ]
    return Server(
        int(facts["round"]),
        question.arrays(kind, "parent."),
        read_state(question),
        types.MappingProxyType(settings),
        question.arrays(kind, "mean."),
        read_sums(question),
        json.loads(facts.get("count", "0")),
        updates,
    )


def _next_model(given: Any, question: Received, kind: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"aggregate must give a dict like server.mean, not {given!r:.60}")
    wanted = {
        k[len("mean.") :]: item for k, item in question.items.items() if k.startswith("mean.")
    }
    for name in sorted(wanted.keys() ^ given.keys(), key=str):
        fault = "has left out" if name in wanted else "gave"
        raise Error(USAGE, f"aggregate {fault} {name!r}, but must give just what server.mean has")
    model = {}
    for name, item in wanted.items():
        value = given[name] if _arrays.is_tensor(given[name]) else numpy.asarray(given[name])
        shape = item.shape[: item.rank]
        if list(value.shape) != shape:
            raise Error(USAGE, f"aggregate gave {list(value.shape)} for {name}, which is {shape}")
        model[f"model.{name}"] = target = _arrays.empty(kind, item.dtype.decode(), shape)
        _arrays.assign(target, value)
    return model


def _selection(given: Any, clients: int) -> str:
    try:
        ids = sorted(map(operator.index, given))
    except TypeError:
        raise TypeError(f"select must give a list of ids, not {given!r:.60}") from None
    if not ids or ids[0] < 0 or ids[-1] >= clients or len(set(ids)) < len(ids):
        raise Error(
            USAGE,
            f"select gave {ids!r:.200}, but must give some ids from 0 to {clients - 1}, each once",
        )
    return "".join(f" {id}" for id in ids)


def answer(
    method: Method, question: Received, kind: str, settings: Mapping[str, Any]
) -> Checkpoint:
    """`kind` is that of the model's arrays. It seeds the global random generators."""
    server, asks = _server(question, kind, settings), question.metadata["asks"]
    seed_all(settings["seed"], asks, server.round)
    tensors, facts = {}, {}
    if asks == "select":
        facts["selected"] = _selection(method.select(server), settings["num_partitions"])
    else:
        tensors = _next_model(method.aggregate(server), question, kind)
    state = _kept.encode({"server.state": server.state}) if server.state else {}
    tensors.update({_STATE + name: array for name, array in state.items()})
    return _arrays.as_checkpoint(tensors, {**facts, "figures": as_json(server._figures).decode()})
