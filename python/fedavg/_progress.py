"""What a simulation shows while it runs."""

from __future__ import annotations

import os
import sys
import time
from typing import Any, Callable

from ._arrays import Received
from ._native import checked, library

# Of the workers' events, those that the bar makes needless.
_ROUTINE = {"training_started", "epoch_ended", "evaluated", "finished", "waiting", "blocked"}
_SHOWN_FIGURES = 3
_SECONDS_BETWEEN_LINES = 10


def read_progress(place: str, after: int) -> dict[str, Any]:
    """Empty until the run has begun."""
    return Received(checked(library.fedavg_py_progress, os.fsencode(place), after)).metadata


def _figures(metrics: dict[str, Any]) -> dict[str, Any]:
    training = {f"training_{name}": value for name, value in metrics.get("training", {}).items()}
    return {
        name: float("nan") if value is None else value
        for name, value in {**metrics, **training}.items()
        if (value is None or isinstance(value, (int, float)))
        and name not in ("pictures", "samples")
    }


class Progress:
    def __init__(
        self,
        place: str,
        epochs: int,
        on_round: Callable[[dict[str, Any]], object] | None,
        has_bar: bool,
    ) -> None:
        self._place, self._epochs, self._on_round, self._has_bar = place, epochs, on_round, has_bar
        self._is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._said: set[str] = set()
        self._bar = self._drawn = ""
        self._first: tuple[float, int] | None = None  # When which epoch was seen to end.
        self._printed_at = time.monotonic()
        self.round = -1

    def say(self, event: str, text: str) -> None:
        """Every process tells of the same things."""
        if event not in _ROUTINE and text not in self._said:
            self._said.add(text)
            self._draw("")
            print(f"fedavg: {text}", file=sys.stderr, flush=True)
            self._draw(self._bar)

    def _draw(self, line: str) -> None:
        if self._is_live and line != self._drawn:
            print(
                f"\r{line:{len(self._drawn)}}",
                end="" if line else "\r",
                file=sys.stderr,
                flush=True,
            )
            self._drawn = line

    def _describe(self, figures: dict[str, Any]) -> str:
        now, epoch = time.monotonic(), figures["epoch"]
        then, first = self._first = self._first or (now, epoch)
        names = sorted(
            figures.keys() - {"round", "epoch"},
            key=lambda k: (k not in ("accuracy", "loss"), k != "training_loss", k),
        )
        shown = ", ".join(f"{name} {figures[name]:.4g}" for name in names[:_SHOWN_FIGURES])
        left = round((now - then) / max(epoch - first, 1) * (self._epochs - epoch))
        bar = "#" * (12 * epoch // self._epochs)
        return f"epoch {epoch}/{self._epochs} [{bar:12}] {shown}" + (
            f", {left // 60}:{left % 60:02} left" if left > 0 else ""
        )

    def look(self) -> None:
        rounds = [
            _figures(metrics)
            for metrics in read_progress(self._place, self.round).get("metrics", [])
        ]
        for figures in rounds:
            self.round = figures["round"]
            if self._on_round:
                self._on_round(dict(figures))
        if rounds and self._has_bar:
            self._bar = self._describe(rounds[-1])
            self._draw(self._bar)
            if not self._is_live and time.monotonic() > self._printed_at + _SECONDS_BETWEEN_LINES:
                self.close()

    def close(self) -> None:
        """Leaves the bar standing."""
        if self._bar:
            print("" if self._is_live else self._bar, file=sys.stderr, flush=True)
        self._bar, self._drawn, self._printed_at = "", "", time.monotonic()
