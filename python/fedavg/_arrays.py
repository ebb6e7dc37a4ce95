"""PyTorch's tensors and NumPy's arrays alike, without importing either unasked."""

from __future__ import annotations

import ctypes
import importlib
import json
import sys
import weakref
from typing import Any, Mapping, Sequence

from ._native import Checkpoint, Tensor, Tensors, items_of, library

# By their names in both libraries.
DTYPES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint64": "U64",
    "uint32": "U32",
    "uint16": "U16",
    "uint8": "U8",
    "bool": "BOOL",
}
OWN_NAMES = {stored: own for own, stored in DTYPES.items()}


def is_instance(value: object, module: str, *kinds: str) -> bool:
    """Nothing can be of a type whose module has not been imported."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, k) for k in kinds))


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_array(value: object) -> bool:
    return is_tensor(value) or is_instance(value, "numpy", "ndarray")


def is_jax(value: object) -> bool:
    return is_instance(value, "jax", "Array")


def kind_of(arrays: Mapping[str, Any]) -> str:
    return "torch" if any(map(is_tensor, arrays.values())) else "numpy"


def dtype_of(name: str, array: Any) -> str:
    own = str(array.dtype).rpartition(".")[2]
    if own not in DTYPES:
        raise TypeError(f"tensor {name} is {array.dtype}, which cannot be exchanged")
    if is_tensor(array) and (array.is_meta or str(array.layout) != "torch.strided"):
        raise TypeError(f"tensor {name} is sparse or on the meta device, so it cannot be exchanged")
    if type(array).__name__ == "DTensor":
        raise TypeError(f"tensor {name} is sharded over several ranks, so it cannot be exchanged")
    return DTYPES[own]


def describe(arrays: Mapping[str, Any], with_data: bool = False) -> Tensors:
    """With data, they must be from on_host(), and outlive the result."""
    items = (Tensor * len(arrays))()
    for index, (name, array) in enumerate(arrays.items()):
        dtype, shape = dtype_of(name, array), (ctypes.c_size_t * array.ndim)(*array.shape)
        data = address(array) if with_data else None
        items[index] = Tensor(name.encode(), dtype.encode(), array.ndim, shape, data)
    return Tensors(items, len(arrays))


def on_host(array: Any) -> Any:
    """Contiguous and in main memory; a copy only where that is needed."""
    if is_tensor(array):
        return array.detach().resolve_conj().resolve_neg().cpu().contiguous()
    return array if array.flags.c_contiguous else array.copy()


def address(array: Any) -> int:
    return int(array.data_ptr() if is_tensor(array) else array.ctypes.data)


def item_size(array: Any) -> int:
    return int(array.element_size() if is_tensor(array) else array.itemsize)


def byte_size(array: Any) -> int:
    return int(array.numel() * item_size(array) if is_tensor(array) else array.nbytes)


def assign(target: Any, source: Any) -> None:
    if is_tensor(target):
        torch = sys.modules["torch"]
        target.detach().copy_(source.detach() if is_tensor(source) else torch.tensor(source))
    else:
        target[...] = on_host(source) if is_tensor(source) else source


def empty(kind: str, dtype: str, shape: Sequence[int]) -> Any:
    """`kind` is "torch" or "numpy"."""
    module = importlib.import_module(kind)
    if kind == "numpy":
        return module.empty(shape, OWN_NAMES[dtype])
    if not hasattr(module, OWN_NAMES.get(dtype, "")):
        raise TypeError(f"PyTorch cannot hold a tensor of {dtype}")
    return module.empty(shape, dtype=getattr(module, OWN_NAMES[dtype]), device="cpu")


def copy_out(kind: str, item: Tensor, data: int | None = None) -> Any:
    """The library's tensor, or other data that are laid out like it."""
    array = empty(kind, item.dtype.decode(), item.shape[: item.rank])
    ctypes.memmove(address(array), data or item.data, byte_size(array))
    return array


def wrap(item: Tensor, owner: object) -> Any:
    """A PyTorch tensor over the library's data, which last as long as `owner`."""
    import torch

    shape, dtype = item.shape[: item.rank], getattr(torch, OWN_NAMES[item.dtype.decode()])
    size = torch.Size(shape).numel() * empty("torch", item.dtype.decode(), ()).element_size()
    if size < 1 << 20:  # A step count must not keep gigabytes alive.
        return copy_out("torch", item)
    memory: Any = (ctypes.c_char * size).from_address(item.data)
    memory.owner = owner
    return torch.frombuffer(memory, dtype=dtype).view(shape)


class Received:
    """A checkpoint that the library has given us, and whose items last as long as this does."""

    def __init__(self, checkpoint: Any) -> None:
        # A callback's own pointer does not outlast it.
        own = ctypes.cast(ctypes.addressof(checkpoint.contents), type(checkpoint))
        weakref.finalize(self, library.fedavg_release, own).atexit = False
        self.items = {item.name.decode(): item for item in items_of(checkpoint.contents.tensors)}
        self.metadata: dict[str, Any] = json.loads(checkpoint.contents.metadata)

    def array(self, name: str, kind: str) -> Any:
        item = self.items[name]
        return wrap(item, self) if kind == "torch" else copy_out(kind, item)

    def arrays(self, kind: str, prefix: str = "") -> dict[str, Any]:
        """Those whose names begin so, without that."""
        return {k[len(prefix) :]: self.array(k, kind) for k in self.items if k.startswith(prefix)}


def as_checkpoint(arrays: Mapping[str, Any], metadata: Mapping[str, str]) -> Checkpoint:
    held = {name: on_host(array) for name, array in arrays.items()}
    checkpoint = Checkpoint(describe(held, True), json.dumps(dict(metadata)).encode())
    checkpoint.held = held
    return checkpoint


class Transfer:
    """Serves the library's slices. A tensor that is on a device, or not contiguous, goes through
    a copy in main memory, one tensor at a time."""

    def __init__(self, array: Any) -> None:
        self._array, self._staged = array, on_host(array)
        self._start, self._width = address(self._staged), item_size(array)
        self._size = byte_size(array)

    def read(self, first: int, count: int, into: int) -> None:
        ctypes.memmove(into, self._start + first * self._width, count * self._width)

    def write(self, first: int, count: int, source: int) -> None:
        ctypes.memmove(self._start + first * self._width, source, count * self._width)
        if (first + count) * self._width == self._size and self._start != address(self._array):
            assign(self._array, self._staged)


def synchronize() -> None:
    """The library's thread copies on another stream than the user's may be."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
