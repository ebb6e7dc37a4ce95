"""Whole runs of an exported model: threads and a crash change no bit, in any scheme.

EXPORT_ALL=1 tries more schemes, and the common models too.
"""

import copy
import os
import shutil
import signal
import subprocess
from functools import cache

import fedavg
import numpy as np
import pytest
import torch
from exported_models import MODELS
from helpers import DEVICE, run, wait_for, write_config
from test_privacy import make_key
from torch import nn


class Odd(nn.Module):
    """It borrows weights in each way, and has some that are fixed."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 16, 3, padding=1)
        self.fixed = nn.Conv2d(16, 16, 1).requires_grad_(False)
        self.twice = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.PReLU())
        self.up = nn.ConvTranspose2d(32, 20, 2, groups=2)
        self.head = nn.Sequential(nn.Dropout2d(0.1), nn.Flatten(), nn.Linear(20 * 5 * 7, 3))

    def forward(self, x):
        x = self.twice(self.fixed(self.first(x)))
        return self.head(self.up(torch.cat([x, self.twice(x)], 1)))


ALL = "EXPORT_ALL" in os.environ
CHOSEN = {"odd": (Odd, (2, 4, 6), 0)} | (MODELS if ALL else {})
NOISE = {"privacy_noise": 0.5, "privacy_clip": 0.1, "init_from": "net.safetensors"}
SETTINGS = {
    "mixed": {"precision": "mixed"},
    "frozen": {"freeze_before": 2, "optimizer": "adamw", "weight_decay": 0.1},
    "muon": {"optimizer": "muon", "clip_gradients": 0.5},
    "fedprox": {"strategy": "fedprox", "local_steps": 3, "optimizer_state": "reset"},
    "scaffold": {"strategy": "scaffold", "optimizer": "sgd"},
    "fedadam": {"strategy": "fedadam", "compression": "int8"},
    "median": {"strategy": "median"},
    "topk": {"compression": "topk"},
    "gradients": {"exchange": "gradients", "compression": "powersgd", "powersgd_after_step": 0},
    "ring": {"topology": "ring"},
    "example": {"privacy": "example", **NOISE},
    "client": {"privacy": "client", **NOISE, "privacy_clip": 0.001},
    "gpu": {"device_name": DEVICE},
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def files_of(name):
        folder = tmp_path_factory.mktemp(name)
        make, shape, _ = CHOSEN[name]
        shape = (shape[0], 32, 32) if len(shape) == 3 and shape[1] > 32 else shape
        torch.manual_seed(0)
        model, x = make(), torch.randn(48, *shape)
        with torch.no_grad():
            for _ in range(30):  # DP-SGD goes by these statistics.
                _, classes, *positions = model(x[:4]).shape
        fedavg.export(model, x[:1], folder / "net.safetensors")
        y = torch.arange(48 * int(np.prod(positions))).view(48, *positions) % classes
        np.savez(folder / "data.npz", x_train=x, y_train=y, x_test=x[:16] + 1, y_test=y[:16])
        return folder, model, "segmentation" if positions else "multiclass"

    return files_of


@pytest.mark.parametrize("setting", SETTINGS if ALL else ["frozen", "gradients", "client"])
@pytest.mark.parametrize("name", CHOSEN)
def test_threads_and_a_crash_change_no_bit(name, setting, exported, same_secrets):
    folder, model, task = exported(name)
    os.symlink(folder / "net.safetensors", "net.safetensors")
    keys = {"data_path": str(folder / "data.npz"), "model_path": "net.safetensors", "task": task}
    keys |= {"num_partitions": 3, "num_epochs": 3, "batch_size": 6, "validation_fraction": 0}
    write_config(**({"precision": "float32", "keep_rounds": "all"} | keys | SETTINGS[setting]))
    make_key("first", 1), make_key("second", 1)
    run("fedavg_launch", "--set=threads=1", "--set=shared_dir=calm", "--set=private_dir=first")

    again = (
        "fedavg_launch",
        "--set=threads=3",
        "--set=shared_dir=output",
        "--set=private_dir=second",
    )
    with subprocess.Popen(again, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        wait_for("output/model_combined_1.safetensors")
        os.killpg(process.pid, signal.SIGKILL)
    run(*again)

    found, wanted = (fedavg.load(f"{run}/model_final.safetensors") for run in ("output", "calm"))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    shutil.rmtree("calm"), shutil.rmtree("output")
    copy.deepcopy(model).load_state_dict(found, strict=True)
    weights = dict(model.named_parameters())
    moved = {key for key, weight in weights.items() if not torch.equal(weight, found[key])}
    assert moved and all(weights[key].requires_grad for key in moved)
    assert setting != "frozen" or next(iter(weights)) not in moved
