"""privacy: example. The library draws each batch and adds the noise. In between, Opacus gives each
example's gradient, and this clips them."""

from __future__ import annotations

import contextlib
import math
import random
import sys
from typing import Any, Iterator, Mapping

import torch

from ._examples import Watch, tensors_in
from ._kept import Kept
from ._model import Arrays, unwrap
from ._native import USAGE, Error
from ._optimizers import is_optimizer
from ._schedules import follows_figures

# A smaller batch is filled up, with examples that count as nothing. Few loops can take it.
_LEAST_ROWS = 2
_FIX = "opacus.validators.ModuleValidator.fix(model) has a stand-in for most such layers"


def _refuse(reason: str) -> Error:
    return Error(USAGE, f"privacy: example {reason}")


def _make_contiguous(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Opacus silently gets a convolution's gradients wrong if its input is channels_last."""
    return tuple(part.contiguous() for part in inputs)


def _check_setup(model: Arrays, kept: Kept, settings: Mapping[str, Any]) -> None:
    if not isinstance(model.given, torch.nn.Module):
        raise _refuse("needs a torch.nn.Module")
    if not is_optimizer(kept.optimizer):
        raise _refuse("needs a PyTorch optimizer, given as optimizer=")
    if hasattr(kept.optimizer, "noise_multiplier") or hasattr(model.given, "to_standard_module"):
        raise _refuse("sets up Opacus itself, from the config; leave out make_private()")
    if kept.scaler is not None:
        raise _refuse("cannot be combined with a GradScaler, which passes over some steps")
    if any(map(follows_figures, kept.objects)) and "scores" not in settings["privacy_public"]:
        raise _refuse("does not cover a learning rate that follows a loss; use a fixed schedule")


class Layers:
    """Opacus sees only the gradient that reaches a weight through its own layer. So there a twin
    takes the weight's place, and whatever reaches the weight itself has come another way."""

    def __init__(self, module: Any, layers: list[Any]) -> None:
        self.outputs: list[Any] = []
        self.stray: str | None = None
        self._swapped: list[list[tuple[Any, str, Any]]] = []
        self._twins: dict[Any, Any] = {}
        self._hooks = []
        for layer in layers:
            self._hooks.append(layer.register_forward_pre_hook(self._swap))
            self._hooks.append(
                layer.register_forward_hook(self._swap_back, prepend=True, always_call=True)
            )
            if isinstance(layer, torch.nn.Conv2d):
                self._hooks.append(layer.register_forward_pre_hook(_make_contiguous))
        for name, weight in module.named_parameters():
            if weight.requires_grad:
                self._hooks.append(weight.register_hook(lambda _, k=name: self._note_stray(k)))

    def _note_stray(self, name: str) -> None:
        self.stray = name

    def _twin_of(self, weight: Any) -> Any:
        if weight not in self._twins:
            twin = self._twins[weight] = torch.nn.Parameter(weight.detach())
            twin.register_post_accumulate_grad_hook(lambda t: setattr(weight, "grad", t.grad))
        return self._twins[weight]

    def _swap(self, layer: Any, _: Any) -> None:
        places = [
            (owner._parameters, name, weight)
            for owner in layer.modules()
            for name, weight in owner._parameters.items()
            if weight is not None and weight.requires_grad and torch.is_grad_enabled()
        ]
        self._swapped.append(places)
        for parameters, name, weight in places:
            parameters[name] = self._twin_of(weight)

    def _swap_back(self, _: Any, __: Any, output: Any) -> None:
        for parameters, name, weight in self._swapped.pop():
            parameters[name] = weight
        self.outputs += [tensor for tensor in tensors_in(output) if tensor.requires_grad]

    def forget(self) -> None:
        self.outputs, self._twins, self.stray = [], {}, None

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()


class Clipper:
    def __init__(self, model: Arrays, kept: Kept, settings: Mapping[str, Any]) -> None:
        _check_setup(model, kept, settings)
        try:
            import opacus
        except ImportError:
            raise _refuse("needs Opacus: pip install opacus") from None
        self._module = unwrap(model.given)
        self._batch_size: int = settings["batch_size"]
        self._clip: float = settings["privacy_clip"]
        self._watch: Watch | None = None  # Of the batch that awaits its step.
        self._form: list[tuple[float, int]] | None = None  # Of the loss, in this epoch.
        try:
            self._opacus = opacus.GradSampleModule(self._module, loss_reduction="sum")
        except NotImplementedError as problem:
            raise _refuse(f"cannot clip this model; {_FIX}. Opacus says: {problem}") from None
        found = set(self._opacus.iterate_submodules(self._module))
        layers = [layer for layer in found if len(found & set(layer.modules())) == 1]
        self._layers = Layers(self._module, layers)
        for layer in layers:
            if isinstance(layer, (torch.nn.RNNBase, torch.nn.MultiheadAttention)):
                self.close()
                raise _refuse(f"cannot clip {type(layer).__name__}; {_FIX}")
        for layer in self._module.modules():
            if getattr(layer, "inplace", False):  # Opacus's hooks cannot take that.
                layer.inplace = False

    def begin_epoch(self, loader: Any, samples: int) -> int:
        """Gives its usual steps, if we take all that matters of the loader."""
        plain = torch.utils.data.RandomSampler, torch.utils.data.SequentialSampler
        if not isinstance(getattr(loader, "sampler", None), plain):
            raise _refuse("draws its own batches, so it needs a DataLoader without a sampler")
        if loader.batch_size != self._batch_size:
            raise _refuse(
                f"goes by the config's batch_size, {self._batch_size}, but the loader's is"
                f" {loader.batch_size}"
            )
        if not len(loader.dataset) == len(loader.sampler) == samples:
            raise _refuse(f"needs samples={len(loader.dataset)}, the length of the data set")
        self._form = None
        return -(-samples // self._batch_size)

    @contextlib.contextmanager
    def step(self, loader: Any, indices: list[int], seed: int) -> Iterator[Any]:
        """Gives the batch."""
        # With a known seed, one example's presence would show in the others' dropout.
        torch.manual_seed(seed)
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(divmod(seed, 2**32))
        for weight in self._module.parameters():
            weight.grad = weight.grad_sample = None
        self._count, self._rows = len(indices), max(len(indices), _LEAST_ROWS)
        filled = indices + [0] * (self._rows - self._count)
        batch = loader.collate_fn([loader.dataset[index] for index in filled])
        self._layers.forget()
        self._watch = Watch(batch, self._rows, None if self._form else self._reaches_several)
        with self._watch:
            yield batch

    def _reaches_several(self, operand: Any) -> bool:
        """Whether one of its rows depends on what a layer has made of more than one example."""
        outputs = [output for output in self._layers.outputs if output.shape[:1] == (self._rows,)]
        if not outputs or not operand.numel():
            return False
        rows = operand.reshape(len(operand), -1)
        largest = rows[rows.detach().abs().amax(1).argmax()].square().sum()
        self._opacus.disable_hooks()
        slopes = torch.autograd.grad(largest, outputs, retain_graph=True, allow_unused=True)
        self._opacus.enable_hooks()
        reached = [s.reshape(self._rows, -1).abs().gt(0).any(1) for s in slopes if s is not None]
        return bool(reached) and int(torch.stack(reached).any(0).sum()) > 1

    def _check_passes(self, weights: dict[str, Any]) -> None:
        for name, layer in self._module.named_modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) and (
                layer.training or layer.running_mean is None
            ):
                raise _refuse(f"cannot have {name} mix examples; use GroupNorm, or its eval()")
        if self._layers.stray:
            raise _refuse(
                f"cannot clip the gradient that reaches {self._layers.stray} outside its layer."
                " For an L2 term use weight_decay, and tie a head as an nn.Linear with that weight"
            )
        for name, weight in weights.items():
            samples = weight.grad_sample
            if not isinstance(samples, torch.Tensor) or len(samples) != self._rows:
                raise _refuse(
                    "needs one forward and one backward pass in each step, in train() mode and"
                    f" through every trained weight, which {name} has not had. Its layer's input"
                    " must have a row for each example, so expand any positions to the batch"
                )

    def _check_loss(self, watch: Watch) -> None:
        need = "needs a loss that is a sum or a mean of each example's own"
        if watch.fault or not watch.factor():
            raise _refuse(f"{need}, but {watch.fault or 'this one is not, or is not finite'}")
        form = sorted((factor / watch.factor(), width) for factor, width in watch.terms)
        self._form = self._form or form
        if len(form) != len(self._form) or not all(
            math.isclose(now[0], first[0], rel_tol=1e-4) and now[1] == first[1]
            for now, first in zip(form, self._form)
        ):
            raise _refuse(
                f"{need}, but how much an example's terms count has changed with the batch. Give"
                " all terms the same divisor, and take no mean over a padded length"
            )

    def _hold_padding(self) -> None:
        """Opacus would let it learn. A tied head's gradient is in the same row, and must stay."""
        uses = [weight for _, weight in self._module.named_parameters(remove_duplicate=False)]
        for layer in self._module.modules():
            if isinstance(layer, torch.nn.Embedding) and layer.padding_idx is not None:
                samples = getattr(layer.weight, "grad_sample", None)
                if samples is not None and sum(weight is layer.weight for weight in uses) == 1:
                    samples[:, layer.padding_idx] = 0

    def clip(self, named: dict[str, Any]) -> None:
        """Makes each gradient the sum of the clipped ones, over the expected size of a batch."""
        watch, self._watch = self._watch, None
        if watch is None:
            raise _refuse("needs a loop over batches(), with one optimizer.step() for each")
        self._check_passes(named)
        self._hold_padding()
        weights = list(named.values())
        self._check_loss(watch)
        parts = [weight.grad_sample.reshape(self._rows, -1) for weight in weights]
        norms = torch.stack([part.norm(dim=1).to(parts[0].device) for part in parts]).norm(dim=0)
        scales = (self._clip / norms).clamp(max=1 / watch.factor())
        # An example whose gradient is not finite counts as zero. To stop would give it away.
        are_finite = bool(norms.isfinite().all())
        scales[~norms.isfinite()] = scales[self._count :] = 0
        for weight, part in zip(weights, parts):
            total = scales.to(part) @ (part if are_finite else part.nan_to_num(0, 0, 0))
            weight.grad = (total.view(weight.shape) / self._batch_size).to(weight.dtype)
            weight.grad_sample = None

    def close(self) -> None:
        self._layers.close()
        self._opacus.remove_hooks()
