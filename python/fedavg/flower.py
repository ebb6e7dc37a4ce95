"""Runs Flower's NumPyClients as they are; see docs/flower.md."""

from __future__ import annotations

import inspect
import os
from typing import Any, Callable, Mapping, Sequence

import numpy

from . import _simulate
from ._method import Client, Method, traits_of
from ._native import USAGE, Error
from ._worker import Worker

_Config = Callable[[int], Mapping[str, Any]]
_TAKEN = {"round", "epoch", "step", "steps", "samples", "worker", "data", "classes"}


def _numpy_client(client: Any) -> Any:
    client = getattr(client, "numpy_client", client)
    if not hasattr(client, "fit") or len(inspect.signature(client.fit).parameters) != 2:
        raise TypeError(f"{type(client).__name__} is no NumPyClient")
    return client


def _as_model(parameters: Any) -> list[Any]:
    """Flower averages whole numbers too, which makes floats of them."""
    if hasattr(parameters, "tensor_type"):
        from flwr.common import parameters_to_ndarrays

        parameters = parameters_to_ndarrays(parameters)
    arrays = map(numpy.array, parameters)
    return [array if array.dtype.kind == "f" else array.astype("float64") for array in arrays]


def _first_model(client: Any, parameters: Any) -> list[Any]:
    model = _as_model(client.get_parameters({}) if parameters is None else parameters)
    if not model:
        raise Error(USAGE, "the client's get_parameters gives nothing, so give initial_parameters")
    return model


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    numbers = {k: v for k, v in metrics.items() if isinstance(v, (int, float, numpy.number))}
    return {f"client_{k}" if k in _TAKEN else k: float(v) for k, v in numbers.items()}


def _fit(flower: Any, model: list[Any], client: Client, configure: _Config | None) -> list[Any]:
    keys = client.settings
    if keys["local_epochs"] > 1 or keys["local_steps"] or keys["strategy"] == "fednova":
        raise Error(
            USAGE, "fit() chooses its steps, so leave out local_epochs, local_steps and fednova"
        )
    config = dict(configure(client.round + 1)) if configure else {}
    parameters, client._samples, metrics = flower.fit([array.copy() for array in model], config)
    client.log(**_numbers(metrics))
    if len(parameters) != len(model):
        raise Error(USAGE, f"fit gave {len(parameters)} arrays, but the model has {len(model)}")
    return [numpy.array(new, old.dtype) for new, old in zip(parameters, model)]


def _evaluate(flowers: Any, model: list[Any]) -> dict[str, float]:
    """Means by the clients' examples, of the figures that all give."""
    results = [flower.evaluate([array.copy() for array in model], {}) for flower in flowers]
    figures = [
        (count, {**_numbers(metrics), "loss": loss}) for loss, count, metrics in results if count
    ]
    total = sum(count for count, _ in figures)
    names = [name for _, own in figures[:1] for name in own if all(name in f for _, f in figures)]
    means = {name: sum(count * own[name] for count, own in figures) / total for name in names}
    return {**means, "samples": total} if total else {}


def _evaluates(flower: Any) -> bool:
    function = getattr(type(flower), "evaluate", None)
    return function is not None and not function.__module__.startswith("flwr.")


def _with_training(
    method: Method | None, train: Callable[[list[Any], Client], list[Any]]
) -> Method:
    if traits_of(method).trains:
        raise Error(USAGE, "Flower's clients do the training, so the method must have no train")
    kind = type(method or Method())
    name = kind.__name__ if method else "Flower"
    joined: Method = object.__new__(
        type(name, (kind,), {"train": staticmethod(train), "__module__": __name__})
    )
    vars(joined).update(vars(method) if method else {})
    return joined


def _make(
    client_fn: Callable[[Any], Any],
    id: int,
    clients: int,
    run_config: Mapping[str, Any],
    saved: Any = None,
) -> tuple[Any, Any]:
    """The client, and its context's state if it has one."""
    (parameter, *_) = inspect.signature(client_fn).parameters.values()
    if parameter.name == "cid" or parameter.annotation in (str, "str"):
        return _numpy_client(client_fn(str(id))), None
    from flwr.common import Context, RecordDict, serde
    from flwr.proto import recorddict_pb2

    state = RecordDict()
    if saved is not None:
        state = serde.recorddict_from_proto(recorddict_pb2.RecordDict.FromString(saved.tobytes()))
    node_config = {"partition-id": id, "num-partitions": clients}
    return _numpy_client(client_fn(Context(0, id, node_config, state, dict(run_config)))), state


def simulate(
    client_fn: Callable[[Any], Any],
    clients: int,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    initial_parameters: Sequence[Any] | None = None,
    on_fit_config_fn: _Config | None = None,
    run_config: Mapping[str, Any] | None = None,
    test: Callable[[list[Any]], Mapping[str, Any]] | None = None,
    method: Method | None = None,
    processes: int | None = None,
    on_round: Callable[[dict[str, Any]], object] | None = None,
) -> _simulate.Result:
    """As fedavg.simulate(), for so many clients. Without `test`, each model's figures are the means
    of all the clients' evaluate(). The result's `model` is a list of arrays."""

    def make(id: int, saved: Any = None) -> tuple[Any, Any]:
        return _make(client_fn, id, clients, run_config or {}, saved)

    def train(model: list[Any], client: Client) -> list[Any]:
        flower, state = make(client.id, client.state.get("context"))
        trained = _fit(flower, model, client, on_fit_config_fn)
        if state and evaluates:
            raise Error(
                USAGE,
                "a client keeps context.state, which its evaluate() would not see here; give test=",
            )
        if state or "context" in client.state:
            from flwr.common import serde

            client.state["context"] = numpy.frombuffer(
                serde.recorddict_to_proto(state).SerializeToString(), "uint8"
            )
        return trained

    def evaluate(model: list[Any]) -> dict[str, float]:
        return _evaluate((make(id)[0] for id in range(clients)), model)

    first = make(0)[0]
    evaluates = test is None and _evaluates(first)
    method = _with_training(method, train)
    method._code = [client_fn, on_fit_config_fn, *vars(type(first)).values(), repr(run_config)]  # type: ignore[attr-defined]
    return _simulate.simulate(
        _first_model(first, initial_parameters),
        [range(1)] * clients,  # Their sizes show only in fit().
        config,
        settings,
        test=evaluate if evaluates else test,
        method=method,
        processes=processes,
        on_round=on_round,
    )


def join(
    client: Any,
    config: str | os.PathLike[str] | None = "config.yml",
    *,
    id: int | None = None,
    settings: Mapping[str, object] | None = None,
    initial_parameters: Sequence[Any] | None = None,
    on_fit_config_fn: _Config | None = None,
    method: Method | None = None,
) -> list[Any]:
    """Takes part as one real site, and gives the final parameters."""
    flower = _numpy_client(client)
    model = _first_model(flower, initial_parameters)
    with Worker(
        model,
        config,
        id=id,
        settings=settings,
        evaluate=(lambda model: _evaluate([flower], model)) if _evaluates(flower) else None,
        method=_with_training(
            method, lambda model, own: _fit(flower, model, own, on_fit_config_fn)
        ),
    ) as worker:
        worker.run(range(1))
    return model
