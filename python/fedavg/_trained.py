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


def _samples(source: Any) -> Any:
    """As [row][column], or with three channels last."""
    if isinstance(source, Image.Image):
        image = ImageOps.exif_transpose(source)
        is_deep = image.mode in ("I", "I;16", "I;16B", "F")
        values = numpy.asarray(image if is_deep else image.convert("RGB"))
        fits = image.mode == "I" and values.min() >= 0 and values.max() < 1 << 16
        return values.astype("uint16") if fits else values  # Older Pillows widen 16 bits.
    values = numpy.atleast_3d(source)
    if values.shape[-1] not in (1, 3, 4) and len(values) in (1, 3):
        values = numpy.moveaxis(values, 0, -1)
    if numpy.ndim(source) not in (2, 3) or values.shape[2] not in (1, 3, 4):
        raise Error(USAGE, f"the model takes a picture, and not an array of {numpy.shape(source)}")
    return values[..., 0] if values.shape[2] == 1 else values[..., :3]


@dataclasses.dataclass
class Preprocess:
    """From a path, a Pillow image or an array to one input, as the engine reads it."""

    side: int | Sequence[int]  # Or the height and the width
    mean: list[float]
    std: list[float]
    fit: str = "stretch"
    pixel_range: list[float] | None = None
    channels: int = 3

    def __call__(self, source: Any) -> torch.Tensor:
        if isinstance(source, (str, bytes, os.PathLike)) or hasattr(source, "read"):
            with Image.open(source) as opened:
                return self(opened)
        image = self._bytes(_samples(source))
        if self.channels in (1, 3):
            image = self._fitted(image.convert("L" if self.channels == 1 else "RGB"))
        else:  # The model takes it flat, at the size that it has.
            image = image.convert("L" if image.width * image.height == self.channels else "RGB")
        pixels = torch.from_numpy(numpy.atleast_3d(numpy.array(image))).permute(2, 0, 1)
        return normalize(pixels, self.mean, self.std)

    def _bytes(self, samples: Any) -> Image.Image:
        """Pillow's own conversion would clip deep images to white."""
        kind, values = samples.dtype, samples.astype("float64")
        low, high = self.pixel_range or (0, 0)
        if self.pixel_range and (kind != "uint8" or (low >= 0 and high <= 255)):
            values = numpy.nan_to_num((values - low) * 255 / (high - low) + 0.5)
        elif kind.kind not in "iu" or kind.itemsize > 2:
            raise Error(USAGE, f"the picture's values are {kind}, and the model has no pixel_range")
        else:
            values = (values - numpy.iinfo(kind).min) / 256 ** (kind.itemsize - 1)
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
