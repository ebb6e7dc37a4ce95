"""Calls into the library, and its calls back."""

from __future__ import annotations

import ctypes
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

_POLL_SECONDS = 0.1


class Link:
    """Python runs signal handlers only on the main thread, and only between its own steps. So a
    call that may wait gets another thread, and hands the user's code back to the caller's."""

    def __init__(self) -> None:
        self.stop = ctypes.c_int(0)
        self.is_busy = False
        self._thread = ThreadPoolExecutor(1, "fedavg")
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._failure: BaseException | None = None

    def call(self, function: Callable[[], Any]) -> Any:
        """Any exception here, from a handler or a callback, first ends the call."""
        self.stop.value, self._failure, self.is_busy = 0, None, True
        jobs = self._jobs = queue.SimpleQueue()
        try:
            future = self._thread.submit(function)
            future.add_done_callback(lambda _: jobs.put(None))
            while not future.done():
                self._do_job()
        except BaseException:
            self.stop.value = 1
            self._await_thread()
            raise
        finally:
            self.is_busy = False
        if self._failure:
            raise self._failure
        return future.result()

    def _do_job(self) -> None:
        try:
            job = self._jobs.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return
        if job:
            job()

    def _await_thread(self) -> None:
        """The library is using our memory until then, so not even a second Ctrl-C cuts it short."""
        while True:
            try:
                self._thread.submit(int).result()
                return
            except BaseException:
                continue

    def callback(self, kind: Any, function: Callable[..., Any]) -> Any:
        """One that runs on the library's thread. It succeeds with its result, or else True."""

        def guarded(_: object, *arguments: Any) -> Any:
            try:
                return not self.stop.value and (function(*arguments) or True) or 0
            except BaseException as failure:
                self._failure = None if self.stop.value else failure
                return 0

        return kind(guarded)

    def hand_back(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Makes it run on the caller's thread."""

        def wait_for_it(*arguments: Any) -> Any:
            results, done = [], threading.Event()

            def job() -> None:
                results.append(function(*arguments))
                done.set()

            self._jobs.put(job)
            while not done.wait(_POLL_SECONDS):
                if self.stop.value:
                    raise InterruptedError
            return results[0]

        return wait_for_it

    def close(self) -> None:
        self._thread.shutdown(wait=False)
