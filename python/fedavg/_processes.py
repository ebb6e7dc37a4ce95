"""A simulation's processes. Each writes lines to its parent: an event as JSON, or an empty one if
it has a question, whose answer it then awaits on its standard input."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import pickle
import select
import signal
import sys
import tempfile
import time
import traceback
import warnings
from typing import Any, Callable, NoReturn, Sequence

from ._native import FAILED, USAGE, Error
from ._progress import Progress

Say = Callable[[str, str], None]

_MOST_CRASHES = 20  # Without the run advancing.
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_TO_STOP = 5
_SET_DEATH_SIGNAL, _TRIM_THRESHOLD, _MMAP_MAX = 1, -1, -4  # As glibc has them.


class Child:
    """`start` is given the ends of two pipes, to write to and to read from, and gives a pid."""

    def __init__(
        self, start: Callable[[int, int], int], answer: Callable[[], None] = lambda: None
    ) -> None:
        self._start, self._answer = start, answer
        self.pid = 0

    def start(self) -> None:
        (self._from, writes), (reads, self._to) = os.pipe(), os.pipe()
        self._rest, self._last_line = b"", ""
        self.failure: BaseException | None = None
        try:
            self.pid = self._start(writes, reads)
        finally:
            os.close(writes)
            os.close(reads)

    def fileno(self) -> int:
        return self._from

    def listen(self, say: Say) -> bool:
        """False at the end of its words."""
        data = os.read(self._from, 1 << 16)
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            if not line:
                self._answer()
                with contextlib.suppress(BrokenPipeError):
                    os.write(self._to, b"\n")
            elif not line.startswith(b"{"):
                self._last_line = line.decode(errors="replace").partition(": ")[2]
            elif "failure" in (event := json.loads(line)):
                self.failure = _unpack_failure(event)
            else:
                say(event["event"], event["text"])
        return bool(data)

    def reap(self) -> int | None:
        """Its status, once it has ended. What it has started itself may hold its pipe open."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        self.pid = 0 if pid else self.pid
        return status if pid else None

    def close(self, say: Say) -> None:
        while select.select([self], [], [], 0)[0] and self.listen(say):
            pass
        os.close(self._from)
        os.close(self._to)

    def error(self, status: int) -> BaseException:
        if os.WIFSIGNALED(status):
            name = signal.Signals(os.WTERMSIG(status)).name
            return Error(
                FAILED, f"a process keeps dying of {name}; if memory is short, lower processes="
            )
        code = os.WEXITSTATUS(status)
        return self.failure or Error(
            USAGE if code == USAGE else FAILED,
            self._last_line or f"a process ended with status {code}",
        )


def _stop(children: Sequence[Child]) -> None:
    for child in (child for child in children if child.pid):
        os.kill(child.pid, signal.SIGTERM)
    deadline = time.monotonic() + _SECONDS_TO_STOP
    for child in (child for child in children if child.pid):
        os.close(child._to)  # It may be waiting for an answer.
        while child.reap() is None:
            time.sleep(0.005)
            if time.monotonic() > deadline:
                os.kill(child.pid, signal.SIGKILL)
        os.close(child._from)


def supervise(children: Sequence[Child], progress: Progress) -> None:
    """Restarts those that are killed. If one fails, stops the others and raises its error."""
    crashes: list[int] = []  # The round of each.
    looked_at = 0.0
    try:
        for child in children:
            child.start()
        while running := [child for child in children if child.pid]:
            for child in select.select(running, [], [], _SECONDS_BETWEEN_LOOKS)[0]:
                if not child.listen(progress.say):
                    time.sleep(0.001)
            if time.monotonic() > looked_at + _SECONDS_BETWEEN_LOOKS:
                looked_at = time.monotonic()
                progress.look()
            for child, status in ((child, child.reap()) for child in running):
                if status is None:
                    continue
                child.close(progress.say)
                if status and (
                    not os.WIFSIGNALED(status) or crashes.count(progress.round) == _MOST_CRASHES
                ):
                    raise child.error(status)
                if status:
                    crashes.append(progress.round)
                    progress.say("crashed", "a process was killed, and is started again")
                    child.start()
    finally:
        _stop(children)


def _pack_failure(failure: BaseException) -> dict[str, str]:
    try:
        packed = pickle.dumps(failure)
        pickle.loads(packed)
    except Exception:
        packed = pickle.dumps(Error(FAILED, f"{type(failure).__name__}: {failure}"))
    return {"failure": packed.hex(), "trace": traceback.format_exc()}


class _InAnotherProcess(Exception):
    pass


def _unpack_failure(event: dict[str, str]) -> BaseException:
    failure: BaseException = pickle.loads(bytes.fromhex(event["failure"]))
    failure.__cause__ = (
        None if isinstance(failure, Error) else _InAnotherProcess("\n" + event["trace"])
    )
    return failure


def _serve(work: Callable[[Say], None], pipe: int, parent: int) -> NoReturn:
    status, libc = 1, ctypes.CDLL(None)
    try:
        with open(pipe, "w", buffering=1) as out:
            try:
                # An orphan would keep its ids from the next start.
                libc.prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
                # Else PyTorch spends a quarter of a step taking its memory back from the kernel.
                libc.mallopt(_MMAP_MAX, 0)
                libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
                signal.signal(signal.SIGTERM, signal.default_int_handler)
                if os.getppid() == parent:
                    work(
                        lambda event, text: print(
                            json.dumps({"event": event, "text": text}), file=out
                        )
                    )
                    status = 0
            except BaseException as failure:
                print(json.dumps(_pack_failure(failure)), file=out)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def forked(work: Callable[[Say], None]) -> Child:
    """It shares our memory, the clients' data too, and needs nothing to be pickled."""

    def start(writes: int, _: int) -> int:
        parent = os.getpid()
        sys.stdout.flush()
        sys.stderr.flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # A notebook has threads.
            return os.fork() or _serve(work, writes, parent)

    return Child(start)


def spawn(command: list[str], files: dict[int, int]) -> int:
    """`files` has ours by the numbers that they are to have there, all below 10."""
    moves: list[Any] = [
        (os.POSIX_SPAWN_DUP2, ours, 1000 + number) for number, ours in files.items()
    ]
    moves += [(os.POSIX_SPAWN_DUP2, 1000 + number, number) for number in files]
    return os.posix_spawnp(command[0], command, os.environ, file_actions=moves)


def afresh(work: Callable[[Say], None]) -> Child:
    """In a new interpreter, for libraries that do not survive a fork."""
    import cloudpickle

    def start(writes: int, _: int) -> int:
        with tempfile.TemporaryFile() as file:
            cloudpickle.dump(work, file)
            file.seek(0)
            program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import main"
            program += f"; main({os.getpid()})"
            return spawn([sys.executable, "-c", program], {3: writes, 4: file.fileno()})

    return Child(start)


def main(parent: int) -> NoReturn:
    def work(say: Say) -> None:
        with open(4, "rb") as file:
            function = pickle.load(file)
        function(say)

    _serve(work, 3, parent)
