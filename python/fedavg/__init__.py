"""Federated learning from Python: docs/simulation.md has simulate(), and docs/python.md this.

with fedavg.Worker(model, "config.yml", optimizer=optimizer) as worker:
    for epoch in worker.epochs(samples=len(data)):
        for batch in worker.batches(loader):
            train_on(batch)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import flower as flower
    from . import lightning as lightning
    from . import transformers as transformers
    from ._dataset import Dataset
    from ._export import export
    from ._files import history, load, save
    from ._method import Client, Method, Server
    from ._native import Error
    from ._partition import partition
    from ._settings import settings
    from ._simulate import Result, simulate
    from ._site import Update
    from ._sum import sum
    from ._trained import load_model
    from ._worker import Worker

__all__ = [
    "Client",
    "Dataset",
    "Error",
    "Method",
    "Result",
    "Server",
    "Update",
    "Worker",
    "export",
    "history",
    "load",
    "load_model",
    "partition",
    "save",
    "settings",
    "simulate",
    "sum",
]

# Imported on first use: some need PyTorch, and the programs' launchers need none of them.
_HOMES = {
    "Client": "_method",
    "Dataset": "_dataset",
    "Error": "_native",
    "Method": "_method",
    "Result": "_simulate",
    "Server": "_method",
    "Update": "_site",
    "Worker": "_worker",
    "export": "_export",
    "history": "_files",
    "load": "_files",
    "load_model": "_trained",
    "partition": "_partition",
    "save": "_files",
    "settings": "_settings",
    "simulate": "_simulate",
    "sum": "_sum",
}


def __getattr__(name: str) -> object:
    if name in ("flower", "lightning", "transformers"):
        return import_module("." + name, __name__)
    if name in _HOMES:
        return getattr(import_module("." + _HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
