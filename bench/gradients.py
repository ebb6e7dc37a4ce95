"""A SimpleCNN step with its exchange, on two workers: fedavg on tmpfs against PyTorch's
DistributedDataParallel over gloo on loopback."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import BUILD, ONE_THREAD, TUNED_MALLOC, processor

STEPS, BATCH, TURNS = 40, 64, 3


def run_peer(rank: int, directory: str) -> None:
    import torch
    from reference import make_model

    torch.set_flush_denormal(True)
    torch.distributed.init_process_group(
        "gloo", f"file://{directory}/store", rank=rank, world_size=2
    )
    plain = make_model("SimpleCNN").to(memory_format=torch.channels_last)
    model = torch.nn.parallel.DistributedDataParallel(plain, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    pictures = torch.randn(BATCH, 3, 32, 32).to(memory_format=torch.channels_last)
    times = []
    for _ in range(TURNS):
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(pictures), torch.arange(BATCH) % 10)
            loss.backward()
            optimizer.step()
        times.append(time.perf_counter() - start)
    print(min(times))
    torch.distributed.destroy_process_group()


def time_ours(directory: str) -> float:
    data = f"{directory}/data.tar"
    subprocess.run(
        [BUILD / "fedavg_data", "generate", data, f"--pictures={2 * STEPS * BATCH}"], check=True
    )
    settings = [f"data_path={data}", "num_partitions=2", f"num_epochs={TURNS}", "threads=1"]
    settings += ["exchange=gradients", "validation_fraction=0"]
    subprocess.run(
        [BUILD / "fedavg_launch", *(f"--set={s}" for s in settings)],
        check=True,
        capture_output=True,
    )
    records = map(json.loads, Path(directory, "output/workers/0.jsonl").read_text().splitlines())
    return float(
        min(
            sum(r[f"{part}_seconds"] for part in ("compute", "exchange", "waiting"))
            for r in records
        )
    )


def main() -> None:
    environment = os.environ | ONE_THREAD | TUNED_MALLOC | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        ours = 1000 * time_ours(directory) / STEPS
        peers = [
            subprocess.Popen(
                [sys.executable, __file__, str(rank), directory],
                env=environment,
                stdout=subprocess.PIPE,
            )
            for rank in range(2)
        ]
        theirs = 1000 * min(float(peer.communicate()[0]) for peer in peers) / STEPS
    print(f"{processor()}: fedavg {ours:.1f} ms, DDP {theirs:.1f} ms a step, {theirs / ours:.2f}x")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_peer(int(sys.argv[1]), sys.argv[2])
    else:
        main()
