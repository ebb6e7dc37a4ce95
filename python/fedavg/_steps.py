"""Does to PyTorch's optimizer steps what the library says that the scheme asks of them."""

from __future__ import annotations

import threading
import weakref
from typing import Any, Callable

from ._checks import Checks
from ._model import Arrays, identity
from ._native import USAGE, Error
from ._optimizers import trained_by, watch_steps


class Steps:
    """`clip` comes before the scheme's corrections, and `exchange` after them."""

    def __init__(
        self,
        model: Arrays,
        checks: Checks,
        clip: Callable[[dict[str, Any]], None] | None,
        exchange: Callable[[], None] | None,
    ) -> None:
        self._model, self._checks, self._clip, self._exchange = model, checks, clip, exchange
        self._thread = threading.get_ident()
        self._depth = 0  # One step() may call another.
        self.is_active = self.is_barred = False
        self.taken, self.rate = 0, 0.0  # Since their owner last cleared them.
        self.begin_round(0, {})
        watch_steps(self)

    def begin_round(self, mu: float, offsets: dict[str, Any]) -> None:
        self._mu, self._offsets, self._depth = mu, offsets, 0
        self._found: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        weights = self._model.parameters() if mu else {}
        self._anchors = {name: weight.detach().clone() for name, weight in weights.items()}
        self._checks.begin_round()

    def _shared_weights(self, optimizer: Any) -> dict[str, Any]:
        """Those that it trains, by name. Wrappers rename them, so they are told by identity."""
        trained = trained_by(optimizer)
        key, weights = self._found.get(optimizer, (None, {}))
        if key != [id(weight) for weight in trained]:
            names = {identity(tensor): name for name, tensor in self._model.shared().items()}
            weights = {names[identity(p)]: p for p in trained if identity(p) in names}
            self._found[optimizer] = [id(weight) for weight in trained], weights
            for name in weights.keys() - self._anchors.keys() if self._mu else ():
                self._anchors[name] = weights[name].detach().clone()
            if weights:
                self._checks.on_optimizer(optimizer, list(weights))
            elif threading.get_ident() == self._thread:
                self._checks.on_other_optimizer(optimizer)
        return weights  # type: ignore[no-any-return]

    def before_step(self, optimizer: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if self.is_barred and self._shared_weights(optimizer):
            raise Error(
                USAGE,
                "in this scheme the sites keep in step, so each optimizer.step() must come before"
                " the next batch is taken from batches(); do not read ahead, or train outside it",
            )
        if not self.is_active or not (weights := self._shared_weights(optimizer)):
            return args, kwargs
        self._depth += 1
        if self._depth > 1 or not (self._mu or self._exchange):
            return args, kwargs
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None:
            self._adjust_gradients(optimizer, weights)
            return args, kwargs

        def then_adjust() -> Any:
            loss = closure()
            self._adjust_gradients(optimizer, weights)
            return loss

        return args[:1], {**kwargs, "closure": then_adjust}

    def _unscale(self, optimizer: Any) -> None:
        """GradScaler leaves that, and passing over an overflow, to a fused optimizer."""
        scale, overflowed = (getattr(optimizer, n, None) for n in ("grad_scale", "found_inf"))
        skips = bool(self._exchange and overflowed)
        for gradient in (p.grad for p in trained_by(optimizer) if p.grad is not None):
            if skips:
                gradient.zero_()
            elif scale is not None:
                gradient.div_(scale.to(gradient.device))
        if scale is not None:
            optimizer.grad_scale = None
        if skips:  # The others take this step, so we must.
            optimizer.found_inf = None

    def _adjust_gradients(self, optimizer: Any, weights: dict[str, Any]) -> None:
        if hasattr(optimizer, "found_inf"):
            self._unscale(optimizer)
        if self._clip:
            self._clip(weights)
        self._checks.before_step()
        for name, weight in weights.items() if self._mu else ():
            if weight.grad is not None:
                pull = (weight.detach() - self._anchors[name].to(weight.device)).mul_(self._mu)
                weight.grad = pull.add_(weight.grad.detach())
        if self._exchange:
            self._exchange()

    def after_step(self, optimizer: Any) -> None:
        if not self.is_active or not (weights := self._found.get(optimizer, (None, {}))[1]):
            return
        self._depth -= 1
        if self._depth > 0 or (self._offsets and getattr(optimizer, "found_inf", None)):
            return
        rates = {float(group.get("lr") or 0) for group in optimizer.param_groups}
        if self._offsets and len(rates) > 1:
            raise Error(USAGE, "strategy: scaffold needs the same learning rate in every group")
        for name in self._offsets.keys() & weights.keys():
            self._offsets[name] = self._offsets[name].to(weights[name].device)
            weights[name].detach().sub_(self._offsets[name], alpha=max(rates))
        self._checks.after_step()
        self.taken += 1
        self.rate += max(rates)
