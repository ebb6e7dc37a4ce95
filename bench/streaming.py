#!/usr/bin/env python3
"""Trains ResNet-18 at 224 pixels for an epoch: in memory, and capped at a quarter of the set.

Usage: bench/streaming.py [CAP IN MB]. The cap is on the address space. Such a cap leaves the page
cache alone, so the worker's cache file is dropped from it every second and the disk is really read.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy
from common import BUILD, processor

SIDE = 224
KEYS = {"model_name": "Resnet18", "image_size": SIDE, "batch_size": 16, "precision": "mixed"}
RUN = {"num_partitions": 1, "num_epochs": 1, "validation_fraction": 0.001}


def drop_cache(pid: int) -> None:
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if link.readlink().name.startswith("fedavg-"):
                with link.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def train(folder: Path, name: str, wrapper: list[str]) -> tuple[float, float]:
    """The seconds of the epoch's steps, and of the whole run."""
    keys = {**KEYS, **RUN, "data_path": folder / "set.npz", "shared_dir": folder / name}
    options = [f"--set={key}={value}" for key, value in keys.items()]
    start = time.monotonic()
    command = [*wrapper, str(BUILD / "fedavg_worker"), "--id", "0", *options]
    with subprocess.Popen(command, cwd=folder) as worker:
        while worker.poll() is None:
            drop_cache(worker.pid)
            time.sleep(1)
    if worker.returncode:
        sys.exit(worker.returncode)
    record = json.loads((folder / name / "workers/0.jsonl").read_text().splitlines()[0])
    parts = ("forward", "backward", "optimizer")
    return sum(record[f"{part}_seconds"] for part in parts), time.monotonic() - start


def main() -> None:
    cap = int(sys.argv[1] if sys.argv[1:] else 1400) * 10**6
    count = -(-4 * cap // (3 * SIDE * SIDE))
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        folder, random = Path(scratch), numpy.random.default_rng(0)
        numpy.savez(
            folder / "set.npz",
            train_images=random.integers(0, 256, (count, SIDE, SIDE, 3), numpy.uint8),
            train_labels=random.integers(0, 10, count),
        )
        plain = train(folder, "plain", [])
        capped = train(folder, "capped", ["prlimit", f"--as={cap}"])
        if "stream" in (folder / "plain/log.txt").read_text():
            sys.exit("this machine has too little memory for the run to compare with")
        models = [folder / name / "model_final.safetensors" for name in ("plain", "capped")]
        subprocess.run([BUILD / "fedavg_inspect", "diff", *models], check=True)
    print(f"{processor()}: {count} pictures, {4 * cap / 1e9:.1f} GB, under {cap / 1e6:.0f} MB")
    for name, one, other in zip(("steps", "whole run"), plain, capped, strict=True):
        print(
            f"{name}: {one:.1f} s in memory, {other:.1f} s streamed, {one / other:.0%} of the speed"
        )


if __name__ == "__main__":
    main()
