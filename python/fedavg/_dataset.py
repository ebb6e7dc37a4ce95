"""A worker's images, read and shared out by the engine's own code."""

from __future__ import annotations

import json
import os
import struct
import tarfile
import tempfile
import warnings
from pathlib import Path
from typing import Iterator, Mapping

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
    "image_size",
    "fit",
    "pixel_range",
    "normalize_mean",
    "normalize_std",
]


def _read_pack(path: Path) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Its pixels and labels, in the pieces that it has them in."""
    with tarfile.open(path) as tar:
        for member in tar:
            if member.name.startswith(("train_", "val_", "test_")) and (
                file := tar.extractfile(member)
            ):
                data = bytearray(file.read())
                side, count = struct.unpack_from("<II", data)
                labels = numpy.frombuffer(data, "<i4", count, 8)
                pixels = numpy.frombuffer(data, "uint8", offset=8 + 4 * count)
                yield torch.from_numpy(pixels).view(-1, 3, side, side), torch.from_numpy(labels)


class Dataset(torch.utils.data.Dataset):  # type: ignore[type-arg]
    """Pairs of a normalised image and its label. `split` is "train", for this id's partition, or
    "validation" or "test". `settings` are the Worker's. The images are held in memory, and
    `augment` is not applied."""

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
        is_own, side = keys["partition"] == "own", keys["image_size"]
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
        none = torch.empty(0, 3, side, side, dtype=torch.uint8, device="cpu")
        self._pixels = torch.cat([none, *(pixels for pixels, _ in pieces)])
        self.targets: list[int] = [label for _, labels in pieces for label in labels.tolist()]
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

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return normalize(self._pixels[index], self._mean, self._std), self.targets[index]
