"""Which of a model's tensors are shared, under what names, and in what roles."""

from __future__ import annotations

import collections
import contextlib
import fnmatch
import json
import zlib
from ctypes import c_char
from typing import Any, Iterator, MutableMapping

from ._arrays import address, byte_size, dtype_of, is_array, is_instance, is_tensor, on_host
from ._native import BUFFER, PARAMETER, UNBOUNDED, USAGE, Error, Preview

TIES_KEY = "tied_tensors"


class Arrays:
    """A dict of arrays, which are overwritten in place. Entries may be replaced between calls."""

    roles: list[int] | None = None

    def __init__(self, arrays: MutableMapping[str, Any]) -> None:
        self.given: Any = arrays
        self.names = list(arrays)
        self.metadata: dict[str, str] = {}

    def tensors(self) -> dict[str, Any]:
        for name, value in self.given.items():
            if not is_array(value):
                raise TypeError(f"{name} is a {type(value).__name__}, and not an array")
            if not is_tensor(value) and not value.flags.writeable:
                self.given[name] = value.copy()
        return dict(self.given)

    def commit(self, tensors: dict[str, Any]) -> None:
        """After they have been written to."""

    def parameters(self) -> dict[str, Any]:
        return {name: t for name, t in self.given.items() if getattr(t, "requires_grad", False)}

    def own_state(self) -> dict[str, Any]:
        """What training may change, but the library is not lent."""
        return {}

    def load_own_state(self, state: dict[str, Any]) -> None:
        pass

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        yield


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
        self._patterns: list[str] = preview.settings["local_tensors"]
        _size_observers(self._module)
        state = self._module.state_dict(keep_vars=True)
        dense = {key: t for key, t in state.items() if is_tensor(t) and not t.is_sparse}
        self._parameters = dict(self._module.named_parameters(remove_duplicate=False))
        chosen = {key: dense[key] for key in (self._trainable(dense) if share != "all" else dense)}
        self._keys, ties = self._name(chosen, preview)
        self._covered = set(chosen)

        rest = {key: value for key, value in state.items() if key not in chosen}
        frozen = {key: dense[key] for key in rest if key in self._parameters and key in dense}
        self._own = [key for key in rest if key not in frozen]
        self.names = list(self._keys)
        self.metadata = _checksum({_plain(key): t for key, t in _distinct(frozen).items()})
        if ties:
            self.metadata[TIES_KEY] = json.dumps(ties, sort_keys=True)
        recorded = json.loads(preview.metadata.get("tensor_roles", "{}"))
        self.roles = [
            self._role(key, dense[key], recorded.get(name)) for name, key in self._keys.items()
        ]

    def _is_local(self, key: str) -> bool:
        return any(fnmatch.fnmatchcase(_plain(key), pattern) for pattern in self._patterns)

    def _trainable(self, state: dict[str, Any]) -> list[str]:
        """With the buffers of their layers, such as batch norm's statistics."""
        trainable = {key for key, tensor in self._parameters.items() if tensor.requires_grad}
        if not trainable:
            raise Error(USAGE, 'share="trainable", but no parameter requires a gradient')
        layers = {key.rpartition(".")[0] for key in trainable}
        return [
            key
            for key in state
            if key in trainable
            or self._is_local(key)
            or (key not in self._parameters and key.rpartition(".")[0] in layers)
        ]

    def _name(self, state: dict[str, Any], run: Preview) -> tuple[dict[str, str], dict[str, str]]:
        """Each name's key in the state dict, and for each tied name the one that stands for it."""
        prefix = next(name for name, m in self.given.named_modules() if m is self._module)
        whole = {f"{prefix}.{key}" if prefix else key: key for key in state}
        for names in (whole, {_plain(key): key for key in state}):
            if names.keys() == run.names:  # As version 1.0 sent them, or as init_from has them.
                return names, {}
        first: dict[object, str] = {}
        for key in sorted(state, key=lambda key: not self._is_local(key)):
            first.setdefault(_identity(key, state[key]), key)
        stands_for = {_plain(key): first[_identity(key, t)] for key, t in state.items()}
        ties = {name: _plain(key) for name, key in stands_for.items() if _plain(key) != name}
        return {name: key for name, key in stands_for.items() if name not in ties}, ties

    def _role(self, key: str, tensor: Any, recorded: str | None) -> int:
        if key in self._parameters or is_instance(tensor, "torch.nn", "Parameter"):
            return PARAMETER
        is_wide = tensor.is_floating_point() and tensor.element_size() > 1
        return UNBOUNDED if recorded == "unbounded" or is_wide and not _finite(tensor) else BUFFER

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

    def parameters(self) -> dict[str, Any]:
        """The shared ones that are trained."""
        now = dict(self._module.named_parameters(remove_duplicate=False))
        return {
            name: now[key]
            for name, key in self._keys.items()
            if key in now and now[key].requires_grad and not self._is_local(key)
        }

    def own_state(self) -> dict[str, Any]:
        late = [
            k for k, p in self._parameters.items() if p.requires_grad and k not in self._covered
        ]
        if late and (key := late[0]) in self._module.state_dict():
            raise Error(USAGE, f'{key} was frozen when share="trainable" chose what to share')
        state = self._module.state_dict() if self._own else {}
        return {_plain(key): state[key] for key in self._own}

    def load_own_state(self, state: dict[str, Any]) -> None:
        if self._own:
            self._load({key: state[_plain(key)] for key in self._own if _plain(key) in state})

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        import torch

        modes = {layer: layer.training for layer in self.given.modules()}
        self.given.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.given.train(modes[self.given])
            for layer, mode in modes.items():
                layer.training = mode


def _plain(key: str) -> str:
    return key.replace("_orig_mod.", "")


def _finite(tensor: Any) -> bool:
    return bool(tensor.isfinite().all())


def _identity(key: str, tensor: Any) -> object:
    """Equal for tied weights."""
    if tensor.numel() == 0 or tensor.is_meta:
        return key
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _distinct(tensors: dict[str, Any]) -> dict[str, Any]:
    return dict({_identity(key, t): (key, t) for key, t in tensors.items()}.values())


def make_model(given: Any, share: str, preview: Preview) -> Arrays:
    if share not in ("all", "trainable"):
        raise Error(USAGE, f'share is {share!r}, but must be "all" or "trainable"')
    if is_instance(given, "torch.nn", "Module"):
        return Module(given, share, preview)
    if not isinstance(given, MutableMapping):
        raise TypeError(f"a model is a torch.nn.Module or a dict of arrays, not {type(given)}")
    if share != "all":
        raise Error(USAGE, 'share="trainable" needs a torch.nn.Module; give only what is shared')
    return Arrays(given)
