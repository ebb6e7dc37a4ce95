"""What a site needs in order to go on after a restart exactly as it would have."""

from __future__ import annotations

import copy
import ctypes
import io
import json
from typing import Any, Sequence

from . import _arrays, _tree
from ._model import Arrays
from ._native import FAILED, USAGE, Error
from ._optimizers import is_optimizer, unwrap_optimizer
from ._random import Randomness, is_generator
from ._schedules import Schedules, advance, count_in, follows_figures, is_scheduler

_TREE, _RELEASED = "tree", "optimizer"
_MOST_FRESH_BYTES = 64 << 20


class Kept:
    def __init__(self, model: Arrays, optimizer: Any, keep: Sequence[Any]) -> None:
        self._model, self.optimizer = model, unwrap_optimizer(optimizer)
        if (scaler := getattr(optimizer, "scaler", None)) and all(k is not scaler for k in keep):
            keep = [*keep, scaler]  # Accelerate's.
        self.objects = [_unwrap(item) for item in keep if not is_generator(item)]
        self.scaler: Any = next((item for item in self.objects if hasattr(item, "get_scale")), None)
        self.schedules = Schedules(self.objects)
        self.had_scheduler = hasattr(getattr(self.optimizer, "step", None), "_wrapped_by_lr_sched")
        self._at_first = [weight.requires_grad for weight in model.weights()]
        self.random = Randomness([item for item in keep if is_generator(item)])
        self._kinds = [type(item).__name__ for item in keep]
        for item in self.objects:
            if not hasattr(item, "state_dict") or not hasattr(item, "load_state_dict"):
                raise TypeError(
                    f"keep has a {type(item).__name__}, which is no random generator and lacks"
                    " state_dict() or load_state_dict()"
                )
        self._schedule = self._describe_schedule()
        # This also refuses at once what could not be saved.
        size = sum(map(_arrays.byte_size, encode(self.state()).values()))
        self._fresh = copy.deepcopy(self.state()) if size <= _MOST_FRESH_BYTES else None

    def _describe_schedule(self) -> str:
        """The optimizer's settings and its schedulers, as the program has made them."""
        groups = self.optimizer.state_dict().get("param_groups") if self.optimizer else None
        schedulers = [item.state_dict() for item in self.objects if is_scheduler(item)]
        return json.dumps([groups, schedulers], default=_as_number, skipkeys=True)

    def state(self, with_moments: bool = True) -> dict[str, Any]:
        optimizer = self.optimizer.state_dict() if self.optimizer else None
        if optimizer and not with_moments:
            optimizer = {**optimizer, "state": {}}
        keep = [item.state_dict() for item in self.objects]
        own = self._model.own_state()
        origin = {"kinds": self._kinds, "schedule": self._schedule}
        course = {"schedules": self.schedules.state(), "thaw": self._describe_thaw()}
        return {"optimizer": optimizer, "keep": keep, "model": own, **origin, **course}

    def _describe_thaw(self) -> dict[str, Any]:
        """What the loop has unfrozen, frozen or given to the optimizer, by places in the model."""
        weights = self._model.weights()
        places = {id(weight): place for place, weight in enumerate(weights)}
        pairs = enumerate(zip(weights, self._at_first))
        groups = self.optimizer.param_groups if is_optimizer(self.optimizer) else []
        return {
            "turned": [place for place, (weight, first) in pairs if weight.requires_grad != first],
            "groups": [[places.get(id(weight)) for weight in group["params"]] for group in groups],
        }

    def _thaw(self, turned: list[int], groups: list[list[int]]) -> None:
        """A loop does that in one epoch, which does not come again after a restart."""
        weights = self._model.weights()
        for place in turned:
            weights[place].requires_grad_(not self._at_first[place])
        if groups:
            del self.optimizer.param_groups[len(groups) :]
            for places in groups[len(self.optimizer.param_groups) :]:
                self.optimizer.add_param_group({"params": [weights[place] for place in places]})

    def load(self, state: dict[str, Any]) -> None:
        if state.get("kinds", self._kinds) != self._kinds:
            raise Error(USAGE, f"keep was {state['kinds']} before the restart, not {self._kinds}")
        if state.get("inherited") and state.get("schedule") != self._schedule:
            state = self._under_own_schedule(state)
        for item, saved in zip(self.objects, state.get("keep", [])):
            item.load_state_dict(saved)
        self.schedules.load(state.get("schedules", {}))
        if "thaw" in state:
            self._thaw(**state["thaw"])
        if self.optimizer and state["optimizer"]:
            self.optimizer.load_state_dict(state["optimizer"])
        self._model.load_own_state(state.get("model", {}))

    def _under_own_schedule(self, state: dict[str, Any]) -> dict[str, Any]:
        """A branch goes by this program's rate and schedule, from where its parent got to."""
        if self._fresh:  # Else the objects are as they were made, unless the run has gone back.
            self.load(copy.deepcopy(self._fresh))
        keep = list(state.get("keep", []))
        for index, (item, saved) in enumerate(zip(self.objects, keep)):
            if is_scheduler(item):
                if not follows_figures(item):  # That kind begins again.
                    advance(item, count_in(saved) - count_in(item.state_dict()))
                keep[index] = item.state_dict()
        optimizer, theirs = self.state()["optimizer"], state["optimizer"]
        if optimizer and theirs and _setting_names(optimizer) == _setting_names(theirs):
            optimizer = {**optimizer, "state": theirs["state"]}
        return {**state, "optimizer": optimizer, "keep": keep, "thaw": self._describe_thaw()}

    def start_afresh(self) -> None:
        if self._fresh is None:
            raise Error(FAILED, "the run has gone back to its start, so start this program again")
        self.load(copy.deepcopy(self._fresh))

    def reset_optimizer(self) -> None:
        """Its rate stays where the schedule has brought it."""
        moments = copy.deepcopy(self._fresh["optimizer"]["state"]) if self._fresh else {}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})


