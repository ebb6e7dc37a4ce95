"""Keeps learning-rate schedulers with the run, through the epochs and steps that a site misses."""

from __future__ import annotations

import warnings
from typing import Any, Sequence

EPOCH, STEP = "epoch", "step"


def is_scheduler(item: Any) -> bool:
    return hasattr(item, "last_epoch") or hasattr(item, "_schedulers")


def follows_figures(scheduler: Any) -> bool:
    return hasattr(scheduler, "patience")


def count_in(state: dict[str, Any]) -> int:
    """A ChainedScheduler leaves the counting to its members."""
    return int(state.get("last_epoch", state.get("_schedulers", [{}])[0].get("last_epoch", 0)))


def _count(scheduler: Any) -> int:
    is_chain = not hasattr(scheduler, "last_epoch")
    return _count(scheduler._schedulers[0]) if is_chain else int(scheduler.last_epoch)


def advance(scheduler: Any, steps: int) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the optimizer has not stepped yet.
        for _ in range(steps):
            scheduler.step()


class Schedules:
    """A scheduler's pace is how often the loop steps it in an epoch or, where the sites keep in
    step, in a step. Until that has been seen, it is taken to be once in an epoch."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self.all = [item for item in objects if is_scheduler(item) and not follows_figures(item)]
        self._paces: dict[str, list[float]] = {}
        self._reached: dict[str, int] = {EPOCH: 0, STEP: 0}
        self._counts: dict[str, list[int]] = {}
        self._guess: list[list[float]] | None = None
        self._is_told = False

    def state(self) -> dict[str, Any]:
        return {"paces": dict(self._paces), "reached": dict(self._reached)}

    def load(self, state: dict[str, Any]) -> None:
        self._paces = {**state.get("paces", {}), **self._paces}
        self._reached = state.get("reached", {})

    def tell(self, per_epoch: list[float], per_step: list[float]) -> None:
        """For a framework, which knows."""
        self._paces, self._is_told = {EPOCH: per_epoch, STEP: per_step}, True

    def _pace(self, clock: str) -> list[float]:
        per_step = self._paces.get(STEP, [0] * len(self.all))
        per_epoch = self._paces.get(EPOCH, [1] * len(self.all))
        return per_step if clock == STEP else [e * (not s) for e, s in zip(per_epoch, per_step)]

    def begin(self, clock: str, now: int) -> None:
        reached = self._reached.get(clock, now)
        if now > reached:
            for scheduler, pace in zip(self.all, self._pace(clock)):
                advance(scheduler, int(now * pace) - int(reached * pace))
            if clock not in self._paces:
                self._guess = [self._pace(EPOCH), self._pace(STEP)]
        self._reached[clock] = now
        self._counts[clock] = [_count(scheduler) for scheduler in self.all]

    def end(self, clock: str) -> bool:
        """False if the loop has shown that the schedulers were brought up to date wrongly."""
        self._reached[clock] += 1
        if not self._is_told:
            seen = [_count(s) - before for s, before in zip(self.all, self._counts[clock])]
            self._paces[clock] = list(map(max, seen, self._paces.get(clock, seen)))
        was_right = self._guess in (None, [self._pace(EPOCH), self._pace(STEP)])
        if clock == EPOCH or not was_right:
            self._guess = None
        return was_right
