"""A round of fedavg.simulate beside a bare PyTorch loop, Flower's simulation and pfl-research.

There are 100 clients, and 10 in a round. All get every core, and are timed in turns, without their
start or any test. Ours runs in the current folder, which should be on a disk. The peers need
pip install 'flwr[simulation]' pfl. With `memory`, it compares 100 clients and 10,000 instead.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common import BUILD, ONE_THREAD, ROOT, TUNED_MALLOC, processor
from exported_models import MODELS
from peers import CORES, Federation, median_gap, run_flower, run_loop, run_pfl
from torch import nn

os.environ["FEDAVG_LIBRARY"] = str(BUILD / "src/library/libfedavg.so")
os.environ["PATH"] = f"{BUILD}:{os.environ['PATH']}"

CLIENTS, COHORT = 100, 10


class Speller(nn.Module):
    """McMahan et al.'s for Shakespeare, which predicts the character after 80."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(80, 8), nn.Linear(256, 80)
        self.lstm = nn.LSTM(8, 256, 2, batch_first=True)

    def forward(self, x: torch.Tensor) -> Any:
        return self.head(self.lstm(self.embed(x))[0][:, -1])


def prepare(options: argparse.Namespace) -> Federation:
    torch.manual_seed(0)
    model: Any
    if options.model == "LSTM":
        model, x = Speller(), torch.randint(80, (CLIENTS * 50, 80))
        y = x[:, -1].clone()
    else:
        model, (x, y) = MODELS[options.model][0](), torch.load(options.data)
    if options.model == "FedAvg-CNN":  # It takes grey pictures of MNIST's size.
        x = x[:, 1:2, 2:30, 2:30].clone()
    if options.channels_last:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    clients = list(zip(x.chunk(CLIENTS), y.chunk(CLIENTS), strict=True))
    rounds = 16 if options.model == "LeNet-5" else 5
    return Federation(model, clients, COHORT, rounds, options.batch, 0.01, options.local_epochs)


def simulate(job: Federation, place: str, backend: str, **more: object) -> Any:
    import fedavg

    settings = {
        "shared_dir": place,
        "num_epochs": job.rounds * job.local_epochs,
        "local_epochs": job.local_epochs,
        "client_fraction": job.cohort / len(job.clients),
        "optimizer": "sgd",
        "learning_rate": job.rate,
        "batch_size": job.batch,
    }
    return fedavg.simulate(job.model, job.clients, None, settings | more, backend=backend)


def time_ours(job: Federation, backend: str, **more: object) -> float:
    """The mean but for the first round, by when each one's first client began."""
    with tempfile.TemporaryDirectory(dir=".") as place:
        records = [r for r in simulate(job, place, backend, **more).history if "started" in r]
    starts = [min(r["started"] for r in records if r["round"] == i) for i in range(job.rounds)]
    return float(starts[-1] - starts[1]) / (job.rounds - 2)


def time_peer(run: Callable[[Federation, Callable[[], None]], None], job: Federation) -> float:
    ends: list[float] = []
    torch.set_flush_denormal(True)
    run(job, lambda: ends.append(time.perf_counter()))
    return median_gap(ends[1:])


PEERS = {
    "PyTorch loop": partial(time_peer, partial(run_loop, processes=CORES)),
    "Flower": partial(time_peer, run_flower),
    "pfl-research": partial(time_peer, run_pfl),
}
OURS = {
    "simulate, mixed": partial(time_ours, backend="engine", precision="mixed"),
    "with partial_sums": partial(time_ours, backend="engine", precision="mixed", partial_sums=True),
    "simulate, float32": partial(time_ours, backend="engine"),
    "simulate, PyTorch": partial(time_ours, backend="torch"),
}


def time_apart(name: str, arguments: list[str], channels_last: bool) -> float:
    command = [
        sys.executable,
        __file__,
        *arguments,
        "--only",
        name,
        *["--channels-last"] * channels_last,
    ]
    environment = (
        os.environ
        | (TUNED_MALLOC if name in PEERS else {})
        | ({} if name == "pfl-research" else ONE_THREAD)
    )
    environment["PYTHONPATH"] = (
        f"{ROOT}/bench:{ROOT}/tests/oracle:{os.environ.get('PYTHONPATH', '')}"
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])


def compare(options: argparse.Namespace, arguments: list[str]) -> None:
    is_lstm = options.model == "LSTM"
    names = [
        name
        for name in (*PEERS, *OURS)
        if not is_lstm or name in ("PyTorch loop", "simulate, PyTorch")
    ]
    is_quicker = not is_lstm and time_apart(names[0], arguments, True) < time_apart(
        names[0], arguments, False
    )
    turns = [
        [time_apart(name, arguments, is_quicker and name in PEERS) for name in names]
        for _ in range(options.turns)
    ]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    print(f"{options.model}, batches of {options.batch}; {processor()}, {CORES} cores")
    for name, seconds in zip(names, medians, strict=True):
        print(f"{name:18} {seconds:6.3f} s a round | {medians[0] / seconds:.2f}x the loop")


def megabytes_of(pid: int) -> float:
    """With its children, and each shared page counted once."""
    with contextlib.suppress(OSError, IndexError):
        own = Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(own) / 1000 + sum(map(megabytes_of, map(int, children)))
    return 0


def measure_memory(options: argparse.Namespace) -> None:
    """All clients have the same data, which so take no more room for more of them."""
    if options.only:
        options.model = "LSTM"
        job = prepare(options)
        job.clients = job.clients[:1] * int(options.only)
        with tempfile.TemporaryDirectory(dir=".") as place:
            simulate(job, place, "torch")
        return
    for clients in (100, 10000):
        began, peak = time.perf_counter(), 0.0
        process = subprocess.Popen([sys.executable, __file__, "memory", "--only", str(clients)])
        while process.poll() is None:
            peak = max(peak, megabytes_of(process.pid))
            time.sleep(0.1)
        print(f"{clients:6} clients: {peak:.0f} MB at most, {time.perf_counter() - began:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["LeNet-5", "FedAvg-CNN", "LSTM", "memory"])
    parser.add_argument("archive", nargs="?", help="CIFAR-10")
    parser.add_argument("--batch", type=int, default=50)
    parser.add_argument("--local-epochs", type=int, default=1)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("--data", help=argparse.SUPPRESS)
    parser.add_argument("--channels-last", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.model == "memory":
        return measure_memory(options)
    if options.only:
        return print((PEERS | OURS)[options.only](prepare(options)))
    with tempfile.NamedTemporaryFile() as file:
        if options.model != "LSTM":
            import fedavg

            archive = options.archive or parser.error("give the archive")
            keys = {"data_path": archive, "num_partitions": 1, "validation_fraction": 0}
            data = fedavg.Dataset(None, settings=keys)
            torch.save(
                torch.utils.data.default_collate([data[i] for i in range(len(data))]), file.name
            )
        compare(options, [*sys.argv[1:], "--data", file.name])


if __name__ == "__main__":
    main()
