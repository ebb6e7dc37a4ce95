"""One site's place in a run: the library's calls, made on behalf of all its ranks."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import inspect
import json
import math
from typing import Any, Callable, Mapping

from . import _arrays, _cases, _kept, _native
from ._link import Link
from ._model import Arrays
from ._native import FAILED, GRADIENTS, KEPT, USAGE, VALUES, Error, checked, library
from ._ranks import Ranks


@dataclasses.dataclass
class Update:
    """One worker's version of a tensor. `metrics` has the means of what it logged in the round,
    and as validation_<name> its figures for the parent."""

    worker: int
    samples: int
    metrics: dict[str, float]
    tensor: Any


def as_figures(figures: Mapping[str, Any]) -> dict[str, float]:
    numbers = {}
    for name, value in figures.items():
        try:
            numbers[name] = float(value.item() if hasattr(value, "item") else value + 0)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"the figure {name!r} is not one number: {value!r:.80}") from None
    return numbers


def as_json(figures: dict[str, float]) -> bytes:
    return json.dumps({k: v if math.isfinite(v) else None for k, v in figures.items()}).encode()


def _over_ranks(results: list[dict[str, float]]) -> dict[str, float]:
    """Either each has scored all the data, or each its share."""
    total = sum(result.get("samples", 0) for result in results)
    if total == 0 or all(repr(result) == repr(results[0]) for result in results):
        return results[0]
    means = {k: sum(r[k] * r["samples"] for r in results) / total for k in results[0]}
    return {**means, "samples": total}


def call_on(function: Callable[..., Any], model: Any) -> Any:
    """Gives it the model if it needs an argument, or has one of that name."""
    signature = inspect.signature(function)
    try:
        signature.bind()
    except TypeError:
        return function(model)
    return function(model=model) if "model" in signature.parameters else function()


class Site:
    """Every rank makes the same calls. `save` and `restore` run on all of them."""

    def __init__(
        self,
        model: Arrays,
        kept: _kept.Kept,
        ranks: Ranks,
        *,
        save: Callable[[], tuple[dict[str, Any], Any]],
        restore: Callable[[dict[str, Any] | None], None],
        on_load: Callable[[], None],
        evaluate: Callable[..., Mapping[str, Any]] | None,
        test: Callable[..., Mapping[str, Any]] | None,
        classes: list[str] | None,
        aggregate: Callable[[str, Any, list[Update]], Any] | None,
    ) -> None:
        self._model, self._kept, self._ranks, self._link = model, kept, ranks, Link()
        self._save, self._restore, self._on_load = save, restore, on_load
        self._evaluations = {"evaluate": evaluate, "test": test}
        self._classes, self._aggregate = classes, aggregate
        tensors = model.tensors()
        self._shapes = {k: (_arrays.dtype_of(k, t), tuple(t.shape)) for k, t in tensors.items()}
        self._kind = _arrays.kind_of(tensors)
        self._run: int | None = None
        self.has_left = False
        self._forget()

    @property
    def is_busy(self) -> bool:
        return self._link.is_busy

    def _forget(self) -> None:
        """All of these hold for one call only."""
        self._lent: dict[int, list[Any]] = {}
        self._written: set[int] = set()
        self._transfer: _arrays.Transfer | None = None

    def enter(
        self,
        options: _native.Options,
        method: _native.MethodCalls,
        answer: Callable[[_arrays.Received], _native.Checkpoint],
        say: Callable[[str], None],
        keeps_state: bool,
    ) -> None:
        link, model, kinds = self._link, self._model, _native.CALLBACKS
        trainer = self._trainer = _native.Trainer(
            model=_arrays.describe(model.tensors()),
            roles=model.roles and (ctypes.c_int * len(model.roles))(*model.roles) or None,
            metadata=json.dumps(model.metadata).encode(),
            read=link.callback(kinds["read"], self._read),
            write=link.callback(kinds["write"], self._write),
            say=kinds["say"](lambda _, line: say(line.decode(errors="replace"))),
        )
        self._method, self._answer = method, answer
        method.ask = link.callback(_native.ASK, link.hand_back(self._on_question))
        if keeps_state:
            trainer.save = link.callback(kinds["save"], link.hand_back(self._on_save))
            trainer.restore = link.callback(kinds["restore"], link.hand_back(self._on_restore))
        method.cases = ctypes.pointer(_native.Cases())
        for owner, name in ((trainer, "evaluate"), (method, "test")):
            if self._evaluations[name]:
                score = link.hand_back(functools.partial(self._on_evaluate, name))
                setattr(owner, name, link.callback(kinds["evaluate"], score))
        if self._aggregate:
            trainer.aggregate = link.callback(
                kinds["aggregate"], link.hand_back(self._on_aggregate)
            )
        options.stop = ctypes.pointer(link.stop)

        def join(_: None) -> None:
            self._run = checked(library.fedavg_py_enter, options, trainer, method)

        self.call(join)

    def check_joined(self) -> None:
        if self.has_left:
            raise Error(USAGE, "this worker has left its run")

    def _check_free(self) -> None:
        self.check_joined()
        if self.is_busy:
            raise Error(USAGE, "a worker cannot be used from inside its evaluate or aggregate")

    def log(self, figures: Mapping[str, Any]) -> None:
        """Of several ranks only the first counts, and need be the only one to call."""
        self._check_free()
        if self._ranks.rank == 0:
            checked(library.fedavg_log, self._run, as_json(as_figures(figures)))

    def call(self, function: Callable[[Any], Any], quick: bool = False) -> Any:
        """Gives the first rank's result to all. A quick call neither waits nor moves a tensor."""
        self._check_free()
        if self._ranks.rank > 0:
            return self._follow()
        try:
            if quick:
                result = function(self._run)
            else:
                _arrays.synchronize()
                result = self._link.call(lambda: function(self._run))
            self._tell("return", result)
            return result
        except Error as error:
            self._ranks.broadcast(("raise", error, set()))
            raise
        finally:
            self._forget()

    def _tell(self, what: str, value: Any = None) -> None:
        self._ranks.broadcast((what, value, self._written))
        self._settle()

    def _follow(self) -> Any:
        jobs = {"save": self._gather_state, "restore": self._restore, "evaluate": self._score}
        while True:
            what, value, self._written = self._ranks.broadcast(None)
            self._settle()
            self._forget()
            if what == "raise":
                raise value
            if what == "return":
                return value
            jobs[what](value)  # type: ignore[operator]

    def _settle(self) -> None:
        """Makes what the library has written take effect, on every rank."""
        if self._written:
            _arrays.synchronize()
        if VALUES in self._written:
            self._ranks.share(self._part(VALUES))
            self._model.commit(dict(zip(self._model.names, self._part(VALUES))))
            self._on_load()
        if GRADIENTS in self._written:
            gradients = self._part(GRADIENTS)
            self._ranks.share(gradient for gradient in gradients if gradient is not None)
        self._written = set()
        self._lent.pop(VALUES, None)

    def _part(self, part: int) -> list[Any]:
        if part not in self._lent:
            self._lent[part] = self._values() if part == VALUES else self._gradients()
        return self._lent[part]

    def _values(self) -> list[Any]:
        tensors = self._model.tensors()
        for name in tensors.keys() ^ self._shapes.keys():
            raise Error(FAILED, f"tensor {name} has come or gone since the worker was made")
        for name, before in self._shapes.items():
            now = _arrays.dtype_of(name, tensors[name]), tuple(tensors[name].shape)
            if now != before:
                raise Error(FAILED, f"tensor {name} was {before} at the start, but is now {now}")
        return [tensors[name] for name in self._model.names]

    def _gradients(self) -> list[Any]:
        """A weight that this batch did not reach still takes the others' gradient."""
        if not (parameters := self._model.parameters()):
            raise Error(USAGE, "exchange: gradients needs the parameters, not their state_dict()")
        for weight in parameters.values():
            if weight.grad is None:
                weight.grad = weight.detach().clone().zero_()
            elif weight.grad.is_sparse:
                raise Error(USAGE, "exchange: gradients needs dense gradients")
        return [parameters[name].grad if name in parameters else None for name in self._model.names]

    def _open(self, where: Any) -> _arrays.Transfer | None:
        array = self._part(where.part)[where.tensor]
        if where.first == 0:
            self._transfer = None if array is None else _arrays.Transfer(array)
        return self._transfer

    def _read(self, pointer: Any, into: int) -> None:
        where = pointer.contents
        if transfer := self._open(where):
            transfer.read(where.first, where.count, into)
        else:
            ctypes.memset(
                into, 0, where.count * _arrays.item_size(self._part(VALUES)[where.tensor])
            )

    def _write(self, pointer: Any, source: int) -> None:
        where = pointer.contents
        self._written.add(where.part)
        if transfer := self._open(where):
            transfer.write(where.first, where.count, source)

    def _gather_state(self, _: None = None) -> dict[str, Any]:
        state, random = self._save()
        return {**state, "random": self._ranks.gather(random)}

    def _on_save(self, kept: Any) -> None:
        self._tell("save")
        arrays = _kept.encode(self._gather_state())
        self._lent[KEPT], self._described = list(arrays.values()), _arrays.describe(arrays)
        kept[0] = self._described

    def _on_restore(self, checkpoint: Any) -> None:
        state = _kept.take(_arrays.Received(checkpoint)) if checkpoint else None
        self._tell("restore", state)
        self._restore(state)

    def _score(self, name: str) -> tuple[dict[str, float], _native.Cases]:
        function = self._evaluations[name]
        assert function
        with self._kept.random.undisturbed(), self._model.evaluating():
            figures = call_on(function, self._model.given)
        if not isinstance(figures, Mapping):
            raise TypeError(f'{name} must give a dict such as {{"samples": n}}, not {figures!r}')
        cases = _native.Cases()
        if arrays := _cases.take_arrays(figures):
            figures = {key: value for key, value in figures.items() if key not in _cases.KEYS}
            figures["samples"] = arrays["scores"].shape[0] if arrays["scores"].ndim else 0
            cases = _cases.as_cases(_cases.over_ranks(self._ranks.gather(arrays)), self._classes)
        return _over_ranks(self._ranks.gather(as_figures(figures))), cases

    def _on_evaluate(self, name: str) -> int:
        self._tell("evaluate", name)
        figures, self._cases = self._score(name)
        self._method.cases[0] = self._cases
        self._figures = ctypes.create_string_buffer(as_json(figures))
        return ctypes.addressof(self._figures)

    def _on_question(self, question: Any) -> int:
        with self._kept.random.undisturbed():
            self._answered = self._answer(_arrays.Received(question))
        return ctypes.addressof(self._answered)

    def _on_aggregate(self, pointer: Any, items: Any, count: int, result: int) -> None:
        assert self._aggregate
        item, name = pointer.contents, pointer.contents.name.decode()
        parent = _arrays.copy_out(self._kind, item)
        updates = [
            Update(u.worker, u.samples, _metrics(u), _arrays.copy_out(self._kind, item, u.data))
            for u in items[:count]
        ]
        with self._kept.random.undisturbed():
            combined = self._aggregate(name, parent, updates)
        if getattr(combined, "shape", None) != parent.shape:
            found = getattr(combined, "shape", type(combined).__name__)
            raise Error(FAILED, f"aggregate gave {found} for {name}, which is {parent.shape}")
        target = _arrays.empty(self._kind, item.dtype.decode(), parent.shape)
        _arrays.assign(target, combined)
        ctypes.memmove(result, _arrays.address(target), _arrays.byte_size(target))

    def leave(self, reason: str | None = None) -> None:
        """Without a reason, the library gives that of its own last failure, if there was one."""
        run, self._run, self.has_left = self._run, None, True
        if reason is None:
            library.fedavg_leave(run)
        else:
            library.fedavg_abandon(run, reason.encode(errors="replace") or None)
        self._link.close()


def _metrics(update: Any) -> dict[str, float]:
    scores = {
        f"validation_{k}": v for k, v in json.loads(update.evaluated).items() if k != "worker"
    }
    merged = {**scores, **json.loads(update.logged)}
    return {name: math.nan if value is None else value for name, value in merged.items()}
