"""Which of a model's tensors are shared, under what names, and in what roles."""

from __future__ import annotations

import collections
import contextlib
import fnmatch
import json
import sys
import zlib
from ctypes import c_char
from typing import Any, Iterator, Mapping

from ._arrays import (
    address,
    assign,
    byte_size,
    dtype_of,
    is_array,
    is_instance,
    is_jax,
    is_tensor,
    on_host,
)
from ._native import BUFFER, PARAMETER, UNBOUNDED, USAGE, Error, Preview
from ._nested import Path, is_nested, leaves, rebuilt

TIES_KEY = "tied_tensors"


class Arrays:
    """Lists, dicts and JAX's trees, nested. An array's name is its path, joined by dots.
    Entries may be replaced between calls."""

    roles: list[int] | None = None

    def __init__(self, tree: Any, preview: Preview) -> None:
        self.given: Any = tree
        self._patterns: list[str] = preview.settings["local_tensors"]
        self.names = list(self._leaves())
        self.metadata: dict[str, str] = {}

    def _leaves(self) -> dict[str, Any]:
        return {".".join(map(str, path)): leaf for path, leaf in leaves(self.given)}

    def tensors(self) -> dict[str, Any]:
        """What cannot be written to is lent as a copy, which commit() puts in its place."""
        return {name: _writable(name, leaf) for name, leaf in self._leaves().items()}

    def commit(self, tensors: dict[str, Any]) -> None:
        """After they have been written to."""

        def new_leaf(path: Path, old: Any) -> Any:
            new = tensors[".".join(map(str, path))]
            return sys.modules["jax"].numpy.array(new) if is_jax(old) else new

        self.given = rebuilt(self.given, new_leaf, in_place=True)

    def replace(self, tree: Any) -> None:
        new = dict(leaves(tree))
        if new.keys() != dict(leaves(self.given)).keys():
            raise Error(USAGE, "train must give a tree like the model, or None")
        self.given = rebuilt(self.given, lambda path, _: new[path], in_place=True)

    def weights(self) -> list[Any]:
        """All that an optimizer may be given."""
        return list(filter(is_tensor, self._leaves().values()))

    def shared(self) -> dict[str, Any]:
        """Those of them that are sent."""
        return {k: t for k, t in self._leaves().items() if is_tensor(t) and not self.is_local(k)}

    def parameters(self) -> dict[str, Any]:
        """Those of them that are trained."""
        return {name: weight for name, weight in self.shared().items() if weight.requires_grad}

    def devices(self) -> list[str]:
        return list(dict.fromkeys(str(weight.device) for weight in self.weights()))

    def load(self, arrays: Mapping[str, Any]) -> None:
        """Those that it has of these."""
        own = self.tensors()
        for name in own.keys() & arrays.keys():
            assign(own[name], arrays[name])
        self.commit(own)

    def unshared(self) -> dict[str, Any]:
        """What is neither sent nor local, and so must be alike at all sites."""
        return {}

    def is_local(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(_plain(name), pattern) for pattern in self._patterns)

    def own_state(self) -> dict[str, Any]:
        """What training may change, but the library is not lent."""
        return {}

    def load_own_state(self, state: dict[str, Any]) -> None:
        pass

    @contextlib.contextmanager
    def keeping_modes(self) -> Iterator[None]:
        yield

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        yield


def _writable(name: str, leaf: Any) -> Any:
    if is_tensor(leaf) or (is_array(leaf) and leaf.flags.writeable):
        return leaf
    if not (is_array(leaf) or is_jax(leaf) or is_instance(leaf, "numpy", "number")):
        raise TypeError(f"{name} is a {type(leaf).__name__}, and not an array")
    return sys.modules["numpy"].array(leaf)


def unwrap(module: Any) -> Any:
    while True:
        if is_instance(module, "torch.nn.parallel", "DataParallel", "DistributedDataParallel"):
            module = module.module
        elif "_orig_mod" in module._modules:
            module = module._orig_mod
        else:
            return module


