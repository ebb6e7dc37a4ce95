"""Measures what it costs to federate a large model from Python.

memory:   each site's peak beyond what it held before it joined, and the directory's peak size.
sums:     what partial_sums adds to the peak of an engine that serves two ids.
schemes:  the extra memory of the schemes that need more, in copies of a smaller model.
state:    the same for one site with Adam's state, which is then restored after a restart.
exchange: the time from the end of a site's training to the start of its next, against Flower's.
encrypt:  that time and the memory with a roster, and with encrypt too.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from common import BUILD, ONE_THREAD, QUIET_FLOWER, ROOT, free_address, peak_megabytes, processor

SITES, TENSORS, COLUMNS, ROUNDS = 3, 16, 1000, 3
LARGEST_MESSAGE = 2**31 - 1
STREAMED: dict[str, dict[str, object]] = {
    "fedavg": {},
    "fedadam": {"strategy": "fedadam"},
    "median": {"strategy": "median"},
    "int8": {"compression": "int8"},
    "topk": {"compression": "topk"},
    "masks": {"secure_aggregation": True},
    "noise": {"privacy": "client", "privacy_noise": 1, "privacy_clip": 1},
    "async": {"async_buffer": 2},
    "scaffold": {"strategy": "scaffold"},
}
SCHEMES: list[dict[str, object]] = [
    {"local_steps": 1},
    {"strategy": "fedprox"},
    {"exchange": "gradients"},
    {"exchange": "gradients", "compression": "powersgd"},
    {"topology": "ring"},
]


class Gaps:
    """Times the pauses between spells of training."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._ended: float | None = None

    @contextmanager
    def training(self) -> Iterator[None]:
        if self._ended:
            self.seconds.append(time.monotonic() - self._ended)
        yield
        self._ended = time.monotonic()