class _Entries:
    """Keeps a plain dict, such as one that holds optax's state."""

    def __init__(self, entries: dict[Any, Any]) -> None:
        self._entries = entries

    def state_dict(self) -> dict[Any, Any]:
        return dict(self._entries)

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        self._entries.clear()
        self._entries.update(state)


def _unwrap(item: Any) -> Any:
    if isinstance(item, dict):
        return _Entries(item)
    is_wrapper = _arrays.is_instance(item, "accelerate.scheduler", "AcceleratedScheduler")
    return item.scheduler if is_wrapper else unwrap_optimizer(item)


def _as_number(value: Any) -> float | None:
    return float(value) if getattr(value, "ndim", None) == 0 else None


def _setting_names(optimizer: dict[str, Any]) -> list[set[str]]:
    """They tell one kind of optimizer from another. Those that a scheduler adds do not."""
    added = {"initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum"}
    return [set(group) - added for group in optimizer.get("param_groups", [])]


def encode(state: dict[str, Any]) -> dict[str, Any]:
    """The arrays are the state's own, and not copies."""
    import numpy

    encoder = _tree.Encoder()
    tree = {key: encoder.encode(value, key) for key, value in state.items()}
    return {**encoder.arrays, _TREE: numpy.frombuffer(json.dumps(tree).encode(), "uint8")}


def _bytes_of(item: Any) -> memoryview:
    return memoryview((ctypes.c_char * item.shape[0]).from_address(item.data))


def _unpickle(data: memoryview) -> Any:
    """As version 1.0 saved the optimizer, perhaps with one of NumPy's numbers in it."""
    import numpy
    import torch

    numbers = [numpy.dtype(kind) for kind in ("float64", "float32", "int64", "int32")]
    allowed: list[Any] = [numpy.float64(0).__reduce__()[0], numpy.dtype, *map(type, numbers)]
    if hasattr(torch.serialization, "add_safe_globals"):
        torch.serialization.add_safe_globals(allowed)
    with torch.device("cpu"):
        return torch.load(io.BytesIO(data), "cpu", weights_only=True)


def take(received: _arrays.Received, prefix: str = "") -> dict[str, Any]:
    """The tree and its arrays, in main memory, for any rank. The large tensors are not copied."""
    items = received.items
    saved: dict[str, Any] = {"inherited": "inherited" in received.metadata}
    if prefix + _TREE not in items:
        optimizer = _unpickle(_bytes_of(items[_RELEASED])) if _RELEASED in items else None
        return {**saved, "optimizer": optimizer}
    tree = json.loads(bytes(_bytes_of(items[prefix + _TREE])))
    arrays = {
        name: received.array(prefix + name, "torch" if kind == "tensor" else "numpy")
        for kind, name in _tree.arrays_in(list(tree.values()))
    }
    return {**saved, _TREE: tree, "arrays": arrays}


def decode(saved: dict[str, Any], devices: list[str]) -> dict[str, Any]:
    """With the tensors on those devices, which are the model's."""
    trees = saved.get(_TREE, {})
    return {**saved, **{k: _tree.decode(trees[k], saved["arrays"], devices) for k in trees}}
