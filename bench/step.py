"""Times a step of fedavg and of tuned PyTorch in turn on one core, and prints the ratios.

PyTorch gets fused Adam, data in memory, raised malloc thresholds, and the faster of its memory
formats. Each side reports its median step in each of several turns, and its best turn counts.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from cases import Case, add_arguments, chosen_cases
from common import BUILD, ONE_THREAD, TUNED_MALLOC, peak_megabytes, processor
from whole_run import time_run

LAYOUTS = ("channels_last", "contiguous_format")
HELD_TO_AVX2 = {
    "FEDAVG_KERNELS": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def serve_as_peer(case: Case, options: argparse.Namespace) -> None:
    """Answers each line of input with a turn's timing, so that compiling is done only once."""
    mode, layout = options.peer
    model, pictures, labels = case.for_pytorch(getattr(torch, layout))
    model.train(not options.score)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    forward = torch.compile(model) if mode == "compiled" else model
    torch.set_flush_denormal(True)

    def step() -> float:
        start = time.perf_counter()
        with (
            torch.inference_mode(options.score),
            torch.autocast("cpu", enabled=mode == "bf16"),
        ):
            loss = torch.nn.functional.cross_entropy(forward(pictures), labels)
        if not options.score:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return time.perf_counter() - start

    step()
    print("ready", flush=True)
    for _ in sys.stdin:
        times = [step()]
        while len(times) < 3 or sum(times) < options.seconds:
            times.append(step())
        peak = peak_megabytes()
        result = {"ms_per_step": 1000 * statistics.median(times), "peak_megabytes": peak}
        print(json.dumps(result), flush=True)


def fastest(turns: list[Any]) -> Any:
    return min(turns, key=lambda turn: turn["ms_per_step"])


def take_turns(case: Case, options: argparse.Namespace) -> dict[str, Any]:
    """The best turn in each of our precisions, and in each of PyTorch's modes that works."""
    environment = os.environ | ONE_THREAD | (HELD_TO_AVX2 if options.avx2 else {})
    shared = [f"--seconds={options.seconds}", *["--score"] * options.score]
    turns: dict[str, list[Any]] = {}
    with ExitStack() as stack:
        arguments = stack.enter_context(case.for_fedavg())
        ours = [f"{BUILD}/fedavg_bench", "--json", *arguments, *shared]
        peers: list[tuple[str, Any]] = []
        for mode, layout in itertools.product(options.against, LAYOUTS):
            command = [sys.executable, __file__, ":".join(map(str, case)), "--peer", mode, layout]
            peer = subprocess.Popen(
                command + shared,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=environment | TUNED_MALLOC,
            )
            if stack.enter_context(peer).stdout.readline():  # type: ignore[union-attr]
                peers.append((mode, peer))
        for _ in range(options.turns):
            for mode, peer in peers:
                print(file=peer.stdin, flush=True)
                turns.setdefault(mode, []).append(json.loads(peer.stdout.readline()))
            for precision in options.precisions:
                said = subprocess.check_output([*ours, f"--precision={precision}"], env=environment)
                turns.setdefault(precision, []).append(json.loads(said))
        best = {name: fastest(results) for name, results in turns.items()}
        for precision in options.precisions if options.whole else []:
            turn = best[precision]
            turn["ms_in_a_run"] = time_run(case, arguments, precision, turn["ms_per_step"])
    return best


def compare(case: Case, options: argparse.Namespace) -> None:
    best = take_turns(case, options)
    line = str(case)
    for name, turn in best.items():
        line += f" | {name} {turn['ms_per_step']:7.2f} ms {turn['peak_megabytes']:4.0f} MB"
        for mode in options.against:
            if name in options.precisions and mode in best:
                line += f" {best[mode]['ms_per_step'] / turn['ms_per_step']:5.2f}x"
        if "ms_in_a_run" in turn:
            line += f", in a run {turn['ms_in_a_run']:7.2f} ms"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--precisions", nargs="+", choices=["mixed", "float32"], default=["mixed"])
    parser.add_argument(
        "--against",
        nargs="+",
        choices=["eager", "bf16", "compiled"],
        default=["eager", *["bf16"] * ("bf16" in Path("/proc/cpuinfo").read_text())],
        help="PyTorch's modes: float32, autocast, and float32 under torch.compile",
    )
    parser.add_argument("--score", action="store_true", help="time the forward pass alone")
    parser.add_argument("--whole", action="store_true", help="also time ours in a worker's run")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--seconds", type=float, default=0.5, help="length of a turn")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        serve_as_peer(chosen_cases(options)[0], options)
        return
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    print(f"{processor()}, one core; our speed in times that of {' and '.join(options.against)}")
    for case in chosen_cases(options):
        compare(case, options)


if __name__ == "__main__":
    main()
