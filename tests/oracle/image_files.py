"""Writes folders of small images, each with noise that its path seeds."""

from pathlib import Path

import numpy as np
from PIL import Image


def put(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(list(bytes(name)))
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(name)


def fill(folder, classes=("cat", "dog"), count=6, first=0):
    put(*(f"{folder}/{name}/{first + n}.png" for name in classes for n in range(count)))
