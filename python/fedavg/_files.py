"""Checkpoints, and the records of a run."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from typing import Any, Mapping

from . import _arrays
from ._model import TIES_KEY
from ._native import Checkpoint, Error, checked, items_of, library
from ._programs import path_of


def run_program(name: str, *arguments: object) -> str:
    command = [path_of(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise Error(done.returncode, done.stderr.strip())
    return done.stdout


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors and the metadata."""
    checkpoint = checked(library.fedavg_read, os.fsencode(path))
    try:
        items = items_of(checkpoint.contents.tensors)
        tensors = {item.name.decode(): _arrays.copy_out("torch", item) for item in items}
        metadata = json.loads(checkpoint.contents.metadata)
    finally:
        library.fedavg_release(checkpoint)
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
    held = {name: _arrays.on_host(tensor) for name, tensor in tensors.items()}
    text = json.dumps(dict(metadata or {})).encode()
    checked(library.fedavg_write, os.fsencode(path), Checkpoint(_arrays.describe(held, True), text))


def history(directory: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """A run's records. Each one's "data" is "training", "validation" or "test"."""
    run, *others = json.loads(run_program("fedavg_report", "--json", "--", os.fspath(directory)))
    if others:
        raise Error(2, f"{directory} holds a sweep; name one of its runs")
    training = [{**record, "data": "training"} for own in run["training"] for record in own]
    tests = run["test"] if isinstance(run["test"], list) else [run["test"]]
    return [*training, *run["validation"], *filter(None, tests)]
