"""libfedavg's types and calls, as include/fedavg/fedavg.h declares them."""

import ctypes
import os
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
# Older versions of PyTorch lack some of these.
NEWER_DTYPES = {
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "C64": "complex64",
}
DTYPES |= {name: getattr(torch, own) for name, own in NEWER_DTYPES.items() if hasattr(torch, own)}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class Failure(ctypes.Structure):
    _fields_ = [("status", c_int), ("message", c_char * 2048)]


class Tensor(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_size_t),
        ("shape", POINTER(c_size_t)),
        ("data", c_void_p),
    ]


class Tensors(ctypes.Structure):
    _fields_ = [("items", POINTER(Tensor)), ("count", c_size_t)]


class Checkpoint(ctypes.Structure):
    _fields_ = [("tensors", Tensors), ("metadata", c_char_p)]


class Options(ctypes.Structure):
    _fields_ = [
        ("config_path", c_char_p),
        ("settings", POINTER(c_char_p)),
        ("id", c_char_p),
        ("stop", POINTER(c_int)),
    ]


def _load() -> ctypes.CDLL:
    beside = Path(__file__).with_name("libfedavg.so")
    default = str(beside) if beside.exists() else "libfedavg.so.1"
    loaded = ctypes.CDLL(os.environ.get("FEDAVG_LIBRARY", default))
    failure, checkpoint = POINTER(Failure), POINTER(Checkpoint)
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "read": (checkpoint, [c_char_p, failure]),
        "release": (None, [checkpoint]),
        "write": (c_bool, [c_char_p, checkpoint, failure]),
        "join": (c_void_p, [POINTER(Options), Tensors, failure]),
        "round": (c_int64, [c_void_p]),
        "restore": (checkpoint, [c_void_p, failure]),
        "exchange": (c_bool, [c_void_p, Tensors, c_int64, Tensors, failure]),
        "leave": (None, [c_void_p]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(loaded, f"fedavg_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


library = _load()


def on_host(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Contiguous tensors in main memory; copies only where that is needed."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def lend(tensors: Mapping[str, torch.Tensor]) -> Tensors:
    """Describes tensors from on_host(), which must outlive the result."""
    items = (Tensor * len(tensors))()
    for index, (name, tensor) in enumerate(tensors.items()):
        if tensor.dtype not in DTYPE_NAMES:
            raise TypeError(f"tensor {name} is {tensor.dtype}, which cannot be exchanged")
        dtype, shape = DTYPE_NAMES[tensor.dtype], (c_size_t * tensor.dim())(*tensor.shape)
        items[index] = Tensor(name.encode(), dtype.encode(), tensor.dim(), shape, tensor.data_ptr())
    return Tensors(items, len(tensors))


def take(checkpoint: Any) -> dict[str, torch.Tensor]:
    """Copies the tensors out of a checkpoint, and releases it."""
    try:
        tensors = {}
        for item in checkpoint.contents.tensors.items[: checkpoint.contents.tensors.count]:
            name, dtype = item.name.decode(), item.dtype.decode()
            if dtype not in DTYPES:
                raise TypeError(f"tensor {name} is {dtype}, which PyTorch cannot hold")
            tensor = torch.empty(item.shape[: item.rank], dtype=DTYPES[dtype])
            ctypes.memmove(tensor.data_ptr(), item.data, tensor.numel() * tensor.element_size())
            tensors[name] = tensor
        return tensors
    finally:
        library.fedavg_release(checkpoint)
