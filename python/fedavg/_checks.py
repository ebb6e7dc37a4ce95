"""What must hold of any loop, whoever wrote it, or the run would not be what its config says.

1. What changes in training is shared, or declared local.
2. What an optimizer trains is the model, and it goes on from each combined model.
3. Where the scheme corrects the steps, every weight that moves does so in a step that we see.
4. Under privacy: example, nothing that is shared moves anywhere else.

_examples.py has the fifth: that no example's gradient depends on the others.
"""

from __future__ import annotations

import weakref
from typing import Any, Mapping

from ._arrays import dtype_of, is_instance, is_tensor
from ._kept import Kept
from ._model import Arrays, Module, identity
from ._native import USAGE, Error
from ._optimizers import is_optimizer, trained_by, undoes_outside_changes
from ._schedules import is_scheduler


def setting_that_needs_hooks(settings: Mapping[str, Any]) -> str | None:
    if settings["exchange"] == "gradients":
        return "exchange: gradients"
    if settings["privacy"] == "example":
        return "privacy: example"
    if settings["strategy"] in ("fedprox", "scaffold"):
        return f"strategy: {settings['strategy']}"
    has_server_optimizer = settings["strategy"] in ("fedavgm", "fedadam", "fedyogi", "fedadagrad")
    return "proximal_mu" if has_server_optimizer and settings["proximal_mu"] > 0 else None


def copy_of(array: Any) -> Any:
    return array.detach().clone() if is_tensor(array) else array.copy()


