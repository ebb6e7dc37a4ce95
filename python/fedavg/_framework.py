"""What the callbacks share. A framework owns its loop, and takes its data in its own order."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping, Sequence

from ._loaders import examples_of
from ._loop import Loop, Step
from ._native import FAILED, USAGE, Error
from ._ranks import whole_world

_ON_STOPPING = "start it again to resume. To end early, give evaluate= and set patience"


class Driver:
    """Takes Worker's arguments after the model. The optimizer, its scheduler and any gradient
    scaler are found and kept. `samples` defaults to as many as the loader draws from."""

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
        test: Callable[..., Mapping[str, Any]] | None = None,
        aggregate: Callable[..., Any] | None = None,
        agree: Mapping[str, Any] | None = None,
        samples: int | None = None,
    ) -> None:
        self._config, self._optimizer, self._keep = config, optimizer, keep
        self._evaluate, self._given_samples = evaluate, samples
        self._arguments: dict[str, Any] = {
            "id": id,
            "settings": settings,
            "share": share,
            "test": test,
            "aggregate": aggregate,
            "agree": agree,
        }
        self._in_epoch = False
        self._step: Step | None = None

    def _join(self, model: Any, optimizer: Any, keep: list[Any]) -> None:
        if self._optimizer not in (None, optimizer):
            raise Error(USAGE, "optimizer= is not the one that trains the model; leave it out")
        found = [item for item in keep if item is not None]
        self._in_epoch, self._step = False, None
        self._loop = Loop(
            model,
            self._config,
            whole_world(),
            optimizer=optimizer,
            keep=found + [item for item in self._keep if all(item is not own for own in found)],
            evaluate=self._evaluate and self._score,
            **self._arguments,
        )

    def _score(self, model: Any) -> Mapping[str, Any]:
        raise NotImplementedError

    def _check_epochs(self, epochs: float) -> None:
        if epochs != (wanted := self._loop.settings["num_epochs"]):
            self._fail(USAGE, f"the trainer is set to {epochs} epochs, but num_epochs is {wanted}")

    def _fail(self, status: int, message: str) -> None:
        error = Error(status, message)
        self._loop.leave(error)
        raise error

    def _end_epoch(self) -> int | None:
        """As late as can be, so that all that the framework does after an epoch is saved."""
        if self._in_epoch:
            self._in_epoch, self._step = False, None
            self._loop.end_epoch()
        return self._loop.next_epoch()

    def _begin_epoch(self, loader: Any, plan: Callable[[int], int]) -> int | None:
        """`plan` is told the epoch, and gives its steps."""
        samples = self._given_samples or examples_of(loader, self._loop.ranks.count)
        if not samples:
            self._fail(USAGE, "the training set has no length; give samples=")
        self._loop.check_data(loader)
        while (epoch := self._end_epoch()) is not None:
            steps = plan(epoch)
            self._loop.open_epoch(samples)
            self._loop.begin_epoch(steps)
            self._in_epoch, self._step = True, self._loop.next_step()
            if self._step:
                break
        return epoch

    def _after_step(self) -> bool:
        """Whether the epoch goes on."""
        if self._step:
            self._loop.after_step()
            self._step = self._loop.next_step()
        return self._step is not None

    def _log(self, figures: Mapping[str, Any]) -> None:
        if self._in_epoch and not self._loop.is_busy:
            self._loop.log(figures)

    def _finish(self) -> None:
        if self._step:
            self._fail(FAILED, f"the trainer was stopped inside an epoch; {_ON_STOPPING}")
        if (epoch := self._end_epoch()) is not None:
            self._fail(
                FAILED,
                f"the trainer has ended, but epoch {epoch + 1} is still to be trained;"
                f" {_ON_STOPPING}",
            )
        self._loop.leave()