def _size_observers(module: Any) -> None:
    """One for each channel of a weight gets its shape from the first forward pass."""
    for layer in module.modules():
        observer = getattr(layer, "weight_fake_quant", None)
        if observer is None or all(buffer.numel() for buffer in observer.buffers()):
            continue
        weight = layer.weight.detach()
        if hasattr(layer, "bn"):
            gain = layer.bn.weight.detach() / (layer.bn.running_var + layer.bn.eps).sqrt()
            weight = weight * gain.view(-1, *[1] * (weight.ndim - 1))
        observer(weight)


def _checksum(tensors: dict[str, Any]) -> dict[str, str]:
    """Sites that hold their frozen weights in different types cannot be compared."""
    total = 0
    for name in sorted(tensors):
        data = on_host(tensors[name])
        total = zlib.crc32((c_char * byte_size(data)).from_address(address(data)), total)
    types = "_".join(sorted({dtype_of(name, tensor) for name, tensor in tensors.items()}))
    return {f"checksum_of_frozen_{types}_weights": f"{total:08x}"} if tensors else {}


class Module(Arrays):
    """A torch.nn.Module."""

    def __init__(self, given: Any, share: str, preview: Preview) -> None:
        self.given, self._module = given, unwrap(given)
        self._patterns = preview.settings["local_tensors"]
        _size_observers(self._module)
        state = self._module.state_dict(keep_vars=True)
        dense = {key: t for key, t in state.items() if is_tensor(t) and not t.is_sparse}
        weights = self._weights_by_key()
        self._check_all_are_stated(weights)
        keys = dense if share == "all" else self._trainable(dense, weights, preview)
        self._keys, ties = self._name({key: dense[key] for key in dense if key in keys}, preview)
        self._rest = [key for key in dense if key not in keys]
        frozen = {key: dense[key] for key in self._rest if key in weights}
        self._frozen = list(frozen)
        self._own = [key for key in state if key not in keys and key not in frozen]
        self.names = list(self._keys)
        self.metadata = _checksum({_plain(key): t for key, t in _distinct(frozen).items()})
        if ties:
            self.metadata[TIES_KEY] = json.dumps(ties, sort_keys=True)
        recorded = json.loads(preview.metadata.get("tensor_roles", "{}"))
        self.roles = [
            PARAMETER if key in weights else _role(dense[key], recorded.get(name))
            for name, key in self._keys.items()
        ]

    def _weights_by_key(self) -> dict[str, Any]:
        """Wrappers give a parameter another name in the state dict, and a few give a copy."""
        named = dict(self._module.named_parameters(remove_duplicate=False))
        known = {identity(weight): weight for weight in named.values()}
        found = {
            key: tensor
            if is_instance(tensor, "torch.nn", "Parameter")
            else known.get(identity(tensor), named.get(key))
            for key, tensor in self._module.state_dict(keep_vars=True).items()
            if is_tensor(tensor) and not tensor.is_sparse
        }
        return {key: weight for key, weight in found.items() if weight is not None}

    def _check_all_are_stated(self, weights: dict[str, Any]) -> None:
        stated = set(map(id, weights.values()))
        for name, weight in self._module.named_parameters():
            if weight.requires_grad and id(weight) not in stated:
                raise Error(USAGE, f"{name} is trained, but state_dict() leaves it out")

    def _trainable(self, state: dict[str, Any], weights: dict[str, Any], run: Preview) -> set[str]:
        """With the buffers of their layers, and the statistics that even a frozen layer moves."""
        trainable = {key for key, weight in weights.items() if weight.requires_grad}
        if not trainable:
            raise Error(USAGE, 'share="trainable", but no parameter requires a gradient')
        layers = {key.rpartition(".")[0] for key in trainable}
        norms = [key for key in state if key.endswith(".running_mean")]
        if run.names:
            norms = [key for key in norms if _plain(key) in run.names]
        if run.settings["privacy"] == "none":  # Noise would spoil them.
            layers.update(key.rpartition(".")[0] for key in norms)
        return trainable | {
            key
            for key in state
            if self.is_local(key) or (key not in weights and key.rpartition(".")[0] in layers)
        }

    def _name(self, state: dict[str, Any], run: Preview) -> tuple[dict[str, str], dict[str, str]]:
        """Each name's key in the state dict, and for each tied name the one that stands for it."""
        prefix = next(name for name, m in self.given.named_modules() if m is self._module)
        whole = {f"{prefix}.{key}" if prefix else key: key for key in state}
        for names in (whole, {_plain(key): key for key in state}):
            if names.keys() == run.names:  # As a stored run or init_from has them.
                return names, {}
        first: dict[object, str] = {}
        for key in sorted(state, key=lambda key: not self.is_local(key)):
            first.setdefault(identity(state[key]), key)
        stands_for = {_plain(key): first[identity(t)] for key, t in state.items()}
        ties = {name: _plain(key) for name, key in stands_for.items() if _plain(key) != name}
        return {name: key for name, key in stands_for.items() if name not in ties}, ties

    def tensors(self) -> dict[str, Any]:
        state = self._module.state_dict()
        return {name: state[key] for name, key in self._keys.items() if key in state}

    def _load(self, entries: dict[str, Any]) -> None:
        """A module may hand out copies, or have work to do when it is loaded."""
        state: Any = collections.OrderedDict(entries)
        state._metadata = getattr(self._module.state_dict(), "_metadata", None)
        self._module.load_state_dict(state, strict=False)

    def commit(self, tensors: dict[str, Any]) -> None:
        self._load({self._keys[name]: tensor for name, tensor in tensors.items()})

    def replace(self, tree: Any) -> None:
        if tree is not self.given:
            raise Error(
                USAGE,
                "train must change a Module in place, and give None; use client.log() for figures",
            )

    def weights(self) -> list[Any]:
        return [*self._module.parameters(), *self._module.buffers()]

    def shared(self) -> dict[str, Any]:
        weights = self._weights_by_key()
        return {
            name: weights[key]
            for name, key in self._keys.items()
            if key in weights and not self.is_local(key)
        }

    def unshared(self) -> dict[str, Any]:
        state = self._module.state_dict() if self._rest else {}
        return {_plain(key): state[key] for key in self._rest if key in state}

    def own_state(self) -> dict[str, Any]:
        weights = self._weights_by_key() if self._frozen else {}
        for key in (key for key in self._frozen if key in weights and weights[key].requires_grad):
            raise Error(USAGE, f'{key} was frozen when share="trainable" chose what to share')
        state = self._module.state_dict() if self._own else {}
        return {_plain(key): state[key] for key in self._own}

    def load_own_state(self, state: dict[str, Any]) -> None:
        if self._own:
            self._load({key: state[_plain(key)] for key in self._own if _plain(key) in state})

    @contextlib.contextmanager
    def keeping_modes(self) -> Iterator[None]:
        modes = {layer: layer.training for layer in self.given.modules()}
        try:
            yield
        finally:
            self.given.train(modes[self.given])
            for layer, mode in modes.items():
                layer.training = mode

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        with self.keeping_modes(), sys.modules["torch"].no_grad():
            self.given.eval()
            yield