def be_our_site(job: dict[str, Any], own: int) -> dict[str, Any]:
    import fedavg
    import torch

    dtype, gaps = getattr(torch, job["dtype"]), Gaps()
    length = int(job["bytes"] / TENSORS / dtype.itemsize)
    shape = (length // COLUMNS, COLUMNS)
    model = torch.nn.ParameterList(torch.ones(shape, dtype=dtype) for _ in range(TENSORS))
    optimizer = None
    if "optimizer" in job:
        optimizer = getattr(torch.optim, job["optimizer"])(model.parameters(), fused=True)
        gradient = torch.ones_like(model[0])  # One for all, so that three sites fit a machine.
        for weight in model:
            weight.grad = gradient
        optimizer.step()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = peak_megabytes()
    settings = job["settings"] | ({"private_dir": f"{job['home']}/{own}"} if "home" in job else {})
    with fedavg.Worker(model, None, id=own, optimizer=optimizer, settings=settings) as site:
        for _ in site.epochs(samples=1 + own):
            with gaps.training():
                if optimizer:
                    for _ in site.batches(range(2)):
                        optimizer.step()
                for weight in model:
                    weight.detach().add_(own + 1)
    steps = optimizer and int(optimizer.state[model[0]].get("step", 0))
    return {"extra": peak_megabytes() - before, "gaps": gaps.seconds, "steps": steps}


def be_in_flower(job: dict[str, Any], own: int) -> dict[str, Any]:
    import flwr
    import numpy

    common = {"server_address": job["address"], "grpc_max_message_length": LARGEST_MESSAGE}
    gaps = Gaps()

    class Client(flwr.client.NumPyClient):  # type: ignore[misc]
        def fit(self, arrays: list[Any], _: object) -> tuple[list[Any], int, dict[str, float]]:
            with gaps.training():  # In what has arrived, which spares it a model and a copy.
                for array in arrays:
                    array += own + 1
            return arrays, 1 + own, {}

    if own < SITES:
        flwr.client.start_client(client=Client().to_client(), **common)
        return {"gaps": gaps.seconds}
    model = [numpy.ones(int(job["bytes"] / TENSORS / 4), "float32") for _ in range(TENSORS)]
    strategy = flwr.server.strategy.FedAvg(
        min_fit_clients=SITES,
        min_available_clients=SITES,
        fraction_evaluate=0,
        accept_failures=False,
        initial_parameters=flwr.common.ndarrays_to_parameters(model),
    )
    model.clear()
    config = flwr.server.ServerConfig(num_rounds=ROUNDS)
    flwr.server.start_server(config=config, strategy=strategy, **common)
    return {"gaps": []}


def size_of(directory: str) -> int:
    """A file with several names counts once."""
    sizes = {}
    for folder, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                facts = os.stat(os.path.join(folder, name))
                sizes[facts.st_ino] = facts.st_size
    return sum(sizes.values())


def run_all(job: dict[str, Any], count: int, directory: str) -> tuple[list[Any], int]:
    """What each process reports, and the directory's largest size."""
    environment = os.environ | ONE_THREAD | QUIET_FLOWER
    environment["PYTHONPATH"] = str(ROOT / "python")
    environment["FEDAVG_LIBRARY"] = str(BUILD / "src/library/libfedavg.so")
    command, largest = [sys.executable, __file__, "--job", json.dumps(job), "--role"], 0
    with tempfile.TemporaryFile("w+") as log:
        processes = [
            subprocess.Popen(
                [*command, str(own)], env=environment, stdout=subprocess.PIPE, stderr=log
            )
            for own in range(count)
        ]
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            largest = max(largest, size_of(directory))
            time.sleep(0.2)
        if any(codes):
            for process in processes:
                process.kill()
            log.seek(0)
            sys.exit(f"{log.read()[-3000:]}\nExit codes {codes}; -9 may mean a lack of memory.")
    return [json.loads(process.communicate()[0]) for process in processes], largest


def run_ours(
    directory: str, job: dict[str, Any], sites: int, **keys: object
) -> tuple[list[Any], int]:
    settings = {"shared_dir": directory, "private_dir": "none", "num_partitions": sites, **keys}
    return run_all({"dtype": "float32", **job, "settings": settings}, sites, directory)


def make_roster(home: str) -> str:
    keygen = [str(BUILD / "fedavg_privacy"), "keygen"]
    keys = [subprocess.check_output([*keygen, f"{home}/{own}"], text=True) for own in range(SITES)]
    Path(home, "roster").write_text("".join(f"{own} {key}" for own, key in enumerate(keys)))
    return f"{home}/roster"


def measure_memory(options: argparse.Namespace) -> None:
    size = (options.gigabytes or 2) * 1e9
    for name in options.only.split(","):
        with tempfile.TemporaryDirectory(dir=options.directory) as home:
            job, keys, count = {"bytes": size, "dtype": options.dtype}, STREAMED[name], SITES
            if name in ("masks", "noise"):
                job["home"], keys = home, keys | {"roster": make_roster(home)}
            if name == "scaffold":
                job["optimizer"], count = "SGD", 2  # Three would need a far larger disk.
            directory = f"{home}/shared"
            sites, disk = run_ours(directory, job, count, num_epochs=options.rounds, **keys)
            extra = ", ".join(f"{site['extra']:.0f}" for site in sites)
            print(
                f"{name}: {extra} MB extra; on disk {disk / size:.1f} models at most,"
                f" {size_of(directory) / size:.1f} at the end",
                flush=True,
            )


def measure_sums(options: argparse.Namespace) -> None:
    """A Python worker has one id, and so never sums."""
    features = int((options.gigabytes or 2) * 1e9 / (4 * 3 * 64 * 64))
    keys = {"model_name": "custom", "layers": [{"linear": {"features": features}}, "linear"]}
    keys |= {"image_size": "64", "num_partitions": "2", "num_epochs": "2", "optimizer": "sgd"}
    quiet = subprocess.DEVNULL
    for sums in ("false", "true"):
        with tempfile.TemporaryDirectory(dir=options.directory) as home:
            generate = [str(BUILD / "fedavg_data"), "generate", "data.tar", "--pictures=40"]
            subprocess.run(generate, cwd=home, check=True, capture_output=True)
            config = keys | {"data_path": "data.tar", "partial_sums": sums, "learning_rate": "1e-6"}
            Path(home, "config.yml").write_text(json.dumps(config))
            command = [str(BUILD / "fedavg_worker"), "--id=0-1"]
            worker = subprocess.Popen(command, cwd=home, stdout=quiet, stderr=quiet)
            _, status, usage = os.wait4(worker.pid, 0)
            if status:
                sys.exit(Path(home, "output/log.txt").read_text())
        print(f"partial_sums: {sums}: {usage.ru_maxrss * 1024 / 1e6:.0f} MB at most", flush=True)


def measure_schemes(options: argparse.Namespace) -> None:
    size = (options.gigabytes or 0.2) * 1e9
    for keys in SCHEMES:
        with tempfile.TemporaryDirectory(dir=options.directory) as directory:
            job = {"bytes": size, "optimizer": "SGD"}
            sites, _ = run_ours(directory, job, SITES, num_epochs=2, **keys)
        print(keys, ", ".join(f"{site['extra'] * 1e6 / size:.1f}" for site in sites), flush=True)


def measure_state(options: argparse.Namespace) -> None:
    size = (options.gigabytes or 1.1) * 1e9
    job = {"bytes": size, "optimizer": "Adam"}
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        for epochs, what in (1, "Saving"), (2, "Restoring"):
            (site,), _ = run_ours(directory, job, 1, num_epochs=epochs)
            assert site["steps"] == 1 + 2 * epochs
            print(f"{what} {2 * size / 1e9:.1f} GB of state: {site['extra']:.0f} MB extra")


def median_gap(sites: list[Any]) -> float:
    return float(statistics.median(gap for site in sites for gap in site["gaps"]))


def measure_exchange(options: argparse.Namespace) -> None:
    job = {"bytes": (options.gigabytes or 0.4) * 1e9}  # Flower needs some 48 times that.
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        ours, _ = run_ours(directory, job, SITES, num_epochs=ROUNDS)
    own = median_gap(ours)
    print(f"fedavg: {own:.1f} s", flush=True)
    theirs, _ = run_all({**job, "address": free_address()}, SITES + 1, directory)
    other = median_gap(theirs)
    print(f"Flower: {other:.1f} s, so fedavg is {other / own:.2f}x as fast")


def measure_encryption(options: argparse.Namespace) -> None:
    gaps: dict[bool, list[float]] = {False: [], True: []}
    for encrypt in (False, True, True, False):
        with tempfile.TemporaryDirectory(dir=options.directory) as home:
            job = {"bytes": (options.gigabytes or 1) * 1e9, "home": home}
            keys = {"roster": make_roster(home), "encrypt": encrypt, "num_epochs": ROUNDS}
            sites, _ = run_ours(f"{home}/shared", job, SITES, **keys)
        gaps[encrypt].append(median_gap(sites))
        extra = max(site["extra"] for site in sites)
        print(f"encrypt: {encrypt}: {gaps[encrypt][-1]:.1f} s, {extra:.0f} MB extra", flush=True)
    print(f"Encryption adds {sum(gaps[True]) / sum(gaps[False]) - 1:.0%}")


def main() -> None:
    measures = {
        "memory": measure_memory,
        "sums": measure_sums,
        "schemes": measure_schemes,
        "state": measure_state,
        "exchange": measure_exchange,
        "encrypt": measure_encryption,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", nargs="?", choices=measures, default="exchange")
    parser.add_argument("--gigabytes", type=float, help="the model's size")
    parser.add_argument("--directory", help="where to make the shared directory")
    parser.add_argument("--dtype", default="float32", help="for memory")
    parser.add_argument("--only", default=",".join(STREAMED), help="for memory")
    parser.add_argument("--rounds", type=int, default=2, help="for memory")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--role", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        take_part = be_in_flower if "address" in options.job else be_our_site
        print(json.dumps(take_part(options.job, options.role)))
        return
    print(f"{processor()}, {len(os.sched_getaffinity(0))} cores")
    measures[options.measure](options)


if __name__ == "__main__":
    main()
