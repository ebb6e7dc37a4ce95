"""Times a step of exported models in the engine and in tuned float32 PyTorch, on one core.

PyTorch is tuned as in step.py, and its fastest mode counts.
"""

import argparse
import json
import os
import tempfile

import torch
from common import BUILD, processor
from exported_models import MODELS
from step import fastest, serve_turns, take_turns


def serve_as_peer(options: argparse.Namespace) -> None:
    (make, shape, _), (batch,) = MODELS[options.models[0]], options.batch_sizes
    model, inputs = make(), torch.randn(batch, *shape)
    if options.peer != "contiguous" and inputs.dim() == 4:
        model, inputs = (x.to(memory_format=torch.channels_last) for x in (model, inputs))
    with torch.no_grad():
        _, classes, *positions = model(inputs).shape
    serve_turns(model, inputs, torch.randint(classes, (batch, *positions)), options)


def compare(name: str, batch: int, options: argparse.Namespace) -> None:
    import fedavg

    make, shape, _ = MODELS[name]
    seconds = f"--seconds={options.seconds}"
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.safetensors"
        fedavg.export(make(), torch.zeros(1, *shape), path)
        arguments = ["--model", path, f"--batch-size={batch}", seconds]
        script = [__file__, name, seconds, f"--batch-sizes={batch}"]
        results = {}
        for mode in options.against.split(","):
            try:
                results[mode] = take_turns(arguments, [*script, "--peer", mode], options)
            except json.JSONDecodeError:
                print(f"{name}: PyTorch fails when {mode}")
    mode = min(results, key=lambda mode: results[mode][1]["ms_per_step"])
    theirs = results[mode][1]["ms_per_step"]
    line = f"{name:12} {'x'.join(map(str, shape)):7} batch {batch:3} |"
    line += f" PyTorch {mode:13} {theirs:7.2f} ms"
    for precision in options.precision.split(","):
        own = fastest([ours[precision] for ours, _ in results.values()])["ms_per_step"]
        line += f" | {precision} {own:7.2f} ms {theirs / own:5.2f}x"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--precision", default="float32,mixed", help="ours: either, or both")
    parser.add_argument(
        "--against", default="channels_last,contiguous,compiled", help="any of these, or bf16"
    )
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="in place of the usual one")
    parser.add_argument("--seconds", type=float, default=1, help="length of a turn")
    parser.add_argument("--turns", type=int, default=2, help="for each of PyTorch's modes")
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    parser.set_defaults(score=False, avx2=False)
    options = parser.parse_args()
    if options.peer:
        serve_as_peer(options)
        return
    os.environ["FEDAVG_LIBRARY"] = str(BUILD / "src/library/libfedavg.so")
    os.environ["PATH"] = f"{BUILD}:{os.environ['PATH']}"
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    print(f"{processor()}, one core")
    for name in options.models:
        for batch in options.batch_sizes or [MODELS[name][2]]:
            compare(name, batch, options)


if __name__ == "__main__":
    main()
