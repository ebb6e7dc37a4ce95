"""Times what secure aggregation adds to a round, for fedavg and for Flower's SecAgg+.

Each side has a process for each site, whose training is a small change to arrays of SimpleCNN's
shapes. Every site masks against every other. fedavg's figure includes its signatures and its
ledger, synced to the disk of the current directory. Flower runs three times: as sites deploy it,
with a SuperLink and SuperNodes; in its simulation runtime, which needs `flwr[simulation]`; and with
its workflow and client mod joined by bare pipes, which is faster than any way that it ships.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from common import BUILD, ONE_THREAD, QUIET_FLOWER, ROOT, TUNED_MALLOC, free_address, processor

SITES, THRESHOLD, SAMPLES = 10, 7, 500
WEIGHTS = [(32, 3, 3, 3), (64, 32, 3, 3), (128, 64, 3, 3), (512, 2048), (10, 512)]
SHAPES = WEIGHTS + [shape[:1] for shape in WEIGHTS]
PROJECT = """
[project]
name = "masking"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedavg"
components = {serverapp = "app:server", clientapp = "app:client"}
"""
spawning = multiprocessing.get_context("spawn")


def make_arrays(seed: int) -> list[Any]:
    import numpy

    random = numpy.random.default_rng(seed)
    return [random.standard_normal(shape, "float32") / 1000 for shape in SHAPES]


def median_gap(times: list[float]) -> float:
    """Without the first round, in which the processes start."""
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(times[1:]))


def be_our_site(own: int, settings: dict[str, object], pipe: Connection) -> None:
    import fedavg

    model = {str(index): array for index, array in enumerate(make_arrays(SITES))}
    changes, times = make_arrays(own), []
    with fedavg.Worker(model, None, id=own, settings=settings) as worker:
        for _ in worker.rounds(SAMPLES):
            times.append(time.monotonic())
            for array, change in zip(model.values(), changes, strict=True):
                array += change
    pipe.send([*times, time.monotonic()])


def time_ours(masked: bool, rounds: int) -> float:
    with tempfile.TemporaryDirectory(dir=".") as folder, open(f"{folder}/roster", "w") as roster:
        sites, (times, pipe) = [], spawning.Pipe()
        for own in range(SITES):
            settings: dict[str, object] = {"shared_dir": f"{folder}/run", "num_epochs": rounds}
            settings |= {"num_partitions": SITES, "min_workers": THRESHOLD, "private_dir": "none"}
            if masked:
                command = [str(BUILD / "fedavg_privacy"), "keygen", f"{folder}/{own}"]
                print(own, subprocess.check_output(command, text=True), file=roster, flush=True)
                settings |= {"private_dir": command[-1], "roster": roster.name}
                settings |= {"secure_aggregation": True}
            sites.append(spawning.Process(target=be_our_site, args=(own, settings, pipe)))
        for site in sites:
            site.start()
        for site in sites:
            site.join()
        assert not any(site.exitcode for site in sites)
        return median_gap(times.recv())


def make_client_app(masked: bool) -> Any:
    import flwr
    from flwr.client.mod import secaggplus_mod

    changes = make_arrays(0)

    class Client(flwr.client.NumPyClient):  # type: ignore[misc]
        def fit(self, arrays: list[Any], _: object) -> tuple[list[Any], int, dict[str, float]]:
            return [a + change for a, change in zip(arrays, changes, strict=True)], SAMPLES, {}

    def make_client(context: flwr.common.Context) -> Any:
        return Client().to_client()

    return flwr.client.ClientApp(make_client, mods=[secaggplus_mod] if masked else [])


def serve_flower(grid: Any, context: Any, masked: bool, rounds: int) -> float:
    import flwr
    from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

    times: list[float] = []
    strategy = flwr.server.strategy.FedAvg(
        min_fit_clients=SITES,
        min_available_clients=SITES,
        fraction_evaluate=0,
        evaluate_fn=lambda *_: times.append(time.monotonic()),
        initial_parameters=flwr.common.ndarrays_to_parameters(make_arrays(SITES)),
    )
    workflow = DefaultWorkflow(SecAggPlusWorkflow(1.0, THRESHOLD) if masked else None)
    workflow(grid, flwr.server.LegacyContext(context, flwr.server.ServerConfig(rounds), strategy))
    return median_gap(times)


def make_server_app(masked: bool, rounds: int, result: str) -> Any:
    import flwr

    def serve(grid: Any, context: Any) -> None:
        Path(result).write_text(str(serve_flower(grid, context, masked, rounds)))

    server = flwr.server.ServerApp()
    server.main()(serve)
    return server


def time_simulated_flower(masked: bool, rounds: int) -> float:
    from flwr.simulation import run_simulation

    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}  # One actor for each core.
    with tempfile.NamedTemporaryFile() as result:
        server = make_server_app(masked, rounds, result.name)
        run_simulation(server, make_client_app(masked), SITES, backend_config=resources)
        return float(result.read())


def time_deployed_flower(masked: bool, rounds: int) -> float:
    link, rounds = free_address(), min(rounds, 3)  # Each takes a minute.
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        app, result = Path(folder, "app"), f"{folder}/result"
        app.mkdir()
        (app / "pyproject.toml").write_text(PROJECT)
        (app / "app.py").write_text(
            f"import masking\nclient = masking.make_client_app({masked})\n"
            f"server = masking.make_server_app({masked}, {rounds}, {result!r})\n"
        )
        Path(folder, "config.toml").write_text(
            f'[superlink.bench]\naddress = "{link}"\ninsecure = true\n'
        )
        environment = os.environ | {"FLWR_HOME": folder, "PYTHONPATH": str(ROOT / "bench")}
        environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"

        def start(program: str, address: str, *options: str) -> None:
            command = [program, "--insecure", "--port", address.split(":")[1], *options]
            process = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            running.callback(running.enter_context(process).terminate)

        start("flower-superlink", link, "--disable-runtime-dependency-installation")
        time.sleep(10)  # For it to listen.
        for _ in range(SITES):
            start("flower-supernode", free_address(), "--superlink", link)
        command = ["flwr", "run", str(app), "bench", "--stream"]
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        return float(Path(result).read_text())


def bare_context(node: int) -> Any:
    """As a runtime would set it up."""
    from flwr.common import Context, RecordDict
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = 1, node, node
    return Context(1, node, {}, RecordDict(), {})


def be_piped_client(own: int, masked: bool, pipe: Connection) -> None:
    app, context = make_client_app(masked), bare_context(own)
    while message := pipe.recv():
        pipe.send(app(message, context))


class PipeGrid:
    run = SimpleNamespace(run_id=1)

    def __init__(self, pipes: dict[int, Connection]) -> None:
        self.pipes = pipes

    def get_node_ids(self) -> list[int]:
        return list(self.pipes)

    def send_and_receive(self, messages: Iterable[Any], timeout: object = None) -> list[Any]:
        asked = []
        for message in messages:
            asked.append(self.pipes[message.metadata.dst_node_id])
            asked[-1].send(message)
        return [pipe.recv() for pipe in asked]


def time_piped_flower(masked: bool, rounds: int) -> float:
    pipes = {}
    for own in range(2, 2 + SITES):
        pipes[own], theirs = spawning.Pipe()
        spawning.Process(target=be_piped_client, args=(own, masked, theirs)).start()
    try:
        return serve_flower(PipeGrid(pipes), bare_context(1), masked, rounds)
    finally:
        for pipe in pipes.values():
            pipe.send(None)
        for client in spawning.active_children():
            client.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--deployed", action="store_true", help="also a SuperLink, which is slow")
    options = parser.parse_args()
    os.environ |= ONE_THREAD | TUNED_MALLOC | QUIET_FLOWER | {"FLWR_LOG_LEVEL": "ERROR"}
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    os.environ["FEDAVG_LIBRARY"] = str(BUILD / "src/library/libfedavg.so")
    print(f"{processor()}, {len(os.sched_getaffinity(0))} cores")
    sides = {
        "fedavg": time_ours,
        "Flower on pipes": time_piped_flower,
        "Flower simulated": time_simulated_flower,
    }
    if options.deployed:
        sides["Flower deployed"] = time_deployed_flower
    added = {}
    for name, measure in sides.items():
        plain, masked = measure(False, options.rounds), measure(True, options.rounds)
        added[name] = masked - plain
        print(
            f"{name:16} a round takes {plain:5.2f} s plain and {masked:5.2f} s masked;"
            f" fedavg adds {added['fedavg'] / added[name]:.0%} as much",
            flush=True,
        )


if __name__ == "__main__":
    main()
