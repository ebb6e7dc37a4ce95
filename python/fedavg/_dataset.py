"""A worker's images, read and shared out by the engine's own code."""

from __future__ import annotations

import json
import os
import struct
import tarfile
import tempfile
import warnings
from typing import Iterator

import numpy
import torch

from ._files import run_program
from ._native import USAGE, Error, Preview, make_options
from ._trained import normalize


def _read_pack(path: str, split: str) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Its pixels and labels, in the pieces that it has them in."""
    with tarfile.open(path) as tar:
        for member in tar:
            if member.name.startswith(f"{split}_") and (file := tar.extractfile(member)):
                data = bytearray(file.read())
                side, count = struct.unpack_from("<II", data)
                labels = numpy.frombuffer(data, "<i4", count, 8)
                pixels = numpy.frombuffer(data, "uint8", offset=8 + 4 * count)
                yield torch.from_numpy(pixels).view(-1, 3, side, side), torch.from_numpy(labels)


class Dataset(torch.utils.data.Dataset):  # type: ignore[type-arg]
    """Pairs of a normalised image and its label. `split` is "train", for this id's partition, or
    "validation" or "test". The images are held in memory, and `augment` is not applied."""

    def __init__(
        self, config: str | os.PathLike[str] = "config.yml", id: int = 0, split: str = "train"
    ) -> None:
        run = Preview(make_options(config, None, None))
        settings = run.settings
        if split not in ("train", "validation", "test"):
            raise Error(USAGE, f"split is {split!r}, but must be train, validation or test")
        if not 0 <= id < settings["num_partitions"]:
            raise Error(USAGE, f"id is {id}, but num_partitions is {settings['num_partitions']}")
        table = json.loads(
            run_program("fedavg_data", "partitions", "-c", config, "--indices", "--json")
        )
        is_own = settings["partition"] == "own"
        if is_own and not table["has_run_classes"]:
            raise Error(
                USAGE,
                "partition: own needs the key classes, the same at every site. "
                f"This site has classes: {json.dumps(table['classes'], ensure_ascii=False)}",
            )
        part = table["parts"][-1 if split == "validation" else 0 if is_own else id]
        for warning in table["warnings"]:
            warnings.warn(f"{table['path']}: {warning}", stacklevel=2)
        if split == "test":
            self._load(config, settings["image_size"], "test", None)
        elif len(part["indices"]) < part["pictures"]:  # The set has its own val/.
            self._load(config, settings["image_size"], "val", None)
        else:
            self._load(config, settings["image_size"], "train", part["indices"])
        self._mean, self._std = settings["normalize_mean"], settings["normalize_std"]
        self.classes: list[str] = table["classes"]

    def _load(self, config: object, side: int, split: str, indices: list[int] | None) -> None:
        wanted = None if indices is None else torch.tensor(indices, dtype=torch.long, device="cpu")
        pixels = [torch.empty(0, 3, side, side, dtype=torch.uint8, device="cpu")]
        labels, start = [torch.empty(0, dtype=torch.int32, device="cpu")], 0
        with tempfile.TemporaryDirectory() as folder:
            pack = os.path.join(folder, "pack.tar")
            run_program("fedavg_data", "pack", "-c", config, pack)
            for piece in _read_pack(pack, split):
                places = torch.arange(start, start + len(piece[1]), device="cpu")
                chosen = slice(None) if wanted is None else torch.isin(places, wanted)
                pixels.append(piece[0][chosen])
                labels.append(piece[1][chosen])
                start += len(places)
        self._pixels, self.targets = torch.cat(pixels), torch.cat(labels).tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return normalize(self._pixels[index], self._mean, self._std), self.targets[index]
