"""A worker's examples, read and shared out by the engine's own code."""

from __future__ import annotations

import json
import os
import struct
import tarfile
import tempfile
import warnings
from pathlib import Path
from typing import Any, Iterator, Mapping

import numpy
import torch

from ._files import run_program
from ._native import USAGE, Error, Preview, make_options, pairs_of
from ._trained import normalize

# The keys that decide which images an id has, and how they are prepared.
_KEYS = [
    "seed",
    "num_partitions",
    "partition",
    "partition_alpha",
    "classes_per_partition",
    "partition_sizes",
    "classes",
    "validation_fraction",
    "task",
    "channels",
    "image_size",
    "fit",
    "pixel_range",
    "normalize_mean",
    "normalize_std",
]
_SEGMENTATION = 3


def _read_part(data: bytearray) -> tuple[torch.Tensor, torch.Tensor]:
    """Its inputs and targets. src/data/formats/pack.h has the layout."""
    side, count = struct.unpack_from("<II", data)
    start, header = (8, (3, side, side, 0, 0, 0)) if side else (32, None)
    channels, height, width, floats, task, outputs = header or struct.unpack_from("<6I", data, 8)
    labels = numpy.frombuffer(data, "<i4", count, start)
    numbers = numpy.frombuffer(data, "<f4", count * outputs, start + labels.nbytes)
    records = numpy.frombuffer(data, "u1", offset=start + labels.nbytes + numbers.nbytes)
    size = channels * height * width * (4 if floats else 1)
    inputs, masks, _ = numpy.split(records.reshape(count, -1), [size, size + height * width], 1)
    is_picture = not floats and channels in (1, 3)
    positions = (height, width) if is_picture or height > 1 else (width,) if width > 1 else ()
    targets = numbers.reshape(count, outputs) if outputs else labels
    return (
        torch.from_numpy(inputs.copy().view("<f4" if floats else "u1")).view(
            -1, channels, *positions
        ),
        torch.from_numpy(
            masks.reshape(-1, *positions) if task == _SEGMENTATION else targets
        ).clone(),
    )


def _read_pack(path: Path) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    with tarfile.open(path) as tar:
        for member in tar:
            if member.name.startswith(("train_", "val_", "test_")) and (
                file := tar.extractfile(member)
            ):
                yield _read_part(bytearray(file.read()))


class Dataset(torch.utils.data.Dataset):  # type: ignore[type-arg]
    """Pairs of an input and its target. Pictures are normalised; other numbers come as they are. By
    the `task`, a target is a class's number, a row of floats, or a mask in which 255 is no class.
    `split` is "train", for this id's partition, or "validation" or "test". `settings` are the
    Worker's. The examples are held in memory, and `augment` is not applied."""

    def __init__(
        self,
        config: str | os.PathLike[str] | None = "config.yml",
        id: int = 0,
        split: str = "train",
        settings: Mapping[str, object] | None = None,
    ) -> None:
        keys = self._settings = Preview(make_options(config, None, settings)).settings
        if split not in ("train", "validation", "test"):
            raise Error(USAGE, f"split is {split!r}, but must be train, validation or test")
        if not 0 <= id < keys["num_partitions"]:
            raise Error(USAGE, f"id is {id}, but num_partitions is {keys['num_partitions']}")
        is_own = keys["partition"] == "own"
        part = split if split != "train" else 0 if is_own else id
        with tempfile.TemporaryDirectory() as folder:
            pack, blank = Path(folder, "pack.tar"), Path(folder, "config.yml")
            blank.touch()
            options = ["-c", config or blank, *(f"--set={pair}" for pair in pairs_of(settings))]
            said = run_program("fedavg_data", "pack", *options, "--part", part, "--json", pack)
            table, pieces = json.loads(said), list(_read_pack(pack))
        if is_own and not table["has_run_classes"]:
            raise Error(
                USAGE,
                "partition: own needs the key classes, the same at every site. "
                f"This site has classes: {json.dumps(table['classes'], ensure_ascii=False)}",
            )
        for warning in table["warnings"]:
            warnings.warn(f"{table['path']}: {warning}", stacklevel=2)
        none = torch.empty(0, device="cpu")
        self._inputs, targets = (torch.cat(part) for part in zip(*pieces or [(none, none)]))
        self.targets: Any = targets.tolist() if keys["task"] == "multiclass" else targets
        self._mean, self._std = keys["normalize_mean"], keys["normalize_std"]
        self.classes: list[str] = table["classes"]

    def check_fedavg_settings(self, settings: Mapping[str, object]) -> None:
        """A worker calls this when it is given a loader of the set."""
        for key in (key for key in _KEYS if settings[key] != self._settings[key]):
            raise Error(
                USAGE,
                f"the worker has {key}: {settings[key]}, but its fedavg.Dataset has"
                f" {self._settings[key]}; give both the same settings=",
            )

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, Any]:
        values, target = self._inputs[index], self.targets[index]
        if values.dtype == torch.uint8:
            values = normalize(values, self._mean, self._std).view(values.shape)
        return values, target.long() if self._settings["task"] == "segmentation" else target
