"""One process's place in a run: joining, what it saves and restores, and leaving."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import sys
import threading
from typing import TYPE_CHECKING, Any, Callable, Mapping, NamedTuple, Sequence

from . import _arrays, _native
from ._checks import Checks
from ._facts import facts_of
from ._kept import Kept, decode
from ._method import Method, traits_of
from ._model import make_model
from ._native import USAGE, Error, checked, library
from ._ranks import Ranks
from ._server import answer
from ._site import Site
from ._steps import Steps

if TYPE_CHECKING:
    from ._private import Clipper

# By directory, id and thread, so that a notebook's cell can take over from its last run.
_running: dict[tuple[str, object, int], Member] = {}


class Simulated(NamedTuple):
    sizes: Sequence[int]  # Of each client's data, and then of the test's.
    keeps_state: bool
    say: Callable[[str], None]


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Member:
    def __init__(
        self,
        given: Any,
        config: str | os.PathLike[str] | None,
        ranks: Ranks,
        *,
        id: int | str | None,
        optimizer: Any = None,
        settings: Mapping[str, object] | None,
        keep: Sequence[Any] = (),
        share: str = "all",
        evaluate: Callable[..., Mapping[str, Any]] | None,
        test: Callable[..., Mapping[str, Any]] | None = None,
        aggregate: Callable[..., Any] | None = None,
        agree: Mapping[str, Any] | None = None,
        method: Method | None = None,
        draws_batches: bool = False,
        simulated: Simulated | None = None,
    ) -> None:
        if test and not evaluate:
            raise Error(USAGE, "test needs evaluate too, for the validation data")
        options = _native.make_options(config, id, settings)
        preview = ranks.broadcast(_native.Preview(options))
        self.settings: dict[str, Any] = preview.settings
        self.given_keys: set[str] = preview.given
        self.say = simulated.say if simulated else _say
        self.ranks, self._process = ranks, os.getpid()
        self.method, calls = method or Method(), _native.MethodCalls(*traits_of(method))
        self.client_state: dict[Any, Any] | None = None  # Unless a method does the training.
        self._is_resumed = False
        # The random state at the start of the epoch, and of this pass over the loader, and the
        # step that the pass began with. To resume inside an epoch, also the state at that point.
        self._marks: dict[str, Any] = {}
        self._resumed: dict[str, Any] = {}

        self._key = os.path.realpath(self.settings["shared_dir"] or ""), id, threading.get_ident()
        if self._key in _running:
            _running[self._key].leave()
        model = self.model = make_model(given, share, preview)
        model.metadata.update(facts_of(given, agree or {}))
        if method and not simulated:
            model.metadata["method"] = type(method).__name__
        self.kept = Kept(model, optimizer, list(keep))
        self.checks = Checks(model, self.kept, self.settings)
        self._first_random = self.kept.random.state()
        self.site = Site(
            model,
            self.kept,
            ranks,
            save=self._save,
            restore=self._restore,
            on_load=self.checks.on_load,
            evaluate=evaluate,
            test=test,
            classes=self.settings["classes"],
            aggregate=aggregate,
        )
        self._clipper: Clipper | None = None
        if self.settings["privacy"] == "example" and not simulated:
            if ranks.count > 1 or not draws_batches:
                raise Error(USAGE, "privacy: example needs a Worker's own loop, in one process")
            from . import _private

            self._clipper = _private.Clipper(model, self.kept, self.settings)
        exchanges = self.settings["exchange"] == "gradients" or self._clipper
        self.steps = Steps(
            model,
            self.checks,
            self._clipper.clip if self._clipper else None,
            functools.partial(self.call, library.fedavg_after_gradients) if exchanges else None,
        )
        if simulated:
            calls.sizes = (ctypes.c_uint64 * len(simulated.sizes))(*simulated.sizes)
        kind = _arrays.kind_of(model.tensors())
        _running[self._key] = self
        try:
            self.site.enter(
                options,
                calls,
                lambda question: answer(self.method, question, kind, self.settings),
                self.say,
                keeps_state=not simulated or simulated.keeps_state or bool(model.own_state()),
            )
            self._start()
        except BaseException as failure:
            self.leave(failure)
            raise

    def _start(self) -> None:
        """Once it has joined."""

    def call(self, function: Any, *arguments: Any, quick: bool = False) -> Any:
        return self.site.call(lambda run: checked(function, run, *arguments), quick)

    def _save(self) -> tuple[dict[str, Any], Any]:
        state = self.kept.state(self.settings["optimizer_state"] != "reset")
        if self.client_state is not None:  # Each of its turns has a seed of its own.
            return {**state, "client.state": self.client_state}, None
        return state, {**self._marks, "now": self.kept.random.state()}

    def _restore(self, saved: dict[str, Any] | None) -> None:
        self._resumed, self._is_resumed = {}, saved is not None
        state = decode(saved, self.model.devices()) if saved else {}
        self.client_state = state.get("client.state")
        if state:
            self.kept.load(state)
        else:
            self.kept.start_afresh()
            self.kept.random.set(self._first_random)
        if self.ranks.rank < len(state.get("random", [])) and self.client_state is None:
            marks = state["random"][self.ranks.rank]
            self.kept.random.set(marks.get("epoch", marks["now"]))
            self._resumed = marks if "epoch" in marks else {}
        self.checks.on_restore()

    def leave(self, failure: BaseException | None = None) -> None:
        if self.site.has_left or self._process != os.getpid():
            return
        reason = None
        if isinstance(failure, Error):
            reason = str(failure)
        elif isinstance(failure, Exception):
            reason = f"{type(failure).__name__}: {failure}"
        elif failure is not None:
            reason = ""  # It was told to stop.
        self.site.leave(reason)
        self.steps.is_active = self.steps.is_barred = False
        if self._clipper:
            self._clipper.close()
        _running.pop(self._key, None)


@atexit.register
def _leave_all() -> None:
    for member in list(_running.values()):
        if not member.site.is_busy:
            member.leave(getattr(sys, "last_value", None))
