"""A training step against PyTorch in float64, on every kernel path and the GPU engine."""

import copy
import os
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import DEVICE, error, example_layers, run, write_config
from reference import Muon, make_model, without_randomness
from safetensors.torch import load_file, save_file

FLAGS = Path("/proc/cpuinfo").read_text().split()
PATHS = [
    pytest.param(
        name, marks=pytest.mark.skipif(flag not in FLAGS, reason=f"the processor has no {flag}")
    )
    for name, flag in [("avx512", "avx512f"), ("avx2", "avx2")]
] + ["wide", "blas"]
MIXED_PATHS = PATHS[:2] + ["cuda"] * (DEVICE == "cuda")
PATHS.append(DEVICE)
STEPS = 3

EVERY_LAYER = [
    "batch_norm",
    {"conv": {"channels": 20, "kernel": 5, "stride": 2, "padding": 1}},
    "silu",
    {"residual": {"body": ["batch_norm", "relu", {"conv": {"depthwise": True, "padding": 1}}]}},
    {
        "residual": {
            "body": [{"conv": {"channels": 24}}, "relu", "max_pool"],
            "shortcut": [
                {"avg_pool": {"kernel": 4, "stride": 2}},
                {"conv": {"channels": 24, "kernel": 1}},
            ],
        }
    },
    "tanh",
    {"conv": {"channels": 9, "kernel": 2}},
    "relu",
    "max_pool",
    "flatten",
    "dropout",
    {"linear": {"features": 17, "bias": False}},
    "batch_norm",
    "sigmoid",
    "linear",
]
GELU_AND_MAXIMUM = [{"conv": {"channels": 20}}, "gelu", {"conv": {"channels": 9}}, "batch_norm"]
GELU_AND_MAXIMUM += ["gelu", "global_max_pool", "flatten", "linear"]
TANH_AND_POOLING = [{"conv": {"channels": 20}}, "tanh", "max_pool"]
TANH_AND_POOLING += [{"conv": {"channels": 9}}, "tanh", "max_pool", "flatten", "linear"]
GROUP_NORMS = [{"group_norm": {"groups": 1}}, {"conv": {"channels": 21}}]
GROUP_NORMS += [
    {"group_norm": {"groups": 3}},
    "gelu",
    {"residual": {"body": ["group_norm", "tanh"]}},
]
GROUP_NORMS += ["flatten", {"linear": {"features": 96}}, "group_norm", "relu", "linear"]
CASES = {
    "group norms": ("custom", 19, 9, 5, GROUP_NORMS),
    "Resnet18 with group norm": ("Resnet18", 5, 64, 10, None),
    "enet0 with group norm": ("enet0", 3, 64, 10, None),
    "SimpleCNN, batch 64": ("SimpleCNN", 64, 32, 10, None),
    "SimpleCNN, batch 1": ("SimpleCNN", 1, 32, 10, None),
    "SimpleCNN, batch 37, 100 classes": ("SimpleCNN", 37, 28, 100, None),
    "Resnet18": ("Resnet18", 13, 32, 10, None),
    "Resnet18 at 70x70": ("Resnet18", 3, 70, 3, None),
    "Resnet50": ("Resnet50", 9, 32, 10, None),
    "enet0": ("enet0", 11, 32, 10, None),
    "enet0 at 50x50": ("enet0", 4, 50, 10, None),
    "enet0 at 96x96": ("enet0", 3, 96, 10, None),
    "every layer": ("custom", 21, 24, 5, EVERY_LAYER),
    "GELU and a global maximum": ("custom", 7, 9, 5, GELU_AND_MAXIMUM),
    "tanh and pooling": ("custom", 7, 16, 5, TANH_AND_POOLING),
    "NIID-Bench": ("custom", 50, 32, 10, example_layers("niid_bench")),
    "CIFAR ResNet-18": ("custom", 3, 16, 10, example_layers("cifar_resnet18")),
}
if DEVICE == "cuda":  # Too slow for the other devices.
    CASES["Resnet18 at 224x224"] = ("Resnet18", 32, 224, 10, None)


def probe(model, pictures, labels, path, name, classes, layers=None, leaders=None, **keys):
    keys |= {"layers": layers} if layers else {}
    if not layers and any(isinstance(module, torch.nn.GroupNorm) for module in model.modules()):
        keys["normalization"] = "group"
    keys |= {"device_name": path} if path == DEVICE else {}
    write_config(shared_dir=".", model_name=name, batch_size=64, **keys)
    tensors = model.state_dict() | {"input": pictures, "labels": labels.int()}
    tensors["leaders"] = torch.tensor(leaders or range(len(labels))).byte()
    save_file(tensors, "in.safetensors", {"classes": str(classes)})
    run(
        "probe_gpu" if path == DEVICE else "probe",
        "config.yml",
        "in.safetensors",
        "out.safetensors",
        env=os.environ | ({} if path == DEVICE else {"FEDAVG_KERNELS": path}),
    )
    return load_file("out.safetensors")


