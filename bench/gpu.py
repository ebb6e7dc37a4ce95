"""Times a step of fedavg on CUDA and of PyTorch in turn, eager and with a CUDA graph.

PyTorch gets fused Adam, cuDNN's benchmark mode, pictures that are already normalised on the device,
and the faster of its two memory formats. Under mixed it also gets the faster of TF32 and bf16
autocast. Each side reads the loss in every step, as a worker must. Its best turn counts.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import torch
from cases import Case, add_arguments, chosen_cases
from common import BUILD

BATCHES, WARM_UP_STEPS = 8, 3
Step = Callable[[int], float]


def make_step(case: Case, graphed: bool, layout: Any, autocast: bool) -> Step:
    model, inputs, labels = (part.cuda() for part in case.for_pytorch(layout))
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=graphed)
    batches = [torch.randn_like(inputs) for _ in range(BATCHES)]

    def train(pictures: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(model(pictures), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    if not graphed:
        return lambda index: float(train(batches[index % BATCHES]))

    # A capture wants its warm-up on another stream.
    given, graph, aside = batches[0].clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    aside.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(aside):
        for _ in range(WARM_UP_STEPS):
            train(given)
    torch.cuda.synchronize()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        loss = train(given)

    # The graph holds only addresses, so the default keeps the model and the optimizer alive.
    def replay(index: int, _owner: object = train) -> float:
        given.copy_(batches[index % BATCHES])
        graph.replay()
        return float(loss)

    return replay


def time_peer(step: Step, seconds: float) -> float:
    for index in range(WARM_UP_STEPS):
        step(index)
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        step(len(times))
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def compare(case: Case, precision: str, options: argparse.Namespace) -> None:
    mixed = precision == "mixed"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = mixed
    layouts = (torch.contiguous_format, torch.channels_last)
    modes = list(itertools.product(layouts, {False, mixed}))
    peers = {
        kind: [make_step(case, kind == "graph", *mode) for mode in modes]
        for kind in options.against
    }
    best = dict.fromkeys(["ours", *peers], float("inf"))
    with case.for_fedavg() as arguments:
        command = [f"{BUILD}/fedavg_bench", "--json", "--device=cuda", f"--precision={precision}"]
        command += [f"--seconds={options.seconds}", *arguments]
        for _ in range(options.turns):
            ours = json.loads(subprocess.check_output(command))["ms_per_step"]
            best["ours"] = min(best["ours"], ours)
            for kind, steps in peers.items():
                best[kind] = min(best[kind], *(time_peer(step, options.seconds) for step in steps))
    ratios = [
        f"PyTorch {kind} {best[kind]:7.3f} ms, {best[kind] / best['ours']:5.2f}x" for kind in peers
    ]
    print(f"{case} {precision:7} {best['ours']:7.3f} ms |", " | ".join(ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--precisions", nargs="+", choices=["float32", "mixed"], default=["mixed"])
    parser.add_argument("--against", nargs="+", choices=["eager", "graph"], default=["graph"])
    parser.add_argument("--seconds", type=float, default=0.2, help="length of a turn")
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for case, precision in itertools.product(chosen_cases(options), options.precisions):
        compare(case, precision, options)


if __name__ == "__main__":
    main()
