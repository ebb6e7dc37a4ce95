"""A round of examples/thousand_clients.yml beside bare PyTorch loops and pfl-research.

All get every core, and are timed in turns. The peers keep everything in memory and train on noise
of the same shape. Ours runs in the current folder, which should be on a disk. Start-up is left out.
With TEST_DEVICE=cuda all train on the GPU, where the peers keep their data.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml
from common import BUILD, ONE_THREAD, ROOT, TUNED_MALLOC, processor
from peers import CORES, Federation, median_gap, run_loop, run_pfl

CONFIG = ROOT / "examples" / "thousand_clients.yml"
SETTINGS = yaml.safe_load(CONFIG.read_text())
CLIENTS: int = SETTINGS["num_partitions"]
COHORT: int = round(CLIENTS * SETTINGS["client_fraction"])
BATCH: int = SETTINGS["batch_size"]
PICTURES = 50
ROUNDS, TURNS = 3, 3
DEVICE = os.environ.get("TEST_DEVICE", "cpu")


def prepare(channels_last: bool) -> Federation:
    import torch
    from reference import make_model

    torch.set_flush_denormal(True)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    model = make_model("custom", 10, 32, SETTINGS["layers"]).to(DEVICE, memory_format=layout)
    clients = [
        (
            torch.randn(PICTURES, 3, 32, 32).to(DEVICE, memory_format=layout),
            torch.randint(10, (PICTURES,), device=DEVICE),
        )
        for _ in range(CLIENTS)
    ]
    return Federation(model, clients, COHORT, ROUNDS, BATCH, SETTINGS["learning_rate"])


PEERS: dict[str, Callable[[Federation, Callable[[], None]], None]] = {
    "PyTorch loop": partial(run_loop, processes=CORES),
    "  in threads": run_loop,
    "pfl-research": run_pfl,
}
if DEVICE != "cpu":  # Processes would only take turns on it.
    PEERS = {"bare loop": run_loop, "pfl-research": run_pfl}
PROCESSES = CORES if DEVICE == "cpu" else 1


def time_peer(name: str, channels_last: bool) -> float:
    command = [sys.executable, __file__, "--peer", name, *["--channels-last"] * channels_last]
    environment = os.environ | TUNED_MALLOC | (ONE_THREAD if name == "PyTorch loop" else {})
    return float(subprocess.check_output(command, env=environment).split()[-1])


def time_ours(data: Path, processes: int, *settings: str) -> float:
    """From the end of the first round on, by when its clients began."""
    rounds = ROUNDS + 2
    with tempfile.TemporaryDirectory(dir=".") as run:
        command = [str(BUILD / "fedavg_launch"), "-c", str(CONFIG), f"--processes={processes}"]
        for setting in (
            f"shared_dir={run}",
            f"data_path={data}",
            f"num_epochs={rounds}",
            f"device_name={DEVICE}",
            *settings,
        ):
            command += ["--set", setting]
        subprocess.run(command, check=True, capture_output=True)
        files = Path(run, "workers").glob("*.jsonl")
        records = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return median_gap(
        [min(r["started"] for r in records if r["round"] == i) for i in range(1, rounds)]
    )


def compare(archive: str) -> None:
    print(f"{processor()}, {CORES} cores")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        data = Path(folder, "pack.tar").resolve()
        subprocess.run([BUILD / "fedavg_data", "pack", archive, data], check=True)
        best = {name: time_peer(name, True) < time_peer(name, False) for name in PEERS}
        rows: dict[str, Callable[[], float]] = {
            **{name: partial(time_peer, name, best[name]) for name in PEERS},
            "fedavg": lambda: time_ours(data, PROCESSES),
            "  in float32": lambda: time_ours(data, PROCESSES, "precision=float32"),
            "  in one process": lambda: time_ours(data, 1),
            "  without sums": lambda: time_ours(data, PROCESSES, "partial_sums=false"),
        }
        turns = [[measure() for measure in rows.values()] for _ in range(TURNS)]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    for name, seconds in zip(rows, medians, strict=True):
        layout = ", channels last" * best.get(name, False)
        print(f"{name:17} {seconds:5.3f} s a round | {medians[0] / seconds:.2f}x the loop{layout}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", nargs="?", help="CIFAR-10")
    parser.add_argument("--peer", choices=PEERS, help="time only that one")
    parser.add_argument("--channels-last", action="store_true")
    options = parser.parse_args()
    if options.peer:
        ends: list[float] = []
        PEERS[options.peer](
            prepare(options.channels_last), lambda: ends.append(time.perf_counter())
        )
        print(median_gap(ends))
    else:
        compare(options.archive or parser.error("give the archive"))


if __name__ == "__main__":
    main()
