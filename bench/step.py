"""Times a step of fedavg and of tuned PyTorch in turn on one core, and prints the ratio.

PyTorch gets channels_last, fused Adam, data in memory and raised malloc thresholds. Each side
reports its median step in each of several turns, and its best turn counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from common import BUILD, ONE_THREAD, TUNED_MALLOC, peak_megabytes, processor

HELD_TO_AVX2 = {
    "FEDAVG_KERNELS": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Case(NamedTuple):
    model: str
    side: int
    batch: int


EVERY_MODEL = ["SimpleCNN", "Resnet18", "Resnet50", "enet0"]
SUITES = {
    "small": [Case(model, 32, 64) for model in EVERY_MODEL],
    "large": [Case("Resnet18", 224, 16), Case("Resnet50", 224, 8), Case("enet0", 224, 16)],
    "between": [
        Case(model, side, batch)
        for model in EVERY_MODEL[1:]
        for side, batch in [(96, 4), (96, 16), (160, 10), (224, 4), (299, 6), (512, 4)]
    ],
}


def serve_as_peer(options: argparse.Namespace) -> None:
    import torch
    import yaml
    from reference import make_model

    name, side, layers = options.models[0], options.image_size, None
    if name.endswith(".yml"):
        name, layers = "custom", yaml.safe_load(Path(name).read_text())["layers"]
    model = make_model(name, side=side, layers=layers).to(memory_format=torch.channels_last)
    pictures = torch.randn(options.batch_size, 3, side, side).to(memory_format=torch.channels_last)
    serve_turns(model, pictures, torch.arange(options.batch_size) % 10, options)


def serve_turns(model: Any, pictures: Any, labels: Any, options: argparse.Namespace) -> None:
    """Answers each line of input with a turn's timing, so that compiling is done only once."""
    import torch

    model.train(not options.score)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    forward = torch.compile(model) if options.peer == "compiled" else model
    torch.set_flush_denormal(True)

    def step() -> float:
        start = time.perf_counter()
        with (
            torch.inference_mode(options.score),
            torch.autocast("cpu", enabled=options.peer == "bf16"),
        ):
            loss = torch.nn.functional.cross_entropy(forward(pictures), labels)
        if not options.score:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return time.perf_counter() - start

    step()
    for _ in sys.stdin:
        times = [step()]
        while len(times) < 3 or sum(times) < options.seconds:
            times.append(step())
        peak = peak_megabytes()
        result = {"ms_per_step": 1000 * statistics.median(times), "peak_megabytes": peak}
        print(json.dumps(result), flush=True)


def take_turns(arguments: list[str], script: list[str], options: argparse.Namespace) -> Any:
    """The best turn of fedavg_bench in each precision, and that of the peer's script."""
    environment = os.environ | ONE_THREAD | (HELD_TO_AVX2 if options.avx2 else {})
    command = [str(BUILD / "fedavg_bench"), "--json", "--optimizer=adam", *arguments]
    ours: dict[str, list[Any]] = {precision: [] for precision in options.precision.split(",")}
    theirs = []
    with subprocess.Popen(
        [sys.executable, *script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment | TUNED_MALLOC,
    ) as peer:
        assert peer.stdin and peer.stdout
        for _ in range(options.turns):
            print(file=peer.stdin, flush=True)
            theirs.append(json.loads(peer.stdout.readline()))
            for precision, turns in ours.items():
                asked = [*command, f"--precision={precision}"]
                turns.append(json.loads(subprocess.check_output(asked, env=environment)))
    return {precision: fastest(turns) for precision, turns in ours.items()}, fastest(theirs)


def fastest(turns: list[Any]) -> Any:
    return min(turns, key=lambda turn: turn["ms_per_step"])


def compare(case: Case, variant: str, options: argparse.Namespace) -> None:
    shared = [f"--batch-size={case.batch}", f"--image-size={case.side}"]
    shared += [f"--seconds={options.seconds}"] + ["--score"] * options.score
    model = ["-c" if case.model.endswith(".yml") else "--model", case.model]
    script = [__file__, case.model, "--peer", variant, *shared]
    ours, other = take_turns([*model, *shared], script, options)
    for precision, own in ours.items():
        print(
            f"{Path(case.model).stem:10} {case.side:3} px, batch {case.batch:3} |"
            f" {own['kernels']:6} {precision:7} {own['ms_per_step']:7.1f} ms"
            f" {own['gflops']:4.0f} GFLOP/s {own['peak_megabytes']:4.0f} MB |"
            f" PyTorch {variant:8} {other['ms_per_step']:7.1f} ms {other['peak_megabytes']:5.0f} MB"
            f" | {other['ms_per_step'] / own['ms_per_step']:.2f}x",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=EVERY_MODEL, help="names, or .yml configs")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--suite", choices=SUITES, help="a list of sizes, in place of those two")
    parser.add_argument("--precision", default="mixed,float32", help="ours: either, or both")
    parser.add_argument("--against", default="eager", help="any of eager,compiled,bf16")
    parser.add_argument("--score", action="store_true", help="time the forward pass alone")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--seconds", type=float, default=1.5, help="length of a turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        serve_as_peer(options)
        return
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"{processor()}, one core")
    cases = [Case(model, options.image_size, options.batch_size) for model in options.models]
    if options.suite:
        cases = [case for case in SUITES[options.suite] if case.model in options.models]
    for case in cases:
        for variant in options.against.split(","):
            compare(case, variant, options)


if __name__ == "__main__":
    main()
