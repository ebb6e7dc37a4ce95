"""The default job with one of its five sites four times slower, with and without async_buffer.

Each worker is paused for most of every tenth of a second, so that it acts as a slower machine and
the two cores are not the limit. Times run from the initial model to a combined one.
"""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from common import BUILD, ROOT, processor

PERIOD = 0.1
WINDOWS = [(0.88, 0.99), (0, 0.44), (0.44, 0.88), (0, 0.44), (0.44, 0.88)]  # Id 0 is the slow one.
EDGES = sorted({edge for window in WINDOWS for edge in window} | {1.0})


def pace(workers: list[subprocess.Popen[bytes]]) -> None:
    start = time.monotonic()
    while any(worker.poll() is None for worker in workers):
        for phase, following in zip(EDGES, EDGES[1:], strict=False):
            for worker, (first, last) in zip(workers, WINDOWS, strict=True):
                worker.send_signal(signal.SIGCONT if first <= phase < last else signal.SIGSTOP)
            time.sleep(max(start + following * PERIOD - time.monotonic(), 0))
        start += PERIOD


def train(run: Path, data: Path, *settings: str) -> None:
    command = [str(BUILD / "fedavg_worker"), "-c", str(ROOT / "config.yml.example")]
    for setting in (f"shared_dir={run}", f"data_path={data}", "threads=1", *settings):
        command += ["--set", setting]
    with open(f"{run}.log", "w") as log:
        workers = [
            subprocess.Popen([*command, "--id", str(own)], stdout=log, stderr=log)
            for own in range(len(WINDOWS))
        ]
    try:
        while not (run / "model_init.safetensors").exists() and workers[0].poll() is None:
            time.sleep(0.01)
        pace(workers)
    finally:
        for worker in workers:
            worker.kill()
    assert not any(worker.returncode for worker in workers), Path(f"{run}.log").read_text()


def measure(run: Path, data: Path, index: int) -> tuple[float, float]:
    """When that round's model was there, and its test accuracy."""
    model = run / f"model_combined_{index}.safetensors"
    (scores,) = json.loads(subprocess.check_output([BUILD / "fedavg_eval", "--json", model, data]))
    seconds = model.stat().st_mtime - (run / "model_init.safetensors").stat().st_mtime
    return seconds, scores["accuracy"]


def count_slow_updates(run: Path, rounds: int) -> int:
    from safetensors import safe_open

    count = 0
    for index in range(rounds):
        with safe_open(run / f"model_combined_{index}.safetensors", "np") as model:
            count += sum(c["worker"] == 0 for c in json.loads(model.metadata()["contributors"]))
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", help="CIFAR-10")
    parser.add_argument("--rounds", type=int, default=16, help="of the asynchronous run")
    options = parser.parse_args()
    print(f"{processor()}, {len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        data, waiting, eager = (Path(folder, name).resolve() for name in ("pack.tar", "a", "b"))
        subprocess.run([BUILD / "fedavg_data", "pack", options.archive, data], check=True)
        train(waiting, data)
        train(eager, data, "async_buffer=4", "keep_rounds=all", f"num_epochs={options.rounds}")
        whole, target = measure(waiting, data, 9)
        print(f"synchronous   10 rounds {whole:4.0f} s {target:.2%}")
        for index in range(9, options.rounds):
            seconds, accuracy = measure(eager, data, index)
            print(
                f"asynchronous  {index + 1:2} rounds {seconds:4.0f} s {accuracy:.2%}"
                f" | {seconds / whole:.0%} of the time"
                f" | {count_slow_updates(eager, index + 1)} updates of the slow site"
            )


if __name__ == "__main__":
    main()
