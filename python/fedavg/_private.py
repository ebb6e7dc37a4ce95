"""privacy: example. The library draws each batch and adds the noise, and Opacus clips between."""

from __future__ import annotations

import random
import sys
from typing import Any, Mapping

from ._arrays import is_instance
from ._kept import Kept
from ._model import Arrays, unwrap
from ._native import USAGE, Error


def _refuse(reason: str) -> Error:
    return Error(USAGE, f"privacy: example {reason}")


def _make_contiguous(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Opacus silently gets a convolution's gradients wrong if its input is channels_last."""
    return tuple(part.contiguous() for part in inputs)


class Clipper:
    def __init__(self, model: Arrays, kept: Kept, settings: Mapping[str, Any]) -> None:
        optimizer = kept.optimizer
        if not is_instance(model.given, "torch.nn", "Module"):
            raise _refuse("needs a torch.nn.Module")
        if not is_instance(optimizer, "torch.optim", "Optimizer"):
            raise _refuse("needs a PyTorch optimizer, given as optimizer=")
        if hasattr(optimizer, "noise_multiplier") or hasattr(model.given, "to_standard_module"):
            raise _refuse("sets up Opacus itself, from the config; leave out make_private()")
        if any(hasattr(item, "get_scale") for item in kept.objects):
            raise _refuse("cannot be combined with a GradScaler, which passes over some steps")
        try:
            import opacus
        except ImportError:
            raise _refuse("needs Opacus: pip install opacus") from None
        self._model, self._module = model, unwrap(model.given)
        self._batch_size: int = settings["batch_size"]
        self._count: int | None = None  # Of the batch that awaits its step.
        try:
            self._hooks = opacus.GradSampleModule(self._module)
        except NotImplementedError as problem:
            raise _refuse(f"cannot clip this model: {problem}") from None
        self._relayouts = [
            layer.register_forward_pre_hook(_make_contiguous)
            for layer in self._module.modules()
            if is_instance(layer, "torch.nn", "Conv2d")
        ]
        self._optimizer = opacus.optimizers.DPOptimizer(
            optimizer,
            noise_multiplier=0,
            max_grad_norm=settings["privacy_clip"],
            expected_batch_size=self._batch_size,
        )

    def steps_of(self, loader: Any, samples: int) -> int:
        """After checking that drawing from its data set takes nothing else from the loader."""
        sampler = getattr(loader, "sampler", None)
        if not is_instance(sampler, "torch.utils.data", "RandomSampler", "SequentialSampler"):
            raise _refuse("draws its own batches, so it needs a DataLoader without a sampler")
        if loader.batch_size != self._batch_size:
            raise _refuse(
                f"goes by the config's batch_size, {self._batch_size}, but the loader's is"
                f" {loader.batch_size}"
            )
        if not len(loader.dataset) == len(loader.sampler) == samples:
            raise _refuse(f"needs samples={len(loader.dataset)}, the length of the data set")
        return -(-samples // self._batch_size)

    def fetch(self, loader: Any, indices: list[int], seed: int) -> Any:
        import torch
        from torch.utils._pytree import tree_map_only

        # With a known seed, one example's presence would show in the others' dropout.
        torch.manual_seed(seed)
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(divmod(seed, 2**32))
        self._optimizer.zero_grad(set_to_none=True)
        self._count = len(indices)
        batch = loader.collate_fn([loader.dataset[index] for index in indices or [0]])
        return batch if indices else tree_map_only(torch.Tensor, lambda part: part[:0], batch)

    def _check(self, count: int, weights: list[Any]) -> None:
        for name, layer in self._module.named_modules():
            if is_instance(layer, "torch.nn.modules.batchnorm", "_BatchNorm") and (
                layer.training or layer.running_mean is None
            ):
                raise _refuse(f"cannot have {name} mix examples; use GroupNorm, or its eval()")
        shared = {id(weight) for weight in self._model.parameters().values()}
        if any(id(weight) not in shared for weight in weights):
            raise _refuse("needs all that the optimizer trains to be in the model")
        for weight in weights if count else ():
            samples = weight.grad_sample
            if not is_instance(samples, "torch", "Tensor") or len(samples) != count:
                raise _refuse(
                    "needs one forward and one backward pass in each step, in train() mode and"
                    " through every trained weight, with the examples along the first dimension"
                )

    def _accumulate(self, weights: list[Any]) -> None:
        """An example whose gradient is not finite counts as zero. To stop would give it away."""
        self._optimizer.clip_and_accumulate()
        if all(weight.summed_grad.isfinite().all() for weight in weights):
            return
        finite: Any = True
        for weight in weights:
            finite = finite & weight.grad_sample.reshape(
                len(weight.grad_sample), -1
            ).isfinite().all(1)
        for weight in weights:
            weight.grad_sample, weight.summed_grad = weight.grad_sample.clone(), None
            weight.grad_sample[~finite] = 0
        self._optimizer.clip_and_accumulate()

    def clip(self) -> None:
        """Makes each gradient the sum of the clipped ones, over the expected size of a batch."""
        count, self._count = self._count, None
        if count is None:
            raise _refuse("needs a loop over batches(), with one optimizer.step() for each")
        weights = self._optimizer.params
        self._check(count, weights)
        if count:
            self._accumulate(weights)
        for weight in weights:
            total = weight.summed_grad if count else weight.new_zeros(weight.shape)
            weight.grad = (total.view_as(weight) / self._batch_size).to(weight.dtype)
            weight.grad_sample = weight.summed_grad = None

    def close(self) -> None:
        if self._hooks:
            self._hooks.remove_hooks()
        for hook in self._relayouts:
            hook.remove()
        self._hooks = None
