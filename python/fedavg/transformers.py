"""Federates Hugging Face's Trainer: Trainer(..., callbacks=[fedavg.transformers.Callback()])."""

from __future__ import annotations

import functools
import inspect
import itertools
import numbers
from typing import Any, Callable, Iterator, Mapping

from transformers import Trainer, TrainerCallback

from ._framework import Driver
from ._loaders import examples_of, length_of
from ._native import USAGE, Error
from ._schedules import advance
from ._site import call_on

_TIMINGS = ("epoch", "runtime", "_per_second", "_time")
_LONGEST_LIST = 32


def _numbers_in(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """compute_metrics may give one for each class, or a report in words."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, numbers.Real):
        yield name, float(value)
    elif isinstance(value, (Mapping, list, tuple)):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        found = [pair for key, item in items for pair in _numbers_in(f"{name}_{key}", item)]
        yield from found if len(found) <= _LONGEST_LIST else ()


def _figures(logs: Mapping[str, Any], prefix: str) -> dict[str, float]:
    return {
        prefix + name[len("eval_") :] if name.startswith("eval_") else name: number
        for key, value in logs.items()
        if not key.endswith(_TIMINGS)
        for name, number in _numbers_in(key, value)
    }


def _calling_trainer() -> Any:
    """A callback is not told."""
    callers = (frame.frame.f_locals.get("self") for frame in inspect.stack(0))
    return next(caller for caller in callers if isinstance(caller, Trainer))


class Callback(Driver, TrainerCallback):  # type: ignore[misc]
    """`evaluate` may be `lambda: trainer.evaluate()`, whose figures are then given plain names.

    The run decides which epochs there are and how long they are, so this takes the place of the
    Trainer's loop over them."""

    _scored: Mapping[str, int] = {}
    _wants_checkpoint = False

    def _score(self, model: Any) -> dict[str, Any]:
        assert self._evaluate
        figures = call_on(self._evaluate, model)
        return dict(figures) if "scores" in figures else {**self._scored, **_figures(figures, "")}

    def on_prediction_step(self, args: Any, *_: Any, eval_dataloader: Any, **__: Any) -> None:
        size = examples_of(eval_dataloader, args.world_size)
        self._scored = {"samples": size} if size else {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        trainer = self._trainer = _calling_trainer()
        if not hasattr(trainer, "_run_epoch"):
            raise Error(USAGE, "this Trainer has no _run_epoch(); upgrade transformers or fedavg")
        for refused in ("deepspeed", "fsdp"):
            if getattr(args, refused, None):
                raise Error(USAGE, f"a federated Trainer cannot have {refused}")
        if args.load_best_model_at_end or args.save_strategy == "best":
            raise Error(
                USAGE,
                'load_best_model_at_end and save_strategy="best" go by the site\'s own model; give'
                " evaluate= and best_by, which choose model_best.safetensors",
            )
        if state.global_step > 0:
            raise Error(USAGE, "leave out resume_from_checkpoint: the run resumes by itself")
        if not length_of(parts["train_dataloader"]):
            raise Error(USAGE, "a federated Trainer needs a training set with a length")
        wrapper = parts["optimizer"]
        keep = [parts["lr_scheduler"], getattr(wrapper, "scaler", None)]
        self._join(parts["model"], getattr(wrapper, "optimizer", wrapper), keep)
        epochs = self._loop.settings["num_epochs"]
        if args.max_steps <= 0:
            self._check_epochs(args.num_train_epochs)
        elif args.max_steps % epochs:
            self._fail(USAGE, f"max_steps must be a multiple of num_epochs, which is {epochs}")
        self._steps, state.num_train_epochs = state.max_steps // epochs, epochs
        trainer._run_epoch = functools.partial(self._run_epochs, trainer._run_epoch)

    def _run_epochs(self, run_epoch: Callable[..., None], **arguments: Any) -> None:
        trainer, loader = self._trainer, arguments["train_dataloader"]
        del trainer._run_epoch
        try:
            for turn in itertools.count():
                epoch = self._begin_epoch(loader, self._plan)
                if epoch is None:
                    break
                if turn > 0:
                    trainer.callback_handler.on_epoch_begin(
                        trainer.args, trainer.state, trainer.control
                    )
                run_epoch(**{**arguments, **self._fit_to_run(epoch, arguments)})
                if trainer.control.should_training_stop and not self._has_all_steps():
                    break
                self._end_epoch()
                self._save_if_wanted(arguments)
            self._finish()
        except BaseException as failure:
            self._loop.leave(failure)
            raise
        trainer.control.should_training_stop = True

    def _has_all_steps(self) -> bool:
        return bool(self._trainer.state.global_step >= self._trainer.state.max_steps)

    def _plan(self, _: int) -> int:
        count = len(self._loop.schedules.all)
        self._loop.schedules.tell([self._steps] * count, [self._loop.in_step] * count)
        return self._steps  # type: ignore[no-any-return]

    def _fit_to_run(self, epoch: int, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments with which the Trainer trains this epoch of the run."""
        assert self._step
        trainer, steps = self._trainer, self._step.total
        trainer.control.should_training_stop = False
        if (total := steps * trainer.state.num_train_epochs) != trainer.state.max_steps:
            self._stretch_schedule(total)
        self._count_steps()
        if not self._loop.in_step and steps == arguments["num_update_steps_per_epoch"]:
            return {"epoch": epoch}
        every = trainer.args.gradient_accumulation_steps
        return {
            "epoch": epoch,
            "train_dataloader": self._batches(arguments["train_dataloader"], epoch, every),
            "steps_in_epoch": steps * every,
            "num_update_steps_per_epoch": steps,
        }

    def _batches(self, loader: Any, epoch: int, every: int) -> Iterator[Any]:
        """From the step that the run is at, and through the loader as often as it takes."""
        assert self._step
        passes, taken = -(-self._step.total * every // len(loader)), 0
        for turn in range(epoch * passes, (epoch + 1) * passes):
            getattr(loader, "set_epoch", int)(turn)
            for batch in loader:
                taken += 1
                if self._step and taken > self._step.place * every:
                    yield batch

    def _stretch_schedule(self, total: int) -> None:
        """A site with less data takes as many steps as the largest."""
        trainer, own = self._trainer, self._trainer.lr_scheduler
        if trainer.args.max_steps > 0:
            self._fail(
                USAGE, f"in this scheme every site takes {total} steps, so set that max_steps"
            )
        trainer.state.max_steps = total
        if trainer._created_lr_scheduler and hasattr(own, "lr_lambdas"):
            trainer.lr_scheduler = None
            own.lr_lambdas = trainer.create_scheduler(total, own.optimizer).lr_lambdas
            trainer.lr_scheduler, own.last_epoch = own, own.last_epoch - 1
            advance(own, 1)

    def _count_steps(self) -> None:
        """As the run does. The Trainer's mean losses leave out those that it has not taken."""
        assert self._step and self._loop.epoch is not None
        trainer = self._trainer
        missed = self._loop.epoch * self._step.total + self._step.place - trainer.state.global_step
        trainer.state.global_step += missed
        trainer._globalstep_last_logged += missed
        trainer._initial_global_step += missed

    def _hold_back_checkpoint(self, control: Any) -> None:
        """It would be of the site's own model."""
        self._wants_checkpoint |= control.should_save
        control.should_save = False

    def _save_if_wanted(self, arguments: Mapping[str, Any]) -> None:
        trainer = self._trainer
        if self._wants_checkpoint:
            trainer._save_checkpoint(arguments["model"], arguments["trial"])
            trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
        self._wants_checkpoint = False

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.epoch = state.global_step * state.num_train_epochs / state.max_steps
        self._hold_back_checkpoint(control)
        if self._after_step():
            self._count_steps()
        else:
            control.should_epoch_stop = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._hold_back_checkpoint(control)

    def on_log(self, *_: Any, logs: Mapping[str, Any], **__: Any) -> None:
        self._log(_figures(logs, "validation_"))
