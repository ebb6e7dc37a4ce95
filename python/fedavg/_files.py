"""Checkpoints, and the records of a run."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from typing import Any, Mapping

from . import _arrays
from ._model import TIES_KEY
from ._native import Error, checked, library
from ._programs import path_of


def run_program(name: str, *arguments: object) -> str:
    command = [path_of(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise Error(done.returncode, done.stderr.strip())
    return done.stdout


def read(
    path: str | os.PathLike[str], kind: str = "torch"
) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors and the metadata."""
    received = _arrays.Received(checked(library.fedavg_read, os.fsencode(path)))
    tensors = {name: _arrays.copy_out(kind, item) for name, item in received.items.items()}
    metadata = received.metadata
    ties = json.loads(metadata.get(TIES_KEY, "{}"))
    with contextlib.suppress(ValueError, LookupError, TypeError):  # Others may use that key too.
        ties.update(json.loads(metadata["graph"]).get("ties", {}))
    tied = {name: tensors[first] for name, first in ties.items() if first in tensors}
    return {**tied, **tensors}, metadata


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads a .safetensors or .pth file or an index of shards into PyTorch's tensors, and checks
    any checksum. Tied weights that are stored once come back under all their names."""
    return read(path)[0]


def save(
    tensors: Mapping[str, Any],
    path: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Replaces the file whole, in the format that its extension names."""
    checked(library.fedavg_write, os.fsencode(path), _arrays.as_checkpoint(tensors, metadata or {}))


def _records(run: dict[str, Any]) -> list[dict[str, Any]]:
    training = [{**record, "data": "training"} for own in run["training"] for record in own]
    tests = run["test"] if isinstance(run["test"], list) else [run["test"]]
    rounds = run["validation"]
    return [*training, *rounds, *(test for test in tests if test and test not in rounds[-1:])]


def history(directory: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """A run's records. Each one's "data" is "training", "validation" or "test". Those of a sweep
    also have their run's "directory" and "group", and the settings that differ between the runs."""
    runs = json.loads(run_program("fedavg_report", "--json", "--", os.fspath(directory)))
    if runs[0]["directory"] == os.fspath(directory):
        return _records(runs[0])
    keys = dict.fromkeys(key for run in runs for key in run["settings"])
    first = runs[0]["settings"]
    varied = [
        key for key in keys if any(run["settings"].get(key) != first.get(key) for run in runs)
    ]
    return [
        {
            "directory": run["directory"],
            "group": run["group"],
            **{key: run["settings"].get(key) for key in varied},
            **record,
        }
        for run in runs
        for record in _records(run)
    ]
