"""Federates Lightning's Trainer: Trainer(callbacks=[fedavg.lightning.Callback()])."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

from ._framework import Driver
from ._native import USAGE, Error

# It comes under two names, whose classes cannot be mixed.
if "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import Callback as _Base
else:
    from lightning.pytorch import Callback as _Base

_VALIDATION = re.compile(r"^(val(id(ation)?)?[_/])?")


class Callback(Driver, _Base):  # type: ignore[misc]
    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.ckpt_path:
            raise Error(USAGE, "leave out ckpt_path: the run resumes by itself")
        if math.isinf(trainer.num_training_batches):
            raise Error(USAGE, "a stream of batches needs a whole number as limit_train_batches")
        loop = trainer.fit_loop.epoch_loop
        keep = [
            *trainer.optimizers[1:],
            *(config.scheduler for config in trainer.lr_scheduler_configs),
            getattr(trainer.precision_plugin, "scaler", None),
            loop.automatic_optimization.optim_progress,  # These two make global_step.
            loop.manual_optimization.optim_step_progress,
        ]
        steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        optimizer = trainer.optimizers[0] if trainer.optimizers else None
        self._join(module, optimizer, keep, trainer.train_dataloader, trainer.max_epochs, steps)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._log_epoch(trainer)
        if (epoch := self._begin_epoch()) is None:
            raise StopIteration  # Lightning's loops end on it.
        self._seen = dict(trainer.callback_metrics)
        self._of_steps: set[str] = set()
        progress = trainer.fit_loop.epoch_progress.current
        progress.ready, progress.started = epoch + 1, epoch
        progress.processed = progress.completed = epoch
        sampler = getattr(trainer.train_dataloader, "sampler", None)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)  # type: ignore[union-attr]

    def on_train_batch_start(self, *_: Any) -> None:
        if not self._has_step:
            raise StopIteration

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        every = trainer.accumulate_grad_batches
        has_loss = isinstance(outputs, dict) and "loss" in outputs
        figures = {"loss": outputs["loss"] * every} if has_loss else {}  # It has been divided.
        figures.update(self._newly_logged(trainer))
        self._of_steps.update(figures)
        self._log(figures)
        if (index + 1) % every == 0 or index + 1 == trainer.num_training_batches:
            self._after_step()

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        figures = self._newly_logged(trainer)
        self._log({_VALIDATION.sub("validation_", name): figures[name] for name in figures})

    def _log_epoch(self, trainer: Any) -> None:
        """Lightning has these only after its last hook of the epoch."""
        figures = self._newly_logged(trainer)
        self._log({name: figures[name] for name in figures if name not in self._of_steps})

    def _newly_logged(self, trainer: Any) -> dict[str, Any]:
        """Lightning goes on listing an old value, each time as a new view of the same memory."""
        if not self._in_epoch:
            return {}
        before, self._seen = self._seen, dict(trainer.callback_metrics)
        return {
            name: value
            for name, value in self._seen.items()
            if (name not in before or value.data_ptr() != before[name].data_ptr())
            and name not in ("epoch", "step")
            and f"{name}_step" not in self._seen  # Then it repeats that, or name_epoch.
        }

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._log_epoch(trainer)
        self._finish(is_cut_off=True)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if hasattr(self, "_loop"):
            self._loop.leave(exception)
