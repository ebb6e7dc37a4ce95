"""Runs the whole default job with fedavg and then with Flower, and prints the ratios.

Flower gets one server and five client processes over loopback, which is faster than its
simulation engine. Each client is tuned PyTorch on one thread, and like a fedavg worker it reads
the archive, trains on its fifth, and validates after each epoch.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import BUILD, ONE_THREAD, QUIET_FLOWER, TUNED_MALLOC, free_address, processor

WORKERS, BATCH, HELD_OUT = 5, 64, 1000


def take_part_in_flower(options: argparse.Namespace) -> None:
    import flwr
    import torch
    from pictures import normalized, read_split
    from reference import make_model

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = make_model("SimpleCNN").to(memory_format=torch.channels_last)
    order = torch.randperm(50000)

    def weights() -> list[Any]:
        return [tensor.contiguous().numpy() for tensor in model.state_dict().values()]

    def load(arrays: list[Any]) -> None:
        model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, arrays), strict=True)))

    def accuracy(pixels: torch.Tensor, labels: torch.Tensor) -> float:
        with torch.inference_mode():
            chosen = [model.eval()(normalized(batch)).argmax(1) for batch in pixels.split(BATCH)]
        return float((torch.cat(chosen) == labels).float().mean())

    def test_at_the_end(number: int, arrays: list[Any], _: object) -> None:
        if number == options.epochs:
            load(arrays)
            print(json.dumps({"accuracy": accuracy(*read_split(options.archive, "test"))}))

    if options.role == WORKERS:
        strategy = flwr.server.strategy.FedAvg(
            min_fit_clients=WORKERS,
            min_available_clients=WORKERS,
            fraction_evaluate=0,
            evaluate_fn=test_at_the_end,
            initial_parameters=flwr.common.ndarrays_to_parameters(weights()),
        )
        rounds = flwr.server.ServerConfig(num_rounds=options.epochs)
        flwr.server.start_server(server_address=options.address, config=rounds, strategy=strategy)
        return

    mine = torch.cat([order[:HELD_OUT], order[HELD_OUT:].chunk(WORKERS)[options.role]])
    pixels, labels = read_split(options.archive, "train", mine.tolist())
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    forward = torch.compile(model) if options.compile else model
    torch.manual_seed(1 + options.role)

    class Client(flwr.client.NumPyClient):  # type: ignore[misc]
        def fit(self, arrays: list[Any], _: object) -> tuple[list[Any], int, dict[str, float]]:
            load(arrays)
            model.train()
            for batch in (HELD_OUT + torch.randperm(len(mine) - HELD_OUT)).split(BATCH):
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(
                    forward(normalized(pixels[batch])), labels[batch]
                )
                loss.backward()
                optimizer.step()
            validation = accuracy(pixels[:HELD_OUT], labels[:HELD_OUT])
            return weights(), len(mine) - HELD_OUT, {"validation": validation}

    flwr.client.start_client(
        server_address=options.address, client=Client().to_client(), max_retries=20
    )


def measure(
    name: str, commands: list[list[str]], environment: dict[str, str]
) -> tuple[float, float]:
    """Seconds until all have ended, and the sum of their peak memory. The last has the score."""
    start, megabytes = time.monotonic(), 0.0
    with tempfile.TemporaryFile("w+") as result, tempfile.TemporaryFile("w+") as log:
        processes = [
            subprocess.Popen(
                command,
                env=environment,
                stdout=result if command is commands[-1] else log,
                stderr=log,
            )
            for command in commands
        ]
        for process in processes:
            _, status, usage = os.wait4(process.pid, 0)
            megabytes += usage.ru_maxrss * 1024 / 1e6
            if status:
                for other in processes:
                    other.kill()
                log.seek(0)
                sys.exit(f"{name} failed:\n{log.read()[-3000:]}")
        seconds = time.monotonic() - start
        result.seek(0)
        accuracy = json.load(result)["accuracy"]
        print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB, accuracy {accuracy:.2%}", flush=True)
    return seconds, megabytes


def print_training_share(directory: Path) -> None:
    """A worker's mean time in each part. The rest of the job is loading and the final test."""
    records = [
        json.loads(line)
        for path in directory.glob("workers/*")
        for line in path.read_text().splitlines()
    ]
    for part in ("forward", "backward", "optimizer", "scoring", "exchange", "waiting"):
        print(f"  {part}: {sum(record[f'{part}_seconds'] for record in records) / WORKERS:.1f} s")


def measure_ours(options: argparse.Namespace, precision: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        settings = [
            f"data_path={options.archive}",
            f"shared_dir={directory}",
            f"num_epochs={options.epochs}",
            f"precision={precision}",
        ]
        worker = [str(BUILD / "fedavg_worker"), "--json"] + [f"--set={s}" for s in settings]
        commands = [[*worker, f"--id={i}"] for i in range(WORKERS)]
        cost = measure(f"fedavg, {precision}", commands, dict(os.environ))
        print_training_share(Path(directory))
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", help="CIFAR-10 as a tar of pictures")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--precision", default="mixed,float32", help="ours: either, or both")
    parser.add_argument("--compile", action="store_true", help="give Flower torch.compile")
    parser.add_argument("--role", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--address", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.role is not None:
        take_part_in_flower(options)
        return

    print(f"{processor()}, {len(os.sched_getaffinity(0))} cores")
    ours = {name: measure_ours(options, name) for name in options.precision.split(",")}
    peer = [sys.executable, __file__, *sys.argv[1:], f"--address={free_address()}"]
    theirs = measure(
        "Flower",
        [[*peer, f"--role={i}"] for i in range(WORKERS + 1)],
        os.environ | ONE_THREAD | TUNED_MALLOC | QUIET_FLOWER,
    )
    for precision, (seconds, megabytes) in ours.items():
        speed, memory = theirs[0] / seconds, megabytes / theirs[1]
        print(f"{precision}: {speed:.2f}x as fast, in {memory:.0%} of the memory")


if __name__ == "__main__":
    main()
