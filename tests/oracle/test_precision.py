"""Each kind of layer in mixed precision, against float64 and against bf16 autocast."""

import os

import pytest
import torch
from helpers import error, run
from safetensors.torch import load_file, save_file

# Batch, side, inputs, outputs, kernel, stride. Between them they have every kind of layer, and the
# widest, of the built-in models. Depthwise convolutions always use float32.
SHAPES = {
    "stem, 3x3": (8, 64, 3, 32, 3, 2),
    "stem, 7x7": (4, 96, 3, 64, 7, 2),
    "Winograd, 32": (64, 15, 32, 64, 3, 1),
    "Winograd, 64": (4, 56, 64, 64, 3, 1),
    "Winograd, 256": (16, 14, 256, 256, 3, 1),
    "Winograd, 512": (8, 7, 512, 512, 3, 1),
    "Winograd, tiles of 5x5": (24, 10, 256, 256, 3, 1),
    "Winograd, 5x5": (50, 14, 32, 64, 5, 1),
    "Winograd, 5x5, 64": (128, 8, 64, 64, 5, 1),
    "Winograd, 5x5, wide": (16, 9, 192, 128, 5, 1),
    "3x3, strided": (16, 14, 128, 256, 3, 2),
    "3x3, on 2x2": (64, 2, 256, 256, 3, 1),
    "1x1, narrow": (4, 56, 16, 96, 1, 1),
    "1x1, ragged": (16, 14, 144, 40, 1, 1),
    "1x1, wide": (8, 7, 2048, 512, 1, 1),
    "linear": (64, 1, 2304, 128, 1, 1),
}


def scattered(values):
    return values * torch.where(torch.rand_like(values) < 1e-3, 100, 1)


def along(dimension):
    def spoil(values):
        values.select(dimension, 1).mul_(100)
        return values

    return spoil


INPUTS = {
    "plain": (lambda values: values, 1),
    "scattered outliers": (scattered, 1),
    "an outlying image": (along(0), 1),
    "an outlying channel": (along(1), 1),
    "tiny gradients": (lambda values: values, 1e-8),
}


def three_passes(x, weight, dy, **window):
    x, weight = x.double().requires_grad_(), weight.double().requires_grad_()
    y = torch.nn.functional.conv2d(x, weight, **window)
    y.backward(dy.double())
    return {"y": y.detach(), "dx": x.grad, "dweight": weight.grad}


def autocast_at_best(x, weight, dy, **window):
    """Operands and results in bf16, and exact sums. No processor's autocast is more exact."""
    results = three_passes(x.bfloat16(), weight.bfloat16(), dy.bfloat16(), **window)
    return {name: result.bfloat16() for name, result in results.items()}


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_layer_is_as_exact_as_autocast(shape, inputs):
    batch, side, channels, outputs, kernel, stride = SHAPES[shape]
    spoil, gradient_size = INPUTS[inputs]
    window = {"stride": stride, "padding": kernel // 2}
    torch.manual_seed(0)
    x = spoil(torch.randn(batch, channels, side, side).relu())
    weight = torch.randn(outputs, channels, kernel, kernel) / (kernel * channels**0.5)
    dy = spoil(torch.randn_like(torch.nn.functional.conv2d(x, weight, **window))) * gradient_size
    exact, peer = three_passes(x, weight, dy, **window), autocast_at_best(x, weight, dy, **window)
    if channels == 3:
        del exact["dx"]

    for path in ("", "wide"):  # The best of this processor, and sixteen lanes.
        room = {name: torch.zeros(result.shape) for name, result in exact.items()}
        metadata = {key: str(value) for key, value in window.items()}
        save_file({"x": x, "weight": weight, "dy": dy} | room, "layer.safetensors", metadata)
        run("probe_layer", "layer.safetensors", env=os.environ | {"FEDAVG_KERNELS": path})
        found = load_file("layer.safetensors")
        for name, wanted in exact.items():
            ours, theirs = error(found[name], wanted), error(peer[name], wanted)
            print(f"{shape}, {inputs}, {path or 'best'}, {name}: {ours:.1e} against {theirs:.1e}")
            assert ours <= theirs, (path, name)
            assert path != "wide" or ours > 1e-5, "this is float32"
