"""Epochs and steps, for whoever owns the loop: a Worker's generators, or a framework."""

from __future__ import annotations

import ctypes
import operator
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Mapping, NamedTuple

from . import _arrays, _native
from ._checks import Snapshot
from ._loaders import examples_of, length_of
from ._member import Member
from ._native import FAILED, USAGE, Error, checked, library
from ._schedules import EPOCH, STEP

if TYPE_CHECKING:
    from ._private import Clipper


class Step(NamedTuple):
    place: int
    total: int
    begins_round: bool
    resets_optimizer: bool
    mu: float
    offsets: dict[str, Any]


def _next_step(run: Any) -> Step | None:
    step = _native.Step()
    if not library.fedavg_next_step(run, step):
        return None
    items = _native.items_of(step.offsets) if step.begins_round else []
    # Borrowed: Steps reads them only inside an epoch, and a copy would be as large as the model.
    offsets = {item.name.decode(): _arrays.wrap(item, None) for item in items}
    return Step(
        step.index, step.count, step.begins_round, step.resets_optimizer, step.proximal_mu, offsets
    )


def _draw_batch(run: Any) -> tuple[list[int], int]:
    batch = _native.Batch()
    checked(library.fedavg_draw_batch, run, batch)
    return batch.indices[: batch.count], batch.seed


def _next_epoch(run: Any) -> int | None:
    epoch = ctypes.c_int64()
    checked(library.fedavg_next_epoch, run, epoch)
    return None if epoch.value < 0 else epoch.value


def _count(name: str, value: Any) -> int:
    try:
        return min(operator.index(value), 2**63 - 1)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None


