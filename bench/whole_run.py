"""Times a step as part of a worker's run, with its data, averaging and checkpoints on a disk."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import Case
from common import BUILD, ONE_THREAD

EPOCH_MS, FEWEST_STEPS = 2000, 10
KEYS = {"--batch-size": "batch_size", "--optimizer": "optimizer", "--image-size": "image_size"}


def write_noise(path: Path, case: Case, count: int) -> str:
    """Gives the task."""
    _, inputs, labels = case.for_pytorch(torch.contiguous_format)
    draw = np.random.default_rng(0)
    x: Any = draw.integers(256, size=(count, *inputs.shape[1:]), dtype=np.uint8)
    x = x.transpose(0, 2, 3, 1) if x.ndim == 4 else x / np.float32(255)
    classes = int(case.module()[0](inputs[:2]).shape[1])
    y = draw.integers(classes, size=(count, *labels.shape[1:]), dtype=np.uint8)
    y.flat[:classes] = range(classes)
    np.savez(path, x_train=x, y_train=y, x_test=x[:2] // 2, y_test=y[:2])
    return "segmentation" if y.ndim > 1 else "multiclass"


def time_run(case: Case, arguments: list[str], precision: str, bare_ms: float) -> float:
    """Milliseconds a step, from the start of the second epoch to that of the third."""
    steps = max(FEWEST_STEPS, round(EPOCH_MS / bare_ms))
    options = dict(argument.split("=", 1) for argument in arguments)
    settings = {key: options[flag] for flag, key in KEYS.items() if flag in options}
    if "--model" in options:
        settings["model_path" if "/" in options["--model"] else "model_name"] = options["--model"]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        data, run, empty = (Path(folder, name).resolve() for name in ("data.npz", "run", "c.yml"))
        empty.write_text("{}")
        settings["task"] = write_noise(data, case, steps * case.batch)
        command = [f"{BUILD}/fedavg_worker", "--id=0", "-c", options.get("--config", str(empty))]
        for key, value in (
            settings
            | {"data_path": data, "shared_dir": run, "precision": precision}
            | {"num_partitions": 1, "num_epochs": 3, "validation_fraction": 0}
        ).items():
            command += ["--set", f"{key}={value}"]
        done = subprocess.run(command, env=ONE_THREAD, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        lines = next((run / "workers").glob("*.jsonl")).read_text().splitlines()
    second, third = map(json.loads, lines[1:3])
    return float(1000 * (third["started"] - second["started"]) / second["steps"])
