"""A model that fedavg_worker has trained, in PyTorch."""

from __future__ import annotations

import dataclasses
import json
import os
from typing import Any, Callable, Sequence

import numpy
import torch
from PIL import Image, ImageOps

from ._files import read, run_program
from ._native import USAGE, Error
from ._network import Network


def normalize(pixels: torch.Tensor, mean: Sequence[float], std: Sequence[float]) -> torch.Tensor:
    """From bytes as [channel][row][column]."""
    shift, scale = (pixels.new_tensor(v, dtype=torch.float32).view(-1, 1, 1) for v in (mean, std))
    return (pixels / 255 - shift) / scale


@dataclasses.dataclass
class Preprocess:
    """From a path or a Pillow image to one input, as the engine reads it."""

    side: int | Sequence[int]  # Or the height and the width
    mean: list[float]
    std: list[float]
    fit: str = "stretch"
    pixel_range: list[float] | None = None
    channels: int = 3

    def __call__(self, source: str | os.PathLike[str] | Image.Image) -> torch.Tensor:
        if not isinstance(source, Image.Image):
            with Image.open(source) as opened:
                return self(opened)
        image = self._bytes(ImageOps.exif_transpose(source))
        if self.channels in (1, 3):
            image = self._fitted(image.convert("L" if self.channels == 1 else "RGB"))
        else:  # The model takes it flat, at the size that it has.
            image = image.convert("L" if image.width * image.height == self.channels else "RGB")
        pixels = torch.from_numpy(numpy.atleast_3d(numpy.array(image))).permute(2, 0, 1)
        return normalize(pixels, self.mean, self.std)

    def _bytes(self, image: Image.Image) -> Image.Image:
        """Pillow's own conversion would clip deep images to white."""
        is_deep = image.mode in ("I", "I;16", "I;16B", "F")
        values = numpy.asarray(image if is_deep else image.convert("RGB"), "float64")
        low, high = self.pixel_range or (0, 0)
        if self.pixel_range and (is_deep or (low >= 0 and high <= 255)):
            values = numpy.nan_to_num((values - low) * 255 / (high - low) + 0.5)
        elif image.mode == "F":
            raise Error(USAGE, "the picture's values are floats, and the model has no pixel_range")
        elif is_deep:
            values /= 256
        return Image.fromarray(values.clip(0, 255).astype("uint8"))

    def _fitted(self, image: Image.Image) -> Image.Image:
        rows, columns = (self.side, self.side) if isinstance(self.side, int) else self.side
        width, height = image.size
        if self.fit == "stretch":
            size = columns, rows
        elif self.fit == "crop":
            size = max(rows * width // height, columns), max(columns * height // width, rows)
        else:
            across, down = round(width / height * rows), round(height / width * columns)
            size = min(max(across, 1), columns), min(max(down, 1), rows)
        left, top = round((size[0] - columns) / 2), round((size[1] - rows) / 2)
        resized = image.resize(size, Image.Resampling.BILINEAR)
        return resized.crop((left, top, left + columns, top + rows))


def _as_floats(values: Any) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.float32)


class _Mirrored(Network):
    def logits(self, x: torch.Tensor) -> torch.Tensor:
        plain = super().logits(x)
        return plain if self.training else (plain + super().logits(x.flip(-1)).flip(-1)) / 2


def load_model(
    path: str | os.PathLike[str],
) -> tuple[torch.nn.Module, Callable[[Any], torch.Tensor], list[str]]:
    """Gives the module, in evaluation mode; its preprocessing; and its outputs' names."""
    tensors, facts = read(path)
    if "graph" not in facts and ("model" not in facts or "classes" not in facts):
        raise Error(USAGE, f"{path} does not say which model it is for; read it with fedavg.load")
    if "local_tensors" in facts:
        raise Error(USAGE, f"{path} lacks the local_tensors; load a site's model_ID_final instead")
    graph = json.loads(run_program("fedavg_inspect", "--graph", "--", os.fspath(path)))
    for entry in graph["tensors"]:
        if entry["name"] not in tensors or list(tensors[entry["name"]].shape) != entry["shape"]:
            raise Error(USAGE, f"{path} lacks {entry['name']} of shape {entry['shape']}")
    tensors = {name: t.float() if t.is_floating_point() else t for name, t in tensors.items()}
    module = (_Mirrored if facts.get("score_mirrored") == "true" else Network)(graph, tensors)
    classes = json.loads(facts.get("classes", "[]"))
    if "normalize_mean" not in facts:
        return module.eval(), _as_floats, classes
    side, mean, std = (
        json.loads(facts[k]) for k in ("image_size", "normalize_mean", "normalize_std")
    )
    options = {
        **json.loads(facts.get("preparation", "{}")),
        "channels": int(facts.get("channels", 3)),
    }
    return module.eval(), Preprocess(side, mean, std, **options), classes
