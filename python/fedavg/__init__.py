"""Turns a PyTorch training loop into a fedavg worker.

with fedavg.Worker(model, "config.yml", optimizer=optimizer) as worker:
    for epoch in worker.rounds(samples=len(data)):
        train_one_epoch(model, data)
"""

import copy
import ctypes
import io
import json
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from ._native import Checkpoint, Failure, Options, lend, library, on_host, take

__all__ = ["Error", "Worker", "load", "save"]

_OPTIMIZER = "optimizer"


class Error(Exception):
    """A failure in libfedavg. `status` is 1 if the work failed and 2 for a wrong configuration."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    failure = Failure()
    result = function(*arguments, failure)
    if not result:
        raise Error(failure.status, failure.message.decode(errors="replace"))
    return result


def load(path: str | os.PathLike[str]) -> dict[str, torch.Tensor]:
    """Reads a .safetensors or .pth file or an index of shards, and checks any checksum."""
    return take(_call(library.fedavg_read, os.fsencode(path)))


def save(
    tensors: Mapping[str, torch.Tensor],
    path: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Replaces the file whole, in the format that its extension names."""
    held = on_host(tensors)
    checkpoint = Checkpoint(lend(held), json.dumps(dict(metadata or {})).encode())
    _call(library.fedavg_write, os.fsencode(path), checkpoint)


class Worker:
    """One participant. Creating it joins or resumes the run, and loads the model to train from.

    `settings` override the config's keys. Without an `id` it comes from FEDAVG_ID, the scheduler or
    a prompt. An `optimizer` has its state saved with each round, and restored after a restart.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        config: str | os.PathLike[str] | None = "config.yml",
        *,
        id: int | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self._model, self._optimizer = model, optimizer
        self._fresh = copy.deepcopy(optimizer.state_dict()) if optimizer else {}
        self._stop = ctypes.c_int(0)
        self._run: int | None = None
        pairs = [f"{key}={value}".encode() for key, value in (settings or {}).items()]
        options = Options(
            None if config is None else os.fsencode(config),
            (ctypes.c_char_p * (len(pairs) + 1))(*pairs),
            None if id is None else str(id).encode(),
            ctypes.pointer(self._stop),
        )
        state = on_host(model.state_dict())

        def join() -> None:
            self._run = _call(library.fedavg_join, options, lend(state))

        try:
            self._wait_for(join)
            model.load_state_dict(state)
            self._restore_optimizer()
        except BaseException:
            self.leave()
            raise

    @property
    def round(self) -> int | None:
        """The round to train, from 0; None once the run is finished."""
        number: int = library.fedavg_round(self._joined())
        return None if number < 0 else number

    def exchange(self, samples: int) -> None:
        """Delivers the model, trained on so many examples, and loads the combined one."""
        run, state, kept = self._joined(), on_host(self._model.state_dict()), self._kept()
        call, trained = library.fedavg_exchange, self.round
        self._wait_for(lambda: _call(call, run, lend(state), samples, lend(kept)))
        self._model.load_state_dict(state)
        if trained is not None and self.round not in (None, trained + 1):
            # The run may have gone back, or replayed rounds from their stored updates.
            self._restore_optimizer(or_reset=True)

    def rounds(self, samples: int) -> Iterator[int]:
        """Yields each round that is left to train, and exchanges after it."""
        while (number := self.round) is not None:
            yield number
            self.exchange(samples)

    def leave(self) -> None:
        library.fedavg_leave(self._run)
        self._run = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def _joined(self) -> int:
        if self._run is None:
            raise Error(2, "this worker has left its run")
        return self._run

    def _wait_for(self, call: Callable[[], object]) -> None:
        """Python handles Ctrl-C only between its own steps, so the call gets another thread."""
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(call).result()
            except (KeyboardInterrupt, SystemExit):
                self._stop.value = 1
                raise

    def _kept(self) -> dict[str, torch.Tensor]:
        if self._optimizer is None:
            return {}
        buffer = io.BytesIO()
        torch.save(self._optimizer.state_dict(), buffer)
        return {_OPTIMIZER: torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)}

    def _restore_optimizer(self, or_reset: bool = False) -> None:
        saved = take(_call(library.fedavg_restore, self._run)).get(_OPTIMIZER)
        if self._optimizer is not None and saved is not None:
            buffer = io.BytesIO(ctypes.string_at(saved.data_ptr(), saved.numel()))
            self._optimizer.load_state_dict(torch.load(buffer, "cpu", weights_only=True))
        elif self._optimizer is not None and or_reset:
            self._optimizer.load_state_dict(copy.deepcopy(self._fresh))
