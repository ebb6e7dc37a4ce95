"""The worker, as a user's own loop sees it."""

from __future__ import annotations

import os
import warnings
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence, TypeVar

from ._data import size_of
from ._loop import Loop
from ._method import Method, traits_of
from ._native import USAGE, Error
from ._ranks import ranks_of
from ._site import Update
from ._training import check_default_training
from ._turns import take_turns

Batch = TypeVar("Batch")


class Worker:
    """One participant. Creating it joins or resumes the run, and loads the model to train from.

    model:     a torch.nn.Module, also compiled or parallel; or a dict, list or tree of arrays.
    id:        without one it comes from FEDAVG_ID, the scheduler or a prompt.
    optimizer: is saved with each round, and has its steps corrected as the scheme asks.
    settings:  override the config's keys.
    keep:      is saved likewise: anything with state_dict(), dicts, and random generators.
    share:     "all", or "trainable" for only the layers that require gradients.
    evaluate:  scores each combined model on this site's data, as {"samples": n, "loss": ...};
               or for a classifier as {"scores": probabilities, "targets": ..., "groups": patients}.
    test:      the same on the test data, for the final model alone.
    aggregate: takes the place of the mean, as aggregate(name, parent, updates) -> tensor.
    agree:     facts that must be equal at all sites, such as the classes or the tokenizer.
    method:    a fedavg.Method, as in a simulation. If it has a train of its own, call run().
    """

    def __init__(
        self,
        model: Any,
        config: str | os.PathLike[str] | None = "config.yml",
        *,
        id: int | None = None,
        optimizer: Any = None,
        settings: Mapping[str, object] | None = None,
        keep: Sequence[Any] = (),
        share: str = "all",
        evaluate: Callable[..., Mapping[str, Any]] | None = None,
        test: Callable[..., Mapping[str, Any]] | None = None,
        aggregate: Callable[[str, Any, list[Update]], Any] | None = None,
        agree: Mapping[str, Any] | None = None,
        method: Method | None = None,
    ) -> None:
        self._in_epoch = False
        self._loop = Loop(
            model,
            config,
            ranks_of(model, id),
            id=id,
            optimizer=optimizer,
            settings=settings,
            keep=keep,
            share=share,
            evaluate=evaluate,
            test=test,
            aggregate=aggregate,
            agree=agree,
            method=method,
            draws_batches=True,
        )
        if self._loop.model.given is not model or isinstance(model, tuple):
            self._loop.leave()
            raise TypeError("a Worker changes its model in place, so give it a dict or a list")
        self._loop.open_round()

    def run(self, data: Any) -> None:
        """Trains on this site's data until the run is finished, as simulate() does for a client."""
        if self._loop.ranks.count > 1:
            raise Error(USAGE, "run() is for a site of one process; loop over epochs()")
        if not traits_of(self._loop.method).trains:
            check_default_training(self._loop.model.given, self._loop.settings)
        take_turns(self._loop, lambda _: data, size_of(data, "the site"))
        self._loop.round = None

    def _check_trains_itself(self) -> None:
        if traits_of(self._loop.method).trains:
            raise Error(
                USAGE, "the method has a train of its own, so call run(data) in place of a loop"
            )

    @property
    def id(self) -> int:
        return self._loop.id

    @property
    def round(self) -> int | None:
        """The round to train, from 0; None once the run is finished."""
        self._loop.check_joined()
        return self._loop.round

    def epochs(self, samples: int) -> Iterator[int]:
        """Yields each epoch that is left to train, from 0. `samples` is this site's weight.

        An epoch is passed over if this site is not drawn for it, and comes again if it has to be
        repeated. After the last, the model is the final one.
        """
        self._check_trains_itself()
        first = self._loop.snapshot() if self._loop.epoch == 0 else None
        while (epoch := self._loop.next_epoch()) is not None:
            self._loop.open_epoch(samples)
            self._in_epoch = True
            yield epoch
            self._in_epoch = False
            self._loop.check_was_trained()
            self._loop.end_epoch()
        if first and self._loop.is_still(first):  # No refusal, since a run may only evaluate.
            warnings.warn(
                "the final model looks like the first; write what is trained into the model that"
                " the worker was given",
                stacklevel=2,
            )

    def batches(self, loader: Iterable[Batch], steps: int | None = None) -> Iterator[Batch]:
        """Yields as many batches as the scheme needs. `steps` stands in for len(loader).

        Under privacy: example they are drawn from the loader's data set, and vary in size.
        """
        if not self._in_epoch:
            raise Error(USAGE, "batches() belongs inside a loop over epochs()")
        return self._loop.batches(loader, steps)

    def log(self, **figures: Any) -> None:
        """Notes numbers about the training. Their means go into the round's record."""
        self._loop.log(figures)

    def rounds(self, samples: int) -> Iterator[int]:
        """Yields each round that is left to train, and exchanges after it. Unlike epochs(), it
        refuses the settings that work within a round."""
        self._loop.by_whole_rounds()
        return self.epochs(samples)

    def exchange(self, samples: int) -> None:
        """Delivers the model, trained on so many examples, and loads the combined one."""
        self._check_trains_itself()
        self._loop.exchange(samples)

    def leave(self) -> None:
        self._loop.leave()

    def __del__(self) -> None:
        if hasattr(self, "_loop") and not self._loop.is_busy:
            self._loop.leave()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        self._loop.leave(failure)
        if self._in_epoch and failure is None:
            warnings.warn(
                "the loop was left inside an epoch, so the run is not finished and the model is"
                " this site's own; start it again to resume",
                stacklevel=2,
            )
