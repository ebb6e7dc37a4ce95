"""What the callbacks share. A framework owns its loop, and takes its data in its own order."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping, Sequence

from ._loop import Loop
from ._native import FAILED, USAGE, Error
from ._ranks import whole_world


class Driver:
    """Takes Worker's arguments after the model. The optimizer, its scheduler and any gradient
    scaler are found and kept. `samples` defaults to the length of the training set."""

    def __init__(
        self,
        config: str | os.PathLike[str] | None = "config.yml",
        *,
        id: int | None = None,
        optimizer: Any = None,
        settings: Mapping[str, object] | None = None,
        keep: Sequence[Any] = (),
        share: str = "all",
        evaluate: Callable[..., Mapping[str, Any]] | None = None,
        aggregate: Callable[..., Any] | None = None,
        samples: int | None = None,
    ) -> None:
        self._config, self._optimizer, self._keep = config, optimizer, keep
        self._evaluate, self._given_samples = evaluate, samples
        self._arguments: dict[str, Any] = {
            "id": id,
            "settings": settings,
            "share": share,
            "aggregate": aggregate,
        }
        self._in_epoch = self._has_step = False

    def _join(
        self, model: Any, optimizer: Any, keep: list[Any], loader: Any, epochs: int, steps: int
    ) -> None:
        if self._optimizer not in (None, optimizer):
            raise Error(USAGE, "optimizer= is not the one that trains the model; leave it out")
        try:
            self._samples = self._given_samples or len(loader.dataset)
        except (AttributeError, TypeError):
            raise Error(USAGE, "the training set has no length; give samples=") from None
        found = [item for item in keep if item is not None]
        self._steps, self._in_epoch = steps, False
        self._loop = Loop(
            model,
            self._config,
            whole_world(),
            optimizer=optimizer,
            keep=found + [item for item in self._keep if all(item is not own for own in found)],
            evaluate=self._evaluate,
            **self._arguments,
        )
        wanted = self._loop.settings["num_epochs"]
        if epochs != wanted:
            self._fail(USAGE, f"the trainer is set to {epochs} epochs, but num_epochs is {wanted}")

    def _fail(self, status: int, message: str) -> None:
        error = Error(status, message)
        self._loop.leave(error)
        raise error

    def _end_epoch(self) -> int | None:
        """As late as can be, so that all that the framework does after an epoch is saved."""
        if self._in_epoch:
            self._in_epoch = self._has_step = False
            self._loop.end_epoch()
        return self._loop.next_epoch()

    def _begin_epoch(self) -> int | None:
        while (epoch := self._end_epoch()) is not None:
            self._loop.open_epoch(self._samples)
            self._loop.begin_epoch(self._steps)
            self._in_epoch = True
            if step := self._loop.next_step():
                if step.total > self._steps:
                    self._fail(
                        USAGE,
                        f"in this scheme every site takes {step.total} steps in an epoch, but the"
                        f" trainer has {self._steps}; repeat some data, or use Worker.batches()",
                    )
                self._has_step = True
                break
        return epoch

    def _after_step(self) -> bool:
        """Whether the epoch goes on."""
        if self._has_step:
            self._loop.after_step()
            self._has_step = self._loop.next_step() is not None
        return self._has_step

    def _log(self, figures: Mapping[str, Any]) -> None:
        if self._in_epoch and not self._loop.is_busy:
            self._loop.log(figures)

    def _finish(self, is_cut_off: bool) -> None:
        if is_cut_off and self._has_step:
            self._fail(FAILED, "the trainer was stopped inside an epoch; start it again to resume")
        if (epoch := self._end_epoch()) is not None:
            self._fail(
                FAILED,
                f"the trainer has ended, but epoch {epoch + 1} is still to be trained;"
                " start it again to resume",
            )
        self._loop.leave()
