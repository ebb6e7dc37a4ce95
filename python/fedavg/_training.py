"""Training and testing in PyTorch as the config says, for a method without a train of its own."""

from __future__ import annotations

import sys
from typing import Any, Callable, Mapping

from ._arrays import is_instance
from ._data import Batches, in_order, placer
from ._native import USAGE, Error

FLOAT_TARGETS = "the targets are floats; make them integers, or set task: regression or multilabel"

_RESHAPES = ("View", "Squeeze", "Unsqueeze", "UnsafeView", "Permute", "Transpose")

_LOSSES = {"multiclass": "cross_entropy", "multilabel": "binary_cross_entropy", "regression": "mse"}

# What only the engine does, and the values that ask for none of it.
_ENGINE_ALONE: dict[str, list[Any]] = {
    "optimizer": ["adam", "adamw", "sgd"],
    "task": list(_LOSSES),
    "loss": ["default", "l1", *_LOSSES.values()],
    "precision": ["float32"],
    "augment": [[]],
    "score_mirrored": [False],
    "freeze_before": ["none"],
    "dropout": ["default"],
    "class_weights": ["none"],
    "device_name": ["cpu"],
}


def check_default_training(model: Any, settings: Mapping[str, Any]) -> None:
    if not is_instance(model, "torch.nn", "Module"):
        raise Error(
            USAGE, "a model that is no torch.nn.Module needs a method with a train of its own"
        )
    for key in (key for key, allowed in _ENGINE_ALONE.items() if settings[key] not in allowed):
        raise Error(
            USAGE,
            f"{key}: {settings[key]} needs the engine; in PyTorch, leave it out and do it in a"
            " method's train",
        )


def is_stateless(settings: Mapping[str, Any]) -> bool:
    is_plain = settings["optimizer"] == "sgd" and not settings["momentum"]
    return is_plain or settings["optimizer_state"] == "reset"


def _optimizer(model: Any, settings: Mapping[str, Any]) -> Any:
    optim = sys.modules["torch"].optim
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    options = {"lr": settings["learning_rate"], "weight_decay": settings["weight_decay"]}
    if settings["optimizer"] == "sgd":
        return optim.SGD(
            weights, momentum=settings["momentum"], nesterov=settings["nesterov"], **options
        )
    return (optim.Adam if settings["optimizer"] == "adam" else optim.AdamW)(weights, **options)


def _outputs(model: Any, batch: Any) -> Any:
    if not isinstance(batch, (tuple, list)) or len(batch) != 2:
        raise Error(
            USAGE,
            "an example must be (input, target), unless train and test are your own",
        )
    outputs = model(batch[0])
    outputs = getattr(outputs, "logits", outputs)
    if not is_instance(outputs, "torch", "Tensor"):
        raise Error(USAGE, f"the model gives a {type(outputs).__name__}, and not one tensor")
    return outputs


def _last_operation(outputs: Any) -> str:
    node = outputs.grad_fn
    while node and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return str(node.name()) if node else ""


def _forward(model: Any, batch: Any, task: str, ending: str | None = None) -> tuple[Any, Any]:
    """Logits and targets. Each step of a sequence counts as an example. As in the engine, the loss
    takes what comes before a last softmax or sigmoid."""
    outputs, targets = _outputs(model, batch), batch[1]
    ending = _last_operation(outputs) if ending is None else ending
    if task != "regression" and ending.startswith(("Softmax", "Sigmoid")):
        limits = sys.modules["torch"].finfo(outputs.dtype)
        outputs = (
            outputs.clamp_min(limits.tiny).log()
            if ending.startswith("Softmax")
            else outputs.clamp(limits.tiny, 1 - limits.eps).logit()
        )
    if task != "multiclass":
        if targets.numel() != outputs.numel():
            raise Error(
                USAGE, f"the model gives {list(outputs.shape)} for targets of {list(targets.shape)}"
            )
        return outputs, targets.to(outputs.dtype).reshape(outputs.shape)
    if targets.is_floating_point():
        raise Error(
            USAGE,
            FLOAT_TARGETS,
        )
    if outputs.ndim > 2 and outputs.shape[:-1] != targets.shape:
        outputs = outputs.movedim(1, -1)
    outputs, targets = outputs.reshape(-1, outputs.shape[-1]), targets.long().flatten()
    if outputs.shape[1] == 1:  # The logit of the second of two classes.
        outputs = sys.modules["torch"].cat([outputs.new_zeros(outputs.shape), outputs], 1)
    return outputs, targets


def _loss(outputs: Any, targets: Any, settings: Mapping[str, Any], smoothing: float) -> Any:
    functional = sys.modules["torch"].nn.functional
    if settings["task"] == "multiclass":
        return functional.cross_entropy(outputs, targets, label_smoothing=smoothing)
    if settings["task"] == "multilabel":
        return functional.binary_cross_entropy_with_logits(
            outputs, targets * (1 - smoothing) + smoothing / 2
        )
    return (functional.l1_loss if settings["loss"] == "l1" else functional.mse_loss)(
        outputs, targets
    )


def train(
    model: Any,
    batches: Batches,
    state: dict[Any, Any],
    settings: Mapping[str, Any],
    log: Callable[..., None],
) -> None:
    check_default_training(model, settings)
    optimizer, total, count = _optimizer(model, settings), 0.0, 0
    if "optimizer" in state:
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state["optimizer"]})
    (group,) = optimizer.param_groups
    for batch, rate in batches:
        optimizer.zero_grad()
        outputs, targets = _forward(model, batch, settings["task"])
        loss = _loss(outputs, targets, settings, settings["label_smoothing"])
        loss.backward()
        if settings["clip_gradients"] != "none":
            sys.modules["torch"].nn.utils.clip_grad_norm_(
                group["params"], settings["clip_gradients"]
            )
        group["lr"] = rate
        optimizer.step()
        total, count = total + loss.detach() * len(targets), count + len(targets)
    log(loss=total / count)
    if not is_stateless(settings):
        state["optimizer"] = optimizer.state_dict()["state"]


def score(model: Any, data: Any, size: int, settings: Mapping[str, Any]) -> dict[str, float]:
    task = settings["task"]
    if task not in _LOSSES or settings["loss"] not in _ENGINE_ALONE["loss"]:
        raise Error(
            USAGE, "PyTorch cannot score this task and loss by itself; give test a function"
        )
    sums: dict[str, float] = {}
    count = 0
    with sys.modules["torch"].enable_grad():
        ending = _last_operation(_outputs(model, next(in_order(data, min(size, 2), placer(model)))))
    for batch in in_order(data, size, placer(model)):
        outputs, targets = _forward(model, batch, task, ending)
        if task == "multiclass":  # cross_entropy's mark for padding
            outputs, targets = outputs[targets != -100], targets[targets != -100]
        figures = {"loss": _loss(outputs, targets, settings, 0)}
        if task == "multiclass":
            figures["accuracy"] = (outputs.argmax(1) == targets).double().mean()
        elif task == "regression":
            figures.update(
                mse=(outputs - targets).square().mean(), mae=(outputs - targets).abs().mean()
            )
        for name, value in figures.items() if len(targets) else ():
            sums[name] = sums.get(name, 0) + float(value) * len(targets)
        count += len(targets)
    return {**{name: total / count for name, total in sums.items()}, "samples": size}
