"""Turns a PyTorch module into a file that the engine trains."""

from __future__ import annotations

import contextlib
import copy
import itertools
import json
import os
import pickle
import random
from typing import Any, Iterator

import numpy
import torch
from torch import Tensor, nn

from .._files import save
from .._model import identity, unwrap
from .._native import USAGE, Error
from .builder import BATCH, Unsupported
from .check import verify
from .translate import Translator, describe

_LARGE_BATCH = 257


def export(model: nn.Module, example_input: Tensor, path: str | os.PathLike[str]) -> None:
    """Writes the model's graph and state dict as one safetensors file, for `model_path`.

    The example is a batch of any size, of which only the shape counts. Raises fedavg.Error, and
    writes nothing, unless the engine computes the same outputs and gradients as the model."""
    if not isinstance(model, nn.Module) or not isinstance(example_input, Tensor):
        raise TypeError("export takes a torch.nn.Module, and one tensor that holds a batch")
    if not os.fspath(path).endswith(".safetensors"):
        raise Error(USAGE, f"{path} must end in .safetensors")
    try:
        with _apart():
            own = _training_copy(unwrap(model))
            state, ties = _state(own)
            graph = Translator(own, state, ties).translate(
                _trace(own, example_input), tuple(example_input.shape[1:])
            )
            if not example_input.is_floating_point():
                raise Unsupported(f"its input is {example_input.dtype}, and must be of floats")
            if not any(entry["role"] == "parameter" for entry in graph["tensors"]):
                raise Unsupported("its result depends on no parameter that requires a gradient")
            tensors = {entry["name"]: _stored(entry, state) for entry in graph["tensors"]}
            verify(own, graph, tensors)
    except Unsupported as reason:
        message = f"{type(unwrap(model)).__name__} cannot be exported: {reason}"
        raise Error(
            USAGE, f"{message}. Python workers take any model: docs/python.md"
        ) from reason.__cause__
    save(tensors, path, {"graph": json.dumps(graph, separators=(",", ":"))})


@contextlib.contextmanager
def _apart() -> Iterator[None]:
    """From the caller's random numbers and modes."""
    python, arrays = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        random.setstate(python)
        numpy.random.set_state(arrays)


def _training_copy(model: nn.Module) -> nn.Module:
    if any(nn.parameter.is_lazy(t) or t.is_meta for t in (*model.parameters(), *model.buffers())):
        raise Unsupported("some of its weights have no values yet; call it once first")
    for name in (name for name, weight in model.named_parameters() if weight._backward_hooks):
        raise Unsupported(f"{name} has a hook on its gradient")
    try:
        own = copy.deepcopy(model).cpu().float()
    except Exception as failure:
        raise Unsupported(f"copy.deepcopy fails: {failure}") from failure
    if not own.training:
        own.train()
    return own


def _state(model: nn.Module) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Each tensor under its first name, and the first name for each further one."""
    state = model.state_dict(keep_vars=True)
    first: dict[object, str] = {}
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or tensor.is_sparse or tensor.is_complex():
            raise Unsupported(f"{name} in its state dict is not a plain tensor")
        first.setdefault(identity(tensor), name)
    names = {name: first[identity(tensor)] for name, tensor in state.items()}
    ties = {name: other for name, other in names.items() if name != other}
    return {name: tensor for name, tensor in state.items() if name not in ties}, ties


def _stored(entry: dict[str, Any], state: dict[str, Tensor]) -> Tensor:
    tensor = state[entry["name"]].detach()
    stored = tensor.to(torch.int64 if entry["role"] == "counter" else torch.float32, copy=True)
    if not stored.isfinite().all() or not stored.to(tensor.dtype).equal(tensor):
        raise Unsupported(f"{entry['name']} is not finite, or does not fit in float32")
    return stored


def _trace(model: nn.Module, example: Tensor) -> Any:
    """At two batch sizes, to see a branch on it. A symbolic size would rule out len(x)."""
    dtype = torch.float32 if example.is_floating_point() else example.dtype
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    cumulative = [norm for norm in norms if norm.momentum is None]
    for norm in cumulative:
        norm.momentum = -1  # The graph's word for it. None would make the trace read the count.
    programs, draws = [], _other_generators()
    for size in (BATCH, _LARGE_BATCH):
        batch = torch.empty(size, *example.shape[1:], dtype=dtype)
        try:
            programs.append(torch.export.export(model, (batch,), strict=False))
        except Exception as failure:
            said = str(failure).strip().partition("\n")[0]
            raise Unsupported(
                f"torch.export fails on a batch of {size}, each {list(batch.shape[1:])}: {said}"
            ) from failure
    for norm in cumulative:
        norm.momentum = None
    if draws != _other_generators():
        raise Unsupported("it draws random numbers from Python or NumPy")
    for small, large in itertools.zip_longest(*(program.graph.nodes for program in programs)):
        if small.target != large.target:
            node = small if small.op == "call_function" else large
            raise Unsupported(f"{describe(node)}: it depends on the batch size")
    return programs[0]


def _other_generators() -> bytes:
    return pickle.dumps((random.getstate(), numpy.random.get_state()))
