"""Federates Hugging Face's Trainer: Trainer(..., callbacks=[fedavg.transformers.Callback()])."""

from __future__ import annotations

from typing import Any, Mapping

from transformers import TrainerCallback

from ._framework import Driver
from ._native import USAGE, Error
from ._site import call_on

_TIMINGS = ("epoch", "runtime", "_per_second", "_time")


def _figures(logs: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {
        prefix + name[len("eval_") :] if name.startswith("eval_") else name: value
        for name, value in logs.items()
        if not name.endswith(_TIMINGS)
    }


class Callback(Driver, TrainerCallback):  # type: ignore[misc]
    """`evaluate` may be `lambda: trainer.evaluate()`, whose figures are then given plain names."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._users_evaluate = self._evaluate
        self._evaluate = self._evaluate and self._score
        self._scored: dict[str, int] = {}
        self._buffers: list[tuple[Any, Any]] = []

    def _score(self, model: Any) -> dict[str, Any]:
        assert self._users_evaluate
        figures = _figures(call_on(self._users_evaluate, model), "")
        return {**self._scored, **figures}

    def on_prediction_step(self, *_: Any, eval_dataloader: Any = None, **__: Any) -> None:
        dataset = getattr(eval_dataloader, "dataset", None)
        self._scored = {"samples": len(dataset)} if hasattr(dataset, "__len__") else {}  # type: ignore[arg-type]

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        for refused in ("load_best_model_at_end", "deepspeed", "fsdp"):
            if getattr(args, refused, None):
                raise Error(USAGE, f"a federated Trainer cannot have {refused}")
        if state.global_step > 0:
            raise Error(USAGE, "leave out resume_from_checkpoint: the run resumes by itself")
        wrapper, loader = parts["optimizer"], parts["train_dataloader"]
        try:
            steps = -(-len(loader) // args.gradient_accumulation_steps)
        except TypeError:
            raise Error(USAGE, "a federated Trainer needs a training set with a length") from None
        keep = [parts["lr_scheduler"], getattr(wrapper, "scaler", None)]
        optimizer = getattr(wrapper, "optimizer", wrapper)
        self._join(parts["model"], optimizer, keep, loader, state.num_train_epochs, steps)
        if set_epoch := getattr(loader, "set_epoch", None):
            # After a restart the Trainer counts from 0 again, and would shuffle as it did then.
            loader.set_epoch = lambda _: set_epoch(self._loop.epoch or 0)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._begin_epoch() is None:
            # It cannot be stopped before it has taken a step, which must leave no trace.
            control.should_training_stop = True
            self._buffers = [(buffer, buffer.clone()) for buffer in parts["model"].buffers()]

    def on_pre_optimizer_step(self, *_: Any, **parts: Any) -> None:
        if not self._has_step:
            for weight in parts["model"].parameters():
                weight.grad = None
            for buffer, before in self._buffers:
                buffer.copy_(before)

    on_substep_end = on_pre_optimizer_step

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._after_step():
            control.should_epoch_stop = True

    def on_log(self, *_: Any, logs: Mapping[str, Any], **__: Any) -> None:
        if "train_runtime" not in logs:  # That is the summary at the end.
            self._log(_figures(logs, "validation_"))

    def on_train_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._buffers = []
        self._finish(is_cut_off=state.global_step < state.max_steps)
