"""Reads a picture archive with Pillow, independently of the C code."""

import io
import tarfile

import numpy as np
import torch
from PIL import Image


def read_split(archive, split, indices=None):
    """Bytes as [picture][channel][row][column], and labels, in the order of the files' names."""
    with tarfile.open(archive) as tar:
        files = {
            member.name.rsplit("/", 1)[1]: tar.extractfile(member).read()
            for member in tar
            if member.isfile() and f"/{split}/" in f"/{member.name}"
        }
    names = sorted(files)
    classes = sorted({name.split("_")[0] for name in names})
    names = [names[index] for index in indices] if indices else names
    decoded = [np.asarray(Image.open(io.BytesIO(files[name])).convert("RGB")) for name in names]
    pixels = torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2)
    return pixels, torch.tensor([classes.index(name.split("_")[0]) for name in names])


def normalized(pixels):
    return (pixels.float() / 255 - 0.5) / 0.5
