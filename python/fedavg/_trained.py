"""A model that fedavg_worker has trained, in PyTorch."""

from __future__ import annotations

import dataclasses
import json
import os
from typing import Any, Sequence

import numpy
import torch
from PIL import Image, ImageOps

from ._architectures import make_model
from ._files import read
from ._native import USAGE, Error


def normalize(pixels: torch.Tensor, mean: Sequence[float], std: Sequence[float]) -> torch.Tensor:
    """From bytes as [channel][row][column]."""
    shift, scale = (pixels.new_tensor(v, dtype=torch.float32).view(-1, 1, 1) for v in (mean, std))
    return (pixels / 255 - shift) / scale


@dataclasses.dataclass
class Preprocess:
    """From a path or a Pillow image to one input, as the engine reads it."""

    side: int
    mean: list[float]
    std: list[float]
    fit: str = "stretch"
    pixel_range: list[float] | None = None

    def __call__(self, source: str | os.PathLike[str] | Image.Image) -> torch.Tensor:
        if not isinstance(source, Image.Image):
            with Image.open(source) as opened:
                return self(opened)
        image = self._square(self._bytes(ImageOps.exif_transpose(source)))
        pixels = torch.from_numpy(numpy.array(image)).permute(2, 0, 1)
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
        return Image.fromarray(values.clip(0, 255).astype("uint8")).convert("RGB")

    def _square(self, image: Image.Image) -> Image.Image:
        side, (width, height) = self.side, image.size
        if self.fit == "stretch":
            size = side, side
        elif self.fit == "crop":
            size = side * width // min(image.size), side * height // min(image.size)
        else:
            longer = max(image.size)
            size = max(round(width / longer * side), 1), max(round(height / longer * side), 1)
        left, top = (round((length - side) / 2) for length in size)
        resized = image.resize(size, Image.Resampling.BILINEAR)
        return resized.crop((left, top, left + side, top + side))


def _add_mirror_image(module: torch.nn.Module, inputs: Any, logits: torch.Tensor) -> Any:
    return logits if module.training else (logits + module.forward(inputs[0].flip(3))) / 2


def load_model(path: str | os.PathLike[str]) -> tuple[torch.nn.Module, Preprocess, list[str]]:
    """Gives the module, in evaluation mode; its preprocessing; and its classes' names."""
    tensors, facts = read(path)
    if "model" not in facts or "classes" not in facts:
        raise Error(USAGE, f"{path} does not say which model it is for; read it with fedavg.load")
    if "local_tensors" in facts:
        raise Error(USAGE, f"{path} lacks the local_tensors; load a site's model_ID_final instead")
    classes, side = json.loads(facts["classes"]), int(facts["image_size"])
    layers, norm = json.loads(facts.get("layers", "[]")), facts.get("normalization", "batch")
    with torch.random.fork_rng([]):
        module = make_model(facts["model"], len(classes), side, layers, norm)
    module.load_state_dict(tensors)
    if facts.get("score_mirrored") == "true":
        module.register_forward_hook(_add_mirror_image)
    mean, std = json.loads(facts["normalize_mean"]), json.loads(facts["normalize_std"])
    preparation = json.loads(facts.get("preparation", "{}"))
    return module.eval(), Preprocess(side, mean, std, **preparation), classes
