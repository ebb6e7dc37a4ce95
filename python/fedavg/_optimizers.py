"""PyTorch's optimizers from outside: what they train, when they step, and how they behave."""

from __future__ import annotations

import copy
import sys
import warnings
import weakref
from typing import Any

from ._arrays import is_instance, is_tensor
from ._random import is_generator

# Each has before_step(optimizer, args, kwargs) and after_step(optimizer).
_watchers: list[weakref.ref[Any]] = []
_hooks: list[Any] = []
_miniatures: weakref.WeakSet[Any] = weakref.WeakSet()

_PROBE_STEPS = 16  # More than a Lookahead takes between two pulls.


def is_optimizer(value: object) -> bool:
    return is_instance(value, "torch.optim", "Optimizer")


def unwrap_optimizer(optimizer: Any) -> Any:
    """Those of Accelerate, Fabric and Lightning have no state of their own."""
    frameworks = ("accelerate.", "lightning", "pytorch_lightning.", "abc")
    while type(optimizer).__module__.startswith(frameworks) and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def trained_by(optimizer: Any) -> list[Any]:
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    return [weight for weight in weights if weight.requires_grad or weight.grad is not None]


def _watching(optimizer: Any) -> list[Any]:
    return [] if optimizer in _miniatures else [w for ref in _watchers[:] if (w := ref())]


def _before(optimizer: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    for watcher in _watching(optimizer):
        args, kwargs = watcher.before_step(optimizer, args, kwargs)
    return args, kwargs


def _after(optimizer: Any, *_: object) -> None:
    for watcher in _watching(optimizer):
        watcher.after_step(optimizer)


def watch_steps(watcher: Any) -> None:
    """Of every optimizer, since a loop may make new ones, or step one that another wraps."""
    if (module := sys.modules.get("torch.optim.optimizer")) and not _hooks:
        _hooks.append(module.register_optimizer_step_pre_hook(_before))
        _hooks.append(module.register_optimizer_step_post_hook(_after))
    _watchers.append(weakref.ref(watcher, _watchers.remove))


def _miniature(value: Any, made: dict[int, Any]) -> Any:
    """A copy in which each tensor is cut down to a corner."""
    if id(value) in made:
        return made[id(value)]
    if is_tensor(value):
        corner = value.detach()[(slice(4),) * value.ndim]
        made[id(value)] = corner.clone().requires_grad_(value.requires_grad)
    elif is_optimizer(value):
        twin = made[id(value)] = object.__new__(type(value))
        _miniatures.add(twin)
        for name, field in vars(value).items():
            if name != "step":  # A scheduler has put it there, and it leads to the original.
                vars(twin)[name] = {} if name.endswith("_hooks") else _miniature(field, made)
    elif isinstance(value, dict):
        twin = made[id(value)] = copy.copy(value)
        twin.clear()
        twin.update((_miniature(k, made), _miniature(v, made)) for k, v in value.items())
    elif type(value) in (list, tuple):
        made[id(value)] = type(value)(_miniature(item, made) for item in value)
    elif is_instance(value, "torch.nn", "Module"):
        raise TypeError("its steps would reach the model")
    return made.get(id(value), copy.deepcopy(value) if is_generator(value) else value)


def _stand_still(optimizer: Any) -> None:
    import torch

    for index in range(_PROBE_STEPS):
        for weight in trained_by(optimizer):
            weight.grad = torch.full_like(weight, (-1) ** index)
        optimizer.step()


def _share_kept(twin: Any, resets: bool) -> float:
    """Of a move that the weights make between two steps."""
    fresh = copy.deepcopy(twin.state_dict()["state"])
    for group in twin.param_groups:
        for weight in [p for p in group["params"] if p.requires_grad][2:]:
            weight.requires_grad = False  # A few will do.
        group["lr"] = group.get("lr") and group["lr"] * 0 + 1e-9
        group["weight_decay"] = 0.0
    getattr(twin, "train", int)()  # As the schedule-free ones ask.
    _stand_still(twin)
    if resets:
        twin.load_state_dict({**twin.state_dict(), "state": fresh})
    before = [weight.detach().clone() for weight in trained_by(twin)]
    for weight in trained_by(twin):
        weight.detach().add_(1)
    _stand_still(twin)
    return min(float((p.detach() - old).real.mean()) for p, old in zip(trained_by(twin), before))


def undoes_outside_changes(optimizer: Any, resets: bool) -> bool:
    """Whether it holds a copy of the weights that it goes back to. A small twin is tried."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _share_kept(_miniature(optimizer, {}), resets) < 0.9
    except Exception:  # It needs a closure, sparse gradients or the like, and so cannot be tried.
        return False
