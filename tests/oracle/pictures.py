"""Reads a picture archive with Pillow, independently of the C code."""

import tarfile

import numpy as np
import torch
from PIL import Image


def read_split(archive, split):
    """Bytes as [picture][channel][row][column], and labels, in the order of the files' names."""
    found = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and f"/{split}/" in f"/{member.name}":
                picture = Image.open(tar.extractfile(member)).convert("RGB")
                found[member.name.rsplit("/", 1)[1]] = np.asarray(picture)
    names = sorted(found)
    classes = sorted({name.split("_")[0] for name in names})
    pixels = torch.from_numpy(np.stack([found[name] for name in names])).permute(0, 3, 1, 2)
    return pixels, torch.tensor([classes.index(name.split("_")[0]) for name in names])


def normalized(pixels):
    return (pixels.float() / 255 - 0.5) / 0.5