def _grid(array: Any) -> Any:
    """A few thousand values, from all over it."""
    return copy_of(array[(*(slice(None, None, -(-n // 32) or 1) for n in array.shape), ...)])


class Snapshot:
    """Tells which of some arrays has changed since."""

    def __init__(self, arrays: Mapping[str, Any], is_exact: bool = False) -> None:
        self._is_exact = is_exact
        self._copies = {k: (copy_of if is_exact else _grid)(array) for k, array in arrays.items()}

    def changed(self, arrays: Mapping[str, Any]) -> str | None:
        names = (name for name in self._copies if name in arrays)
        return next((k for k in names if not self._matches(self._copies[k], arrays[k])), None)

    def _matches(self, before: Any, array: Any) -> bool:
        now = array if self._is_exact else _grid(array)
        if now.shape != before.shape:
            return False
        if is_tensor(now):
            before = before.to(now)
        if bool((now == before).all()):
            return True
        # An adapter that is merged and taken out again leaves the last bits changed.
        slack = 0 if self._is_exact else 1e-6
        return is_tensor(now) and bool(now.isclose(before, 10 * slack, slack, True).all())


def _refuse(message: str) -> Error:
    return Error(USAGE, message)


class Checks:
    def __init__(self, model: Arrays, kept: Kept, settings: Mapping[str, Any]) -> None:
        self._model, self._kept, self._settings = model, kept, settings
        self._hooked = setting_that_needs_hooks(settings)
        self._is_private = settings["privacy"] == "example"
        self._resets = settings["optimizer_state"] == "reset"
        self.allows_strays = False  # A method has client.state for what else it trains.
        self._is_overwritten = settings["num_partitions"] > 1 and (
            settings["exchange"] == "parameters" or settings["topology"] != "star"
        )
        self._tried: weakref.WeakSet[Any] = weakref.WeakSet()
        self._of_earlier_rounds: weakref.WeakSet[Any] = weakref.WeakSet()
        self._of_round: weakref.WeakSet[Any] = weakref.WeakSet()
        self._stepped: set[str] = set()
        self._beside: Snapshot | None = None
        self._outsiders: list[Any] = []  # Trained, and unlike the model when the round began.
        for optimizer in filter(is_optimizer, [kept.optimizer, *kept.objects]):
            self._check_trains_model(optimizer)
            self._check_goes_on(optimizer, self._resets and optimizer is kept.optimizer)
        self.on_restore()
        self.on_load()

    def _integers(self) -> dict[str, Any]:
        """Those of a dict. A module's are counters and the like, whose maximum is meant."""
        return {
            name: array
            for name, array in self._model.tensors().items()
            if dtype_of(name, array).startswith(("I", "U", "BOOL"))
            and not (self._model.is_local(name) or name.endswith("num_batches_tracked"))
        }

    def on_restore(self) -> None:
        self._unshared = Snapshot(self._model.unshared())

    def on_load(self) -> None:
        """The library has written to the model."""
        watches_integers = self._is_overwritten and not isinstance(self._model, Module)
        self._counts = Snapshot(self._integers(), True) if watches_integers else None
        self._trained = Snapshot(self._model.parameters())
        self.after_step()

    def begin_round(self) -> None:
        self._of_earlier_rounds |= self._of_round
        self._of_round, self._stepped, self._beside = weakref.WeakSet(), set(), None
        self._outsiders = []

    def begin_epoch(self, is_resumed: bool) -> None:
        optimizer = self._kept.optimizer
        setting = self._hooked or (self._resets and "optimizer_state: reset")
        if setting and not is_optimizer(optimizer):
            raise _refuse(f"{setting} needs a PyTorch optimizer, given as optimizer=")
        if self._resets and any(map(is_optimizer, self._kept.objects)):
            raise _refuse("optimizer_state: reset cannot be combined with a second optimizer")
        is_loose = self._kept.had_scheduler and not any(map(is_scheduler, self._kept.objects))
        if is_loose and not is_resumed:
            raise _refuse(
                "the optimizer has a scheduler, which would fall behind in the epochs that"
                " this site misses, and after a restart; give it in keep=[scheduler]"
            )

    def _check_trains_model(self, optimizer: Any) -> None:
        """A dict is what the user has chosen to share."""
        known = {identity(weight) for weight in self._model.weights()}
        strays = [p for p in trained_by(optimizer) if identity(p) not in known]
        if strays and isinstance(self._model, Module) and not self.allows_strays:
            raise _refuse(
                f"the optimizer trains a tensor of shape {list(strays[0].shape)} that is not in"
                " the model, and so is neither shared nor saved. Make the optimizer from the"
                " model's own parameters; put all that is trained in the model, and what is to"
                " stay at the site in local_tensors"
            )

    def _check_goes_on(self, optimizer: Any, resets: bool) -> None:
        self._tried.add(optimizer)
        with self._kept.random.undisturbed():
            undoes = self._is_overwritten and undoes_outside_changes(
                optimizer, resets and self._settings["topology"] == "star"
            )
        if undoes:
            raise _refuse(
                f"{type(optimizer).__name__} keeps its own copy of the weights, and would undo each"
                " combined model; "
                + ("make it anew in each round" if self._resets else "set optimizer_state: reset")
                + ", or use another optimizer"
            )

    def on_optimizer(self, optimizer: Any, names: list[str]) -> None:
        """It is about to train these shared weights, for the first time in this round."""
        self._check_trains_model(optimizer)
        is_old = optimizer in self._of_earlier_rounds
        if is_old and optimizer not in self._tried:
            if self._resets and not _is_part_of(optimizer, self._kept.optimizer):
                raise _refuse("optimizer_state: reset reaches only the one given as optimizer=")
            if not self._resets:
                self._check_goes_on(optimizer, False)
        self._of_round.add(optimizer)
        self._stepped.update(names)
        if not self._hooked:
            return
        if len(self._of_round) > 1 and self._hooked not in ("strategy: fedprox", "proximal_mu"):
            raise _refuse(f"{self._hooked} cannot be combined with a second optimizer")
        is_second_order = getattr(optimizer, "is_second_order", False)
        if is_second_order or is_instance(optimizer, "torch.optim", "LBFGS", "SparseAdam"):
            raise _refuse(
                f"{self._hooked} needs one plain, dense gradient for each step, so it cannot use"
                f" {type(optimizer).__name__}"
            )
        if self._settings["strategy"] == "scaffold" and not is_instance(
            optimizer, "torch.optim", "SGD"
        ):
            raise _refuse("strategy: scaffold corrects plain steps, so it needs torch.optim.SGD")

    def on_other_optimizer(self, optimizer: Any) -> None:
        """It is about to train nothing that is shared."""
        if optimizer is self._kept.optimizer:
            self._check_trains_model(optimizer)
        if self._beside is None and not self._stepped:
            self._beside = Snapshot(self._model.tensors())
        largest = max(trained_by(optimizer), key=lambda weight: weight.numel(), default=None)
        if largest is not None and self._is_overwritten and not self._is_in_model(largest):
            self._outsiders.append(largest)

    def _is_in_model(self, weight: Any) -> bool:
        """By its values."""
        alike = [t for t in self._model.tensors().values() if t.shape == weight.shape]
        return _grid(weight).tolist() in [_grid(tensor).tolist() for tensor in alike]

    def check_was_trained(self) -> None:
        may_skip = self._kept.scaler is not None
        weights = self._model.parameters()
        is_idle = (
            weights and self._kept.optimizer and not (self._stepped or self._beside or may_skip)
        )
        if is_idle and not self._trained.changed(weights):
            raise _refuse("an epoch has ended without any training; train inside the loop over it")

    def before_step(self) -> None:
        if self._noised and (name := self._noised.changed(self._model.tensors())):
            raise _refuse(
                f"privacy: example covers only optimizer.step(), but {name} has changed outside"
                " it. Leave out what changes it, such as max_norm, running statistics or clamping"
            )

    def after_step(self) -> None:
        self._noised = Snapshot(self._model.tensors(), True) if self._is_private else None

    def before_delivery(self, has_ended: bool) -> None:
        """`has_ended`: whether the loop has had all its chances to change the model."""
        self.before_step()
        if name := self._unshared.changed(self._model.unshared()):
            raise _refuse(
                f'{name} changes in training, but share="trainable" does not send it. Keep it'
                " still, as eval() does for a batch norm; name it in local_tensors; or share all"
            )
        if self._counts and (name := self._counts.changed(self._model.tensors())):
            raise _refuse(
                f"{name} holds whole numbers, which are neither summed nor averaged. As floats it"
                " gets the mean weighted by samples; in local_tensors it stays at the site"
            )
        unseen = self._model.parameters() if self._hooked else {}
        if name := self._trained.changed({k: unseen[k] for k in unseen.keys() - self._stepped}):
            raise _refuse(
                f"{self._hooked} works inside the step() of a torch.optim.Optimizer, but {name}"
                " was trained without one"
            )
        if any(map(self._is_in_model, self._outsiders)):
            raise _refuse(
                "the model was overwritten by a copy that did not start from the combined model;"
                " load that into the copy at the start of each epoch"
            )
        beside = self._beside if has_ended and not self._stepped else None
        if beside and not beside.changed(self._model.tensors()):
            raise _refuse(
                "an optimizer has stepped, but nothing that is shared has changed; train the"
                " model that the worker was given, and not a copy of it"
            )


def _is_part_of(inner: Any, outer: Any) -> bool:
    return any(inner is field for field in vars(outer).values())
