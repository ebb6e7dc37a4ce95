"""Does to a PyTorch optimizer's steps what the library says that the scheme asks of them."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from ._arrays import is_instance
from ._model import Arrays
from ._native import USAGE, Error


def setting_that_needs_hooks(settings: dict[str, Any]) -> str | None:
    if settings["exchange"] == "gradients":
        return "exchange: gradients"
    if settings["privacy"] == "example":
        return "privacy: example"
    is_corrected = settings["strategy"] in ("fedprox", "scaffold")
    return f"strategy: {settings['strategy']}" if is_corrected else None


def check_optimizer(settings: dict[str, Any], optimizer: Any, keep: Sequence[Any]) -> None:
    hooked = setting_that_needs_hooks(settings)
    setting = hooked or (settings["optimizer_state"] == "reset" and "optimizer_state: reset")
    if not setting:
        return
    if not is_instance(optimizer, "torch.optim", "Optimizer"):
        raise Error(USAGE, f"{setting} needs a PyTorch optimizer, given as optimizer=")
    if any(is_instance(item, "torch.optim", "Optimizer") for item in keep):
        raise Error(USAGE, f"{setting} cannot be combined with a second optimizer")
    if hooked and is_instance(optimizer, "torch.optim", "LBFGS"):
        raise Error(USAGE, f"{setting} needs one gradient for each step, so it cannot use LBFGS")
    if settings["strategy"] == "scaffold" and not is_instance(optimizer, "torch.optim", "SGD"):
        raise Error(USAGE, f"{setting} corrects plain gradient steps, so it needs torch.optim.SGD")


class Steps:
    """`clip` comes before the scheme's corrections, and `exchange` after them."""

    def __init__(
        self,
        model: Arrays,
        optimizer: Any,
        clip: Callable[[], None] | None,
        exchange: Callable[[], None] | None,
    ) -> None:
        self._model, self._optimizer = model, optimizer
        self._clip, self._exchange = clip, exchange
        self._mu = 0.0
        self._anchors: list[tuple[Any, Any]] = []
        self._offsets: list[tuple[Any, Any]] = []
        self.is_active = False
        self.taken, self.rate = 0, 0.0  # Since their owner last cleared them.
        self._hooks = []
        if is_instance(optimizer, "torch.optim", "Optimizer"):
            self._hooks.append(optimizer.register_step_pre_hook(self._before))
            self._hooks.append(optimizer.register_step_post_hook(self._after))

    def begin_round(self, mu: float, offsets: dict[str, Any]) -> None:
        self._mu, self._anchors, self._offsets = mu, [], []
        if not mu and not offsets:
            return
        stepped = {id(p) for group in self._optimizer.param_groups for p in group["params"]}
        for name, weight in self._model.parameters().items():
            if id(weight) not in stepped:
                continue
            stepped.remove(id(weight))  # It may be tied.
            if mu:
                self._anchors.append((weight, weight.detach().clone()))
            if name in offsets:
                self._offsets.append((weight, offsets[name].to(weight.device)))

    def _before(self, _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.is_active or not (self._anchors or self._exchange):
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None:
            self._adjust_gradients()
            return None

        def then_adjust() -> Any:
            loss = closure()
            self._adjust_gradients()
            return loss

        return args[:1], {**kwargs, "closure": then_adjust}

    def _unscale(self) -> None:
        """GradScaler leaves that, and passing over an overflow, to a fused optimizer."""
        scale, overflowed = (getattr(self._optimizer, n, None) for n in ("grad_scale", "found_inf"))
        skips = bool(self._exchange and overflowed)
        for group in self._optimizer.param_groups:
            for gradient in (p.grad for p in group["params"] if p.grad is not None):
                if skips:
                    gradient.zero_()
                elif scale is not None:
                    gradient.div_(scale.to(gradient.device))
        if scale is not None:
            self._optimizer.grad_scale = None
        if skips:  # The others take this step, so we must.
            self._optimizer.found_inf = None

    def _adjust_gradients(self) -> None:
        if hasattr(self._optimizer, "found_inf"):
            self._unscale()
        if self._clip:
            self._clip()
        for weight, anchor in self._anchors:
            if weight.grad is not None:
                weight.grad = (weight.detach() - anchor).mul_(self._mu).add_(weight.grad.detach())
        if self._exchange:
            self._exchange()

    def _after(self, optimizer: Any, *_: object) -> None:
        if not self.is_active or (self._offsets and getattr(optimizer, "found_inf", None)):
            return
        rates = {float(group.get("lr") or 0) for group in optimizer.param_groups}
        if self._offsets and len(rates) > 1:
            raise Error(USAGE, "strategy: scaffold needs the same learning rate in every group")
        for weight, offset in self._offsets:
            weight.detach().sub_(offset, alpha=max(rates))
        self.taken += 1
        self.rate += max(rates)

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