def step_in(dtype, model, pictures, labels):
    model, pictures = copy.deepcopy(model).to(dtype), pictures.to(dtype)
    results = {"scores": model.eval()(pictures), "logits": model.train()(pictures)}
    results["loss"] = torch.nn.functional.cross_entropy(
        results["logits"], labels, label_smoothing=0.1
    )
    results["loss"].backward()
    results |= {f"gradient.{name}": weight.grad for name, weight in model.named_parameters()}
    return results | dict(model.named_buffers())


@torch.no_grad()
def distance_from_corners(model, pictures):
    model, distances = copy.deepcopy(model).train(), []
    for relu in (module for module in model.modules() if isinstance(module, torch.nn.ReLU)):
        relu.register_forward_pre_hook(lambda _, given: distances.append(given[0].abs().min()))
    model(pictures)
    return min(distances)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    name, batch, side, classes, layers = CASES[request.param]
    torch.manual_seed(0)
    norm = "group" if request.param.endswith("with group norm") else "batch"
    model = without_randomness(make_model(name, classes, side, layers, norm))
    with torch.no_grad():
        model(torch.randn(4, 3, side, side))  # Moves the running statistics off their defaults.
    pictures = torch.randn(batch, 3, side, side)
    if request.param == "CIFAR ResNet-18":
        # Among so few, one that rounding takes across a ReLU's corner moves a gradient by 3%.
        pictures = max(torch.randn(40, *pictures.shape), key=partial(distance_from_corners, model))
    given = (model, pictures, torch.randint(classes, (batch,)))
    return (
        given,
        (name, classes, layers),
        step_in(torch.float64, *given),
        step_in(torch.float32, *given),
    )


def check_optimizer(model, found, optimizer_class, **options):
    """Both sides take the same gradient, so this is as sharp as a test of one layer."""
    model = copy.deepcopy(model).double()
    optimizer = optimizer_class(model.named_parameters(), **options)
    for name, weight in model.named_parameters():
        weight.grad = found[f"gradient.{name}"].double()
    start = copy.deepcopy(model.state_dict())
    for _ in range(STEPS):
        optimizer.step()
    moved = [(found[n] - start[n], weight - start[n]) for n, weight in model.named_parameters()]
    assert error(*(torch.cat([pair[side].flatten() for pair in moved]) for side in (0, 1))) < 1e-4
    for name, weight in model.named_parameters():
        assert error(found[name], weight) < 1e-4, name


@pytest.mark.parametrize("path", PATHS)
def test_a_step_agrees(case, path):
    given, description, exact, single = case
    found = probe(*given, path, *description, label_smoothing=0.1, learning_rate=0.01)
    for name, wanted in exact.items():
        if wanted.double().norm() < 1e-6 and name.endswith((".bias", ".running_mean")):
            # Batch norm makes some biases' gradients and some means zero but for rounding. They
            # have no relative error, so they are held against the tensor beside them.
            beside = name.replace(".bias", ".weight").replace("_mean", "_var")
            assert found[name].norm() < 1e-4 * exact[beside].norm(), name
            continue
        tolerance = 1e-2 if name.startswith("gradient.") else 1e-3
        assert error(found[name], wanted) < max(tolerance, 3 * error(single[name], wanted)), name
    check_optimizer(given[0], found, torch.optim.Adam, lr=0.01)
    ours = {name: found[name] for name in found if not name.startswith("gradient.")}
    for name in ("scores", "logits", "loss", "rates"):
        ours.pop(name, None)
    copy.deepcopy(given[0]).load_state_dict(ours, strict=True)


@pytest.mark.parametrize("path", PATHS)
def test_frozen_blocks_are_as_in_eval_mode(path):
    """Batch norms lie before the boundary, inside a residual block there, and after it."""
    frozen = 4
    torch.manual_seed(0)
    model = without_randomness(make_model("custom", 5, 24, EVERY_LAYER))
    with torch.no_grad():
        model(torch.randn(4, 3, 24, 24))
    images, labels = 3 * torch.randn(21, 3, 24, 24) + 1, torch.arange(21) % 5
    found = probe(model, images, labels, path, "custom", 5, EVERY_LAYER, freeze_before=frozen + 1)
    for name, tensor in model[:frozen].state_dict().items():
        assert torch.equal(found[name], tensor), name

    model = model.double().train()
    model[:frozen].eval().requires_grad_(False)
    logits = model(images.double())
    torch.nn.functional.cross_entropy(logits, labels).backward()
    assert error(found["logits"], logits) < 1e-3
    for name, buffer in model.named_buffers():
        assert error(found[name], buffer) < 1e-3, name
    for name, weight in model[frozen:].named_parameters():
        assert error(found[f"gradient.{name}"], weight.grad) < 1e-2, name


