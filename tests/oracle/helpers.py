import json
import os
import struct
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import yaml

ROOT = Path(__file__).resolve().parents[2]
DEVICE = os.environ.get("TEST_DEVICE", "opencl")  # For the GPU engine.


def run(*command, status=0, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stdout + done.stderr


def run_json(*command):
    return json.loads(run(*command, "--json"))


def write_config(**keys):
    Path("config.yml").write_text(yaml.safe_dump(keys))


def example_layers(name):
    return yaml.safe_load((ROOT / "examples" / f"{name}.yml").read_text())["layers"]


def error(found, wanted):
    """Relative L2 error."""
    found, wanted = found.detach().double().flatten(), wanted.detach().double().flatten()
    distance = (found - wanted).norm()
    return float(distance / wanted.norm()) if distance else 0.0


def read_pack(path, split="train"):
    with tarfile.open(path) as tar:
        data = bytearray(tar.extractfile(f"{split}_00000000.pack").read())
    side, count = struct.unpack_from("<II", data)
    labels = torch.frombuffer(data, dtype=torch.int32, offset=8, count=count).long()
    pixels = torch.frombuffer(data, dtype=torch.uint8, offset=8 + 4 * count)
    return pixels.view(count, 3, side, side), labels


def side_by_side(site, ids):
    """Runs site(id) for each on a thread, and gives the results."""
    with ThreadPoolExecutor(len(ids)) as threads:
        return list(threads.map(site, ids))


def wait_for(path):
    deadline = time.monotonic() + 120
    while not Path(path).exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.005)


def private_run():
    """The folder of the test's one run in the default private_dir."""
    (folder,) = Path("xdg/fedavg/runs").iterdir()
    return folder
