"""Holds a graph against the module that it was made from, and the engine against both."""

from __future__ import annotations

import copy
import json
import tempfile
from pathlib import Path
from typing import Any, Callable, Dict, Mapping

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .._files import load, run_program, save
from .._native import Error
from .._network import Network
from .builder import Unsupported

Figures = Dict[str, Tensor]

_BATCH = 5  # Not one that was traced
_TRIES = 3  # Rounding can take a value across a ReLU's corner, but not in each of several batches.


class _Repeatable(TorchDispatchMode):
    """Gives the module and the graph the same masks, and keeps `.float()` from narrowing."""

    def __init__(self, dtype: torch.dtype, drops: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dtype, self.drops, self.draws = dtype, drops, 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.ops.aten.bernoulli_.float:
            mask, keep = args[0], args[1] if args[1:] else 0.5
            self.draws += 1
            noise = torch.rand(mask.numel(), generator=torch.Generator().manual_seed(0))
            return mask.copy_(noise.view(mask.shape) + 0.5) if self.drops else mask.fill_(keep)
        if function is torch.ops.aten._to_copy.default and kwargs.get("dtype") == torch.float32:
            kwargs = {**kwargs, "dtype": self.dtype}
        return function(*args, **kwargs)


def _step(module: nn.Module, forward: Callable[..., Any], x: Tensor, drops: bool) -> Figures:
    """Under the engine's names for them. The module is left as it was."""
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with _Repeatable(x.dtype, drops) as mode:
        output, *others = tree_leaves(forward(x.clone()))
    if others or (mode.draws and not module.training):
        raise Unsupported(
            "in eval() it gives several results, or drops values; F.dropout needs training="
        )
    target = torch.randn(output.numel(), generator=torch.Generator().manual_seed(1))
    loss = (output.flatten() - target).square().mean()
    named = module.named_parameters(remove_duplicate=False)
    weights = {name: weight for name, weight in named if weight.requires_grad}
    found = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    figures = {"output": output.detach(), "loss": loss.detach(), "target": target}
    figures.update({f"gradient.{name}": gradient for name, gradient in zip(weights, found)})
    for name, buffer in module.named_buffers():
        figures[name] = buffer.clone()
        buffer.copy_(before[name])
    return figures


def _errors(found: Figures, wanted: Figures, names: list[str]) -> dict[str, float]:
    """Relative. A norm makes some gradients and means zero but for rounding, so each tensor is
    also held against the largest of its kind."""
    norms = {name: float(wanted[name].double().norm()) for name in names}
    largest = {_kind(name): norms[name] for name in sorted(names, key=norms.__getitem__)}
    return {
        name: float((found[name].flatten() - wanted[name].flatten()).double().norm())
        / (norms[name] + 1e-3 * largest[_kind(name)] + 1e-30)
        for name in names
    }


def _kind(name: str) -> str:
    return name.partition(".")[0] if name.startswith("gradient.") or "." not in name else "running"


def _compared(graph: Mapping[str, Any]) -> list[str]:
    """From the output backwards, so that the first to differ is nearest to the cause."""
    moving = {node.get(key) for node in graph["nodes"] for key in ("mean", "variance", "count")}
    tensors = graph["tensors"]
    gradients = [f"gradient.{t['name']}" for t in reversed(tensors) if t["role"] == "parameter"]
    return [*(t["name"] for t in tensors if t["name"] in moving), "output", *gradients]


def verify(model: nn.Module, graph: Mapping[str, Any], tensors: Figures) -> None:
    """It spoils the model."""
    torch.default_generator.manual_seed(0)
    with torch.no_grad():  # Weights that are all zeros or ones would hide faults.
        for weight in model.parameters():
            if weight.numel() and weight.min() == weight.max():
                weight.add_(torch.rand_like(weight) / 8)
    state = model.state_dict()
    single = Network(graph, {name: state[name].to(t, copy=True) for name, t in tensors.items()})
    x = torch.randn(_BATCH, *graph["input"])
    with torch.no_grad():
        x = x if single.eval()(x).isfinite().all() else x.abs()  # As for a logarithm
    exact = copy.deepcopy(single).double()
    _check_graph(model.double(), exact, x.double(), _compared(graph))
    for _ in range(_TRIES):
        fault = _engine_fault(graph, single, exact, x)
        if not fault:
            return
        x = x.flatten()[torch.randperm(x.numel())].view(x.shape)
    raise Unsupported(f"{fault}. This is a fault in fedavg; please report it")


def _check_graph(model: nn.Module, network: Network, x: Tensor, names: list[str]) -> None:
    for mode in ("train()", "eval()"):
        network.train(mode == "train()")
        if mode == "eval()":
            model.eval()
        try:
            wanted = _step(model, model, x, True)
        except (RuntimeError, ValueError, AssertionError) as failure:
            raise Unsupported(f"in {mode} it fails on {len(x)} examples: {failure}") from failure
        found = _step(network, network, x, True)
        if not wanted["output"].isfinite().all():
            raise Unsupported(f"in {mode} its result for a random input is not finite")
        is_alike = found["output"].shape == wanted["output"].shape
        errors = _errors(found, wanted, names) if is_alike else {"output": 1.0}
        for name in (name for name, error in errors.items() if not error < 1e-5):
            raise Unsupported(
                f"in {mode} its {name} is not that of the traced graph. It may depend on the batch"
                " size, on the mode or on earlier calls, or have a backward() of its own"
            )


def _engine_step(graph: Mapping[str, Any], state: Figures, x: Tensor, target: Tensor) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        model, given, made = (Path(folder, f"{n}.safetensors") for n in ("model", "in", "out"))
        tensors = {entry["name"]: state[entry["name"]] for entry in graph["tensors"]}
        save(tensors, model, {"graph": json.dumps(graph)})
        save({"input": x, "target": target.view(len(x), *graph["output"])}, given)
        try:
            run_program("fedavg_bench", "--model", model, "--step", given, made)
        except Error as failure:
            raise Unsupported(str(failure).rpartition(f"{model}: ")[2]) from None
        return load(made)


def _engine_fault(graph: Mapping[str, Any], single: Network, exact: Network, x: Tensor) -> str:
    def figures(network: Network, x: Tensor) -> Figures:
        with torch.no_grad():
            output = network.eval().logits(x)
        return {**_step(network.train(), network.logits, x, False), "output": output}

    wanted, names = figures(exact, x.double()), ["loss", *_compared(graph)]
    errors = _errors(_engine_step(graph, single.state_dict(), x, wanted["target"]), wanted, names)
    limits = {name: 5e-2 if name.startswith("gradient.") else 1e-3 for name in names}
    if all(errors[name] < limits[name] for name in names):
        return ""
    # Some models magnify rounding. PyTorch's own float32 shows how much.
    rounding = _errors(figures(single, x), wanted, names)
    for name in names:
        own = max(error for other, error in rounding.items() if _kind(other) == _kind(name))
        if not errors[name] < max(limits[name], 10 * own):
            return f"the engine's {name} differs from PyTorch's by {errors[name]:.2g} of its size"
    return ""