def _plain(key: str) -> str:
    return key.replace("_orig_mod.", "")


def _role(buffer: Any, recorded: str | None) -> int:
    is_wide = buffer.is_floating_point() and buffer.element_size() > 1
    is_unbounded = recorded == "unbounded" or (is_wide and not buffer.isfinite().all())
    return UNBOUNDED if is_unbounded else BUFFER


def identity(tensor: Any) -> object:
    """Equal for tied weights, and for a parameter and its entry in a state dict."""
    if tensor.numel() == 0 or tensor.is_meta or tensor.is_sparse:
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _distinct(tensors: dict[str, Any]) -> dict[str, Any]:
    return dict({identity(t): (key, t) for key, t in tensors.items()}.values())


def make_model(given: Any, share: str, preview: Preview) -> Arrays:
    if share not in ("all", "trainable"):
        raise Error(USAGE, f'share is {share!r}, but must be "all" or "trainable"')
    if is_instance(given, "torch.nn", "Module"):
        return Module(given, share, preview)
    if not is_nested(given):
        raise TypeError(
            f"a model is a torch.nn.Module, or a dict, list or tree of arrays, not {type(given)}"
        )
    if share != "all":
        raise Error(USAGE, 'share="trainable" needs a torch.nn.Module; give only what is shared')
    return Arrays(given, preview)
