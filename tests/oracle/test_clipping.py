"""Clipped gradients against PyTorch's, which are made one example at a time in float64."""

import copy

import pytest
import torch
from helpers import error, example_layers
from reference import make_model, without_randomness
from test_engine import EVERY_LAYER, FLAGS, GELU_AND_MAXIMUM, GROUP_NORMS, probe

HERE = ["avx512" if "avx512f" in FLAGS else "wide", "blas"] + ["avx2"] * ("avx2" in FLAGS)


def conv(channels, kernel=3, padding=1, **options):
    return {"conv": {"channels": channels, "kernel": kernel, "padding": padding, **options}}


def around(*layers):
    """What comes before needs their input's gradient, and what follows is small."""
    return [conv(20, 1, 0), "sigmoid", *layers, "gelu", "global_avg_pool", "flatten", "linear"]


CASES = {
    "a picture's patches": (
        19,
        11,
        [conv(21, 5, 1, stride=2), "relu", "max_pool", "flatten", "linear"],
    ),
    "a whole picture": (5, 4, ["flatten", {"linear": {"features": 19}}, "tanh", "linear"]),
    "winograd": (5, 19, around(conv(17))),
    "winograd in two waves, pooled": (3, 35, around(conv(9, 3, 0), "relu", "max_pool")),
    "winograd of 5x5, pooled": (3, 21, around(conv(9, 5, 2), "relu", "max_pool")),
    "winograd, tanh and pooling": (5, 13, around(conv(33), "tanh", "max_pool")),
    "direct, in two runs": (5, 19, around(conv(19, 2, 1), conv(7, 1, 0, stride=2, bias=False))),
    "gram": (7, 5, around(conv(70), conv(90, 3, 1, stride=2), conv(67, 2, 0))),
    "gram, pooled": (7, 5, around(conv(70), conv(75), "relu", "max_pool")),
    "dead taps": (7, 3, around(conv(24, 3, 0), conv(18))),
    "depthwise": (5, 9, around(conv(20, 5, 2, depthwise=True, stride=2), "silu")),
    "packed": (3, 64, around("avg_pool", conv(24), conv(20, 3, 1, stride=2), conv(24, 1, 0))),
    "sparse": (9, 4, [conv(32), "flatten", {"linear": {"features": 40}}, "relu", "linear"]),
    "every layer": (21, 24, EVERY_LAYER),
    "GELU and a global maximum": (7, 9, GELU_AND_MAXIMUM),
    "group norms": (19, 9, GROUP_NORMS),
    "Tramèr and Boneh": (4, 32, example_layers("dp_sgd")),
    "SimpleCNN": (5, 32, None),
    "Resnet18": (3, 32, None),
    "enet0": (3, 32, None),
}


def gradients_of(model, pictures, labels, weights):
    model = copy.deepcopy(model).double().eval()
    for picture, label in zip(pictures.double(), labels, strict=True):
        loss = torch.nn.functional.cross_entropy(
            model(picture[None]), label[None], weights, reduction="sum", label_smoothing=0.1
        )
        yield torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("unit", ["example", "person"])
@pytest.mark.parametrize("case", CASES)
def test_clipped_gradients_agree(case, unit):
    batch, side, layers = CASES[case]
    name = "custom" if layers else case
    torch.manual_seed(0)
    norm = "group" if case in ("Resnet18", "enet0") else "batch"
    model = without_randomness(make_model(name, 3, side, layers, norm))
    with torch.no_grad():
        model(torch.randn(4, 3, side, side))  # Moves the running statistics off their defaults.
    pictures, labels = torch.randn(batch, 3, side, side), torch.arange(batch) % 3
    weights = torch.tensor([0.5, 1, 3], dtype=torch.float64)
    each = list(gradients_of(model, pictures, labels, weights))
    firsts = range(batch) if unit == "example" else [0, 2, 3, 7, 18]
    leaders = [max(first for first in firsts if first <= image) for image in range(batch)]
    units = [[own for own, of in zip(each, leaders, strict=True) if of == at] for at in firsts]
    each = [[sum(parts) for parts in zip(*unit, strict=True)] for unit in units if unit]
    norms = torch.stack([torch.cat([part.flatten() for part in own]).norm() for own in each])
    clip = float(norms.quantile(0.3))  # Some are clipped, and some are not.
    factors = (clip / norms).clamp(max=1)
    keys = {"privacy": "example", "privacy_noise": 1, "privacy_clip": clip}
    keys |= {"label_smoothing": 0.1, "class_weights": weights.tolist(), "learning_rate": 0}
    for path in HERE:
        found = probe(model, pictures, labels, path, name, 3, layers, leaders, **keys)
        for index, (key, _) in enumerate(model.named_parameters()):
            wanted = sum(factor * own[index] for factor, own in zip(factors, each, strict=True))
            if wanted.norm() > 1e-9:  # A norm takes the gradient from the bias before it.
                assert error(found[f"gradient.{key}"], wanted) < 2e-4, (path, key)
        for key, buffer in model.named_buffers():
            assert torch.equal(found[key], buffer), (path, key)
