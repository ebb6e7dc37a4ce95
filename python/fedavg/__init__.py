"""Turns a training loop into a fedavg worker; see docs/python.md.

with fedavg.Worker(model, "config.yml", optimizer=optimizer) as worker:
    for epoch in worker.epochs(samples=len(data)):
        for batch in worker.batches(loader):
            train_on(batch)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import lightning as lightning
    from . import transformers as transformers
    from ._dataset import Dataset
    from ._export import export
    from ._files import history, load, save
    from ._native import Error
    from ._site import Update
    from ._trained import load_model
    from ._worker import Worker

__all__ = [
    "Dataset",
    "Error",
    "Update",
    "Worker",
    "export",
    "history",
    "load",
    "load_model",
    "save",
]

# Imported on first use: some need PyTorch, and the programs' launchers need none of them.
_HOMES = {
    "Dataset": "_dataset",
    "Error": "_native",
    "Update": "_site",
    "Worker": "_worker",
    "export": "_export",
    "history": "_files",
    "load": "_files",
    "load_model": "_trained",
    "save": "_files",
}


def __getattr__(name: str) -> object:
    if name in ("lightning", "transformers"):
        return import_module("." + name, __name__)
    if name in _HOMES:
        return getattr(import_module("." + _HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