@pytest.mark.parametrize("path", MIXED_PATHS)
@pytest.mark.parametrize(
    ("name", "batch", "side"),
    [("SimpleCNN", 64, 32), ("Resnet18", 5, 70), ("enet0", 4, 64), ("fast", 21, 32)],
)
def test_a_step_in_mixed_precision_is_as_exact_as_autocast(name, batch, side, path):
    name, layers = ("custom", example_layers(name)) if name == "fast" else (name, None)
    torch.manual_seed(0)
    model = without_randomness(make_model(name, 10, side, layers))
    given = (model, torch.randn(batch, 3, side, side), torch.randint(10, (batch,)))
    exact = step_in(torch.float64, *given)
    with torch.autocast("cpu"):
        autocast = step_in(torch.float32, *given)
    found = probe(*given, path, name, 10, layers, label_smoothing=0.1, precision="mixed")
    for kind in ("scores", "logits", "gradient."):
        names = [key for key in exact if key.startswith(kind)]
        ours, theirs, wanted = (
            torch.cat([results[key].flatten() for key in names])
            for results in (found, autocast, exact)
        )
        assert error(ours, wanted) < error(theirs, wanted), kind


def small_case():
    """Its second convolution sees a 1x1 picture, so eight of its nine taps are dead."""
    layers = [{"conv": {"channels": 9, "kernel": 4}}, {"conv": {"channels": 20, "padding": 1}}]
    layers += ["flatten", "linear"]
    torch.manual_seed(1)
    return make_model("custom", 3, 4, layers), torch.randn(5, 3, 4, 4), torch.arange(5) % 3, layers


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"weight_decay": 0.1}),
        ("AdamW", {"weight_decay": 0.1}),
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
    ],
)
def test_optimizers_agree(name, options, path):
    *given, layers = small_case()
    found = probe(*given, path, "custom", 3, layers, optimizer=name, learning_rate=0.05, **options)
    check_optimizer(given[0], found, getattr(torch.optim, name), lr=0.05, **options)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("options", [{}, {"momentum": 0.7}, {"momentum": 0.7, "nesterov": True}])
def test_muon_agrees(options, path):
    """Its matrices are wide, tall, depthwise, linear and with dead taps; none fills its blocks."""
    layers = [{"conv": {"channels": 37}}, "batch_norm", {"conv": {"depthwise": True}}, "tanh"]
    layers += [{"conv": {"channels": 21}}, {"conv": {"channels": 70, "padding": 1}}, "flatten"]
    layers += [{"linear": {"features": 5}}, "tanh", "linear"]
    torch.manual_seed(2)
    given = make_model("custom", 3, 7, layers), torch.randn(9, 3, 7, 7), torch.arange(9) % 3
    found = probe(*given, path, "custom", 3, layers, optimizer="muon", learning_rate=0.1, **options)
    check_optimizer(given[0], found, Muon, lr=0.1, **options)


@pytest.mark.parametrize("name", ["step", "exponential", "cosine", "one_cycle", "linear"])
def test_schedules_agree(name):
    *given, layers = small_case()
    found = probe(*given, "blas", "custom", 3, layers, lr_schedule=name, learning_rate=0.5)
    optimizer, kinds = torch.optim.SGD(given[0].parameters(), lr=0.5), torch.optim.lr_scheduler
    schedule = {
        "step": lambda: kinds.StepLR(optimizer, 7),
        "exponential": lambda: kinds.StepLR(optimizer, 7),
        "cosine": lambda: kinds.CosineAnnealingLR(optimizer, 21),
        "one_cycle": lambda: kinds.OneCycleLR(optimizer, 0.5, 21, cycle_momentum=False),
        "linear": lambda: kinds.LinearLR(optimizer, 1, 0, 21),
    }[name]()
    for rate in found["rates"]:
        assert float(rate) == pytest.approx(schedule.get_last_lr()[0], rel=1e-5)
        optimizer.step()
        schedule.step()


@pytest.mark.parametrize("name", ["SimpleCNN", "Resnet18", "enet0"])
def test_weights_start_with_the_same_spread(name):
    run("fedavg_data", "generate", "data.tar", "--pictures", 10)
    write_config(data_path="data.tar", model_name=name, num_partitions=1, num_epochs=1)
    run("fedavg_launch")
    ours = load_file("output/model_init.safetensors")
    for key, theirs in make_model(name).state_dict().items():
        if theirs.unique().numel() == 1:
            assert torch.equal(ours[key], theirs), key
        elif theirs.numel() > 2000:
            assert error(ours[key].std(), theirs.std()) < 0.08, key


def test_filters_start_as_the_identity():
    shapes = [(20, 3), (37, 2), (18, 1)]
    layers = [{"conv": {"channels": n, "kernel": side, "identity": True}} for n, side in shapes]
    layers += ["flatten", "linear"]
    run("fedavg_data", "generate", "data.tar", "--pictures", 10, "--size", 8)
    write_config(data_path="data.tar", model_name="custom", layers=layers, image_size=8)
    run("fedavg_launch", "--set", "num_partitions=1", "--set", "num_epochs=1")
    found = load_file("output/model_init.safetensors")
    for index, conv in enumerate(make_model("custom", 10, 8, layers)[:3]):
        ours, inputs = found[f"{index}.weight"], conv.in_channels
        assert torch.equal(ours[:inputs], conv.weight[:inputs])
        assert ours[inputs:].all()
