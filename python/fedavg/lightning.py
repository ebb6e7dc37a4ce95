"""Federates Lightning's Trainer: Trainer(callbacks=[fedavg.lightning.Callback()])."""

from __future__ import annotations

import functools
import math
import re
import sys
from typing import Any, Mapping

from torch.utils._pytree import tree_leaves

from ._checks import Snapshot
from ._framework import Driver
from ._loaders import examples_of
from ._native import USAGE, Error
from ._site import call_on

# It comes under two names, whose classes cannot be mixed.
if "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import Callback as _Base
else:
    from lightning.pytorch import Callback as _Base

_VALIDATION = re.compile(r"^(val(id(ation)?)?[_/])?")
_OWN_CHECKPOINT = (
    "a checkpoint inside an epoch, or one that monitors a figure, goes by the site's own model."
    " Save after whole epochs; evaluate= and best_by choose model_best.safetensors"
)


def _of_kind(trainer: Any, *names: str) -> list[Any]:
    """Its callbacks of these classes."""
    return [c for c in trainer.callbacks if {k.__name__ for k in type(c).__mro__} & set(names)]


class _Finetuning:
    """A finetuning callback acts in certain epochs, which a site may miss or have behind it."""

    def __init__(self, callback: Any, trainer: Any) -> None:
        self._callback, self._trainer, self._next = callback, trainer, 0

    def catch_up(self, epoch: int) -> None:
        for missed in range(self._next, epoch):
            for optimizer in self._trainer.optimizers:
                self._callback.finetune_function(self._trainer.lightning_module, missed, optimizer)
        self._next = epoch

    def begin(self, epoch: int) -> None:
        self.catch_up(epoch)
        self._next = epoch + 1

    def state_dict(self) -> dict[str, Any]:
        rates = {k: v for k, v in vars(self._callback).items() if k.startswith("previous_")}
        return {"next": self._next, "rates": rates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.catch_up(state["next"])
        vars(self._callback).update(state["rates"])


class Callback(Driver, _Base):  # type: ignore[misc]
    """`evaluate` may be `lambda: trainer.validate()`."""

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        if stage != "fit":
            return
        for callback in _of_kind(trainer, "StochasticWeightAveraging", "WeightAveraging"):
            raise Error(
                USAGE,
                f"{type(callback).__name__} would put the site's own average in place of the"
                " combined model; leave it out, or use strategy: fedavgm",
            )
        for callback in _of_kind(trainer, "ModelCheckpoint"):
            if callback.monitor not in (None, "epoch", "step") or not callback.every_n_epochs:
                raise Error(USAGE, _OWN_CHECKPOINT)
            callback._save_on_train_epoch_end = True

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        """The other callbacks must find the run's epoch and model."""
        trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: callback is not self)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.ckpt_path:
            raise Error(USAGE, "leave out ckpt_path: the run resumes by itself")
        if math.isinf(trainer.num_training_batches):
            raise Error(USAGE, "a stream of batches needs a whole number as limit_train_batches")
        self._trainer, loop = trainer, trainer.fit_loop.epoch_loop
        self._finetuning = [_Finetuning(c, trainer) for c in _of_kind(trainer, "BaseFinetuning")]
        keep = [
            *trainer.optimizers[1:],
            *(config.scheduler for config in trainer.lr_scheduler_configs),
            getattr(trainer.precision_plugin, "scaler", None),
            loop.automatic_optimization.optim_progress,  # These two make global_step.
            loop.manual_optimization.optim_step_progress,
            *self._finetuning,
        ]
        self._join(module, trainer.optimizers[0] if trainer.optimizers else None, keep)
        self._check_epochs(trainer.max_epochs)

    def _score(self, model: Any) -> Mapping[str, Any]:
        """A trainer that is fitting cannot validate or test, so another stands in for it."""
        assert self._evaluate
        trainer, self._scored = self._trainer, 0
        for name in ("validate", "test"):
            setattr(trainer, name, functools.partial(self._run_aside, name))
        try:
            figures = call_on(self._evaluate, model)
        finally:
            del trainer.validate, trainer.test
        if isinstance(figures, list):
            figures = {name: value for of_loader in figures for name, value in of_loader.items()}
        is_counted = self._scored and isinstance(figures, Mapping)
        return {"samples": self._scored, **figures} if is_counted else figures

    def _run_aside(self, name: str, model: Any = None, dataloaders: Any = None, **rest: Any) -> Any:
        trainer, module = self._trainer, self._trainer.lightning_module
        if dataloaders is None and "datamodule" not in rest:
            if trainer.datamodule:
                rest["datamodule"] = trainer.datamodule
            elif name == "validate":
                dataloaders = trainer.val_dataloaders
        device = module.device
        other = type(trainer)(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            precision=trainer.precision,
            limit_val_batches=trainer.limit_val_batches or None,
            inference_mode=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        try:
            figures = getattr(other, name)(module, dataloaders, **{"verbose": False, **rest})
        finally:
            module.to(device).trainer = trainer
            if trainer.datamodule:
                trainer.datamodule.trainer = trainer
        loaders = other.val_dataloaders if name == "validate" else other.test_dataloaders
        self._scored = sum(examples_of(loader, 1) for loader in tree_leaves(loaders))
        return figures

    def _plan(self, epoch: int) -> int:
        trainer, schedules = self._trainer, self._loop.schedules
        self._every = trainer.accumulate_grad_batches
        for callback in _of_kind(trainer, "GradientAccumulationScheduler"):
            self._every = callback.get_accumulate_grad_batches(epoch)
        steps = self._steps = math.ceil(trainer.num_training_batches / self._every)
        configs = [c for c in trainer.lr_scheduler_configs if c.scheduler in schedules.all]
        if trainer.lightning_module.automatic_optimization and len(configs) == len(schedules.all):
            per_step = [(config.interval == "step") / config.frequency for config in configs]
            schedules.tell(
                [pace * steps or 1 / config.frequency for pace, config in zip(per_step, configs)],
                [pace * self._loop.in_step for pace in per_step],
            )
        return steps  # type: ignore[no-any-return]

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._log_epoch(trainer)
        if (epoch := self._begin_epoch(trainer.train_dataloader, self._plan)) is None:
            raise StopIteration  # Lightning's loops end on it.
        if self._step and self._step.total > self._steps:
            self._fail(
                USAGE,
                f"in this scheme every site takes {self._step.total} steps in an epoch, but the"
                f" trainer has {self._steps}; repeat some data, or use Worker.batches()",
            )
        for finetuning in self._finetuning:
            finetuning.begin(epoch)
        self._seen = dict(trainer.callback_metrics)
        self._of_steps: set[str] = set()
        progress = trainer.fit_loop.epoch_progress.current
        progress.ready, progress.started = epoch + 1, epoch
        progress.processed = progress.completed = epoch
        sampler = getattr(trainer.train_dataloader, "sampler", None)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)  # type: ignore[union-attr]

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if trainer.accumulate_grad_batches != self._every:
            self._fail(USAGE, "change accumulate_grad_batches by GradientAccumulationScheduler")
        if not self._step:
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

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        """The round ends first, so that the checkpoint has the combined model."""
        if not self._in_epoch or self._loop.has_left:
            return
        if self._step:
            self._fail(USAGE, _OWN_CHECKPOINT)
        self._log_epoch(trainer)
        self._end_epoch()
        checkpoint["state_dict"] = module.state_dict()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._log_epoch(trainer)
        self._finish()
        self._final = Snapshot(dict(module.named_parameters()))

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        if hasattr(self, "_final") and self._final.changed(dict(module.named_parameters())):
            raise Error(USAGE, "a callback or hook has replaced the run's final model by its own")

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if hasattr(self, "_loop"):
            self._loop.leave(exception)