class Loop(Member):
    def _start(self) -> None:
        self._by_gradients = self.settings["exchange"] == "gradients"
        self.in_step: bool = (
            self.settings["local_steps"] > 0
            or self._by_gradients
            or self.settings["topology"] != "star"
        )
        self._quick = not self.in_step and not self.settings["validate_every"]
        self._has_begun = False
        self._is_void = False  # The epoch was trained at a wrong rate, and has to come again.
        self._follows_loader: bool | None = None
        self.epoch: int | None = None
        self.round: int | None = None
        self._scale: float | None = None
        self.schedules = self.kept.schedules
        self.id: int = self.site.call(library.fedavg_id, quick=True)
        self.next_epoch()

    @property
    def is_busy(self) -> bool:
        return self.site.is_busy

    @property
    def has_left(self) -> bool:
        return self.site.has_left

    def check_joined(self) -> None:
        self.site.check_joined()

    def next_epoch(self) -> int | None:
        self.steps.is_active = self._has_begun = self._is_void = False
        epoch: int | None = self.site.call(_next_epoch)
        self.epoch = epoch
        self._note_round()
        return epoch

    def _note_round(self) -> None:
        """Noted, so that one rank can ask without the others."""
        number = self.site.call(library.fedavg_round, quick=True)
        self.round = None if number < 0 else number

    def open_epoch(self, samples: int) -> None:
        """Before any of the user's code for it."""
        self.checks.begin_epoch(self._is_resumed)
        self.schedules.begin(EPOCH, self.epoch or 0)
        self._has_loader = self._has_batches = False
        self.steps.is_barred = self.in_step
        self._samples = _count("samples", samples)
        self._first_random = self._first_random if self.epoch else self.kept.random.state()
        self._marks = {"epoch": self.kept.random.state()} if self.in_step else {}
        if not self.in_step:  # Then the loop need not go through batches().
            self.begin_epoch(0)
            self.next_step()

    def begin_epoch(self, steps: int) -> None:
        self.call(library.fedavg_begin_epoch, self._samples, steps, quick=self._quick)
        self._has_begun = True

    def next_step(self) -> Step | None:
        step: Step | None = None if self._is_void else self.site.call(_next_step, self._quick)
        self.steps.is_active = step is not None or not self.in_step
        self.steps.is_barred = not self.steps.is_active
        if step and step.begins_round:
            self._note_round()
            if step.resets_optimizer:
                self.kept.reset_optimizer()
            self.steps.begin_round(step.mu, step.offsets)
        if step and self.in_step:
            self.schedules.begin(STEP, (self.epoch or 0) * step.total + step.place)
        self._begins_round = bool(step and step.begins_round)
        self._scale = self._loss_scale()
        return step

    def _loss_scale(self) -> float | None:
        scaler = self.kept.scaler if self._by_gradients else None
        return None if scaler is None else scaler.get_scale()

    def _ensure_step(self) -> None:
        """After an overflow a GradScaler passes over the step, but the others are waiting."""
        if self._scale is None or (self._loss_scale() or 0) >= self._scale:
            raise Error(
                USAGE,
                "with exchange: gradients each batch must end in optimizer.step(). To accumulate,"
                " make each batch a list of smaller ones; and put any GradScaler in keep",
            )
        self.kept.optimizer.zero_grad()
        self.kept.optimizer.step()

    def after_step(self) -> None:
        if self._by_gradients and not self.steps.taken:
            self._ensure_step()
        if self.in_step:  # Then a round may end here.
            if not self.schedules.end(STEP):
                self._is_void = True
                return
            if self._begins_round or self._clipper:
                self.checks.before_delivery(has_ended=False)
        rate, self.steps.rate, self.steps.taken = self.steps.rate, 0, 0
        self.call(library.fedavg_after_step, rate, quick=self._quick)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.model.tensors())

    def is_still(self, snapshot: Snapshot) -> bool:
        return not snapshot.changed(self.model.tensors())

    def check_was_trained(self) -> None:
        """With batches(), the run may have had no step for us."""
        if not self._has_batches and not self.in_step:
            self.checks.check_was_trained()

    def end_epoch(self) -> None:
        if not self._has_begun:
            raise Error(USAGE, "in this scheme workers keep in step, so the loop needs batches()")
        if self.steps.taken and self.settings["strategy"] == "scaffold" and not self.in_step:
            self.begin_epoch(0)  # It goes by the rates of all steps, also of those outside batches.
            self.after_step()
        self.steps.is_active, self.steps.taken, self.steps.rate = False, 0, 0
        self._marks, self._resumed, self.steps.is_barred = {}, {}, False
        if not self._is_void and self.schedules.end(EPOCH):
            self.checks.before_delivery(has_ended=True)
            self.call(library.fedavg_end_epoch)

    def _passes(self, loader: Iterable[Any], start: int) -> Iterator[Any]:
        """A loader that is shorter than the epoch is gone through again."""
        while True:
            self._marks.update({"pass": self.kept.random.state(), "start": start})
            before = start
            for start, batch in enumerate(loader, before + 1):  # noqa: B007
                yield batch
            if start == before:
                raise Error(FAILED, f"the loader has no batch for step {start + 1}")

    def batches(self, loader: Iterable[Any], steps: int | None) -> Iterator[Any]:
        if self.in_step and self._has_batches:
            raise Error(
                USAGE,
                "in this scheme an epoch has one loop over batches(); chain the loaders, and give"
                " their total as steps=",
            )
        self._has_batches = True
        if self._clipper:
            return self._drawn_batches(self._clipper, loader, steps)
        return self._loaded_batches(loader, steps)

    def _drawn_batches(self, clipper: Clipper, loader: Any, steps: int | None) -> Iterator[Any]:
        usual = clipper.begin_epoch(loader, self._samples)
        self.begin_epoch(usual if steps is None else _count("steps", steps))
        while self.next_step():
            with clipper.step(loader, *self.site.call(_draw_batch, quick=True)) as batch:
                yield batch
            self.after_step()

    def check_data(self, loader: Any) -> None:
        check = getattr(getattr(loader, "dataset", None), "check_fedavg_settings", None)
        if check:
            check(self.settings)

    def _weigh(self, loader: Any) -> None:
        """If `samples` was the size of the epoch's first loader, it goes on being that."""
        size, whole = (
            examples_of(loader, self.ranks.count),
            length_of(getattr(loader, "dataset", 0)),
        )
        if self._has_loader or not size:
            return
        if self._follows_loader is None:
            if size < whole == self._samples:
                raise Error(
                    USAGE, f"the loader's sampler takes {size} of {whole}; give samples={size}"
                )
            self._follows_loader = size == self._samples
        self._has_loader, self._samples = True, size if self._follows_loader else self._samples

    def _loaded_batches(self, loader: Iterable[Any], steps: int | None) -> Iterator[Any]:
        self.check_data(loader)
        self._weigh(loader)
        self.kept.random.adopt(loader)
        length = length_of(loader)
        self.begin_epoch(length if steps is None else _count("steps", steps))
        resumed, self._resumed = self._resumed, {}
        fetched = resumed.get("start", 0)
        if "pass" in resumed:
            self.kept.random.resume(resumed["pass"], loader)
        source = self._passes(loader, fetched) if self.in_step else iter(loader)
        end = object()
        while step := self.next_step():
            for _ in range(step.place - fetched):
                next(source)
            if resumed:
                self.kept.random.resume(resumed["now"], loader)
            resumed, fetched = {}, step.place + 1
            if (batch := next(source, end)) is end:
                return
            yield batch
            self.after_step()
        # A loader may have work to do at its end, as in a plain loop.
        is_through = not self.in_step and steps in (None, length) and fetched == length
        if is_through and next(source, end) is not end and steps is None:
            raise Error(USAGE, f"the loader has more than its len() of {length}; give steps=0")

    def by_whole_rounds(self) -> None:
        self.call(library.fedavg_by_whole_rounds, quick=True)

    def open_round(self) -> None:
        """A loop may train at once, and end with exchange()."""
        if self.epoch is not None and not self.in_step and not self._clipper:
            self.schedules.begin(EPOCH, self.epoch)
            self.steps.begin_round(0, {})
            self.steps.is_active = True

    def exchange(self, samples: int) -> None:
        self.by_whole_rounds()
        self.call(library.fedavg_begin_epoch, _count("samples", samples), 0, quick=True)
        self.checks.before_delivery(has_ended=True)
        self.schedules.end(EPOCH)
        self.call(library.fedavg_end_epoch)
        self.next_epoch()
        self.open_round()

    def log(self, figures: Mapping[str, Any]) -> None:
        self.site.log(figures)
