"""Exported models in the engine, against the modules that they were made from.

EXPORT_SEEDS=1000 tries that many random models.
"""

import copy
import json
import os
from functools import cache, partial
from pathlib import Path

import fedavg
import pytest
import torch
from exported_models import MODELS
from helpers import DEVICE, ROOT, error, read_pack, run, write_config
from pictures import normalized
from random_models import SEEDS_FOR_ALL_LAYERS, RandomModel, Tangle
from reference import without_randomness
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from test_engine import FLAGS
from torch import nn

FILE = "net.safetensors"
SEEDS = int(os.environ.get("EXPORT_SEEDS", SEEDS_FOR_ALL_LAYERS))
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def export(model, shape):
    """Gives the graph, and the module as the engine's step runs it."""
    fedavg.export(model, torch.zeros(1, *shape), FILE)
    graph = json.loads(safe_open(FILE, "pt").metadata()["graph"])
    return graph, without_randomness(copy.deepcopy(model))


def engine_step(x, target, *options):
    save_file({"input": x, "target": target}, "in.safetensors")
    files = "in.safetensors", "out.safetensors"
    run("fedavg_bench", "--model", FILE, "--precision=float32", "--step", *files, *options)
    return load_file(files[1])


def gradients(model, x, target):
    loss = nn.functional.mse_loss(model(x), target)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    found = torch.autograd.grad(loss, trained)
    return {"loss": loss} | {f"gradient.{name}": gradient for name, gradient in found.items()}


def step_in(model, x, target, dtype):
    model, x, target = copy.deepcopy(model).to(dtype), x.to(dtype), target.to(dtype)
    with torch.no_grad():
        results = {"output": model.eval()(x)}
    return results | gradients(model.train(), x, target) | dict(model.named_buffers())


def clipped_step_in(model, x, target, most, dtype):
    """All norms then go by their running statistics."""
    model, x, target = copy.deepcopy(model).to(dtype).eval(), x.to(dtype), target.to(dtype)
    each = [gradients(model, *pair) for pair in zip(x.split(1), target.split(1), strict=True)]
    norms = [norm_of(own) for own in each]
    return {
        name: sum(own[name] * min(1, most / n) for own, n in zip(each, norms, strict=True)) / len(x)
        for name in each[0].keys() - {"loss"}
    }


def norm_of(results):
    return float(torch.cat([g.flatten() for k, g in results.items() if "gradient." in k]).norm())


def faults(found, step):
    """The results that miss test_engine.py's tolerances."""
    exact, single, missed = step(torch.float64), {}, []
    for name, wanted in exact.items():
        is_gradient = name.startswith("gradient.")
        if error(found[name], wanted) < (1e-2 if is_gradient else 1e-3):
            continue
        if wanted.double().norm() < 1e-6 and (is_gradient or name.endswith(".running_mean")):
            # A norm makes these zero but for rounding, so they have no relative error.
            beside = norm_of(exact) if is_gradient else exact[name.replace("_mean", "_var")].norm()
            agrees = found[name].norm() < 1e-4 * beside
        else:
            single = single or step(torch.float32)
            agrees = error(found[name], wanted) < 3 * error(single[name], wanted)
        missed += [] if agrees else [name]
    return missed


def batch_for(graph, size):
    return torch.randn(size, *graph["input"]), torch.randn(size, *graph["output"])


@pytest.mark.parametrize("name", MODELS)
def test_a_step_agrees(name):
    make, shape, _ = MODELS[name]
    if shape[1:] in [(64, 64), (96, 96)]:  # To be quick. BasicUNet pads odd sides.
        shape = shape[0], *{"BasicUNet": (33, 18), "UNet": (16, 24)}.get(name, (32, 40))
    torch.manual_seed(0)
    model = make()
    with torch.no_grad():
        model(torch.randn(4, *shape))  # Moves the running statistics off their defaults.
    graph, plain = export(model, shape)
    model.load_state_dict(fedavg.load(FILE), strict=True)
    # In a deep network, one value that rounding takes across a ReLU's corner can move a gradient
    # by some percent, on either side. That is a batch's bad luck; a fault shows in all of them.
    for _ in range(5):
        given = batch_for(graph, 6)
        missed = faults(engine_step(*given), partial(step_in, plain, *given))
        if not missed:
            return
    pytest.fail(f"{missed} differ")


def gpu_lacks(node):
    return node.get("momentum") == -1 or (node["op"] == "group_norm" and "mean" in node)


def check_random_model(seed):
    model = RandomModel(seed)
    graph, plain = export(model, model.shape)
    given = batch_for(graph, 2 + seed % 19)
    found, step = engine_step(*given), cache(partial(step_in, plain, *given))
    assert not faults(found, step), seed
    torch.testing.assert_close(engine_step(*given, "--threads=3"), found, rtol=0, atol=0)
    torch.testing.assert_close(fedavg.load_model(FILE)[0](given[0]), plain.eval()(given[0]))
    if not any(map(gpu_lacks, graph["nodes"])):
        assert not faults(engine_step(*given, f"--device={DEVICE}"), step), seed
    return graph


@pytest.mark.skipif("avx2" not in FLAGS, reason="the processor has no avx2")
@pytest.mark.parametrize("name", ["ResNet-20", "CNN-1D", "UNet"])
def test_a_step_in_mixed_precision_is_as_exact_as_autocast(name):
    make, shape, _ = MODELS[name]
    torch.manual_seed(0)
    graph, plain = export(make(), (1, 32, 32) if name == "UNet" else shape)
    given = batch_for(graph, 6)
    found, exact = engine_step(*given, "--precision=mixed"), step_in(plain, *given, torch.float64)
    with torch.autocast("cpu"):
        autocast = step_in(plain, *given, torch.float32)
    for kind in ("output", "gradient."):
        ours, theirs, wanted = (
            torch.cat([results[key].flatten() for key in exact if key.startswith(kind)])
            for results in (found, autocast, exact)
        )
        assert error(ours, wanted) < error(theirs, wanted), kind


@pytest.mark.parametrize("seed", range(6))
def test_values_that_share_memory_agree(seed):
    graph, plain = export(Tangle(seed), Tangle.shape)
    given = batch_for(graph, 3)
    assert not faults(engine_step(*given), partial(step_in, plain, *given))


def uses_of(graph):
    for node in graph["nodes"]:
        words = {value for key, value in node.items() if key in ("function", "mode", "per")}
        yield from (word for word in (node["op"], *node, *words) if node.get(word) is not False)


def test_random_models_agree_and_use_all_that_the_manual_lists():
    used = {
        word for seed in range(SEEDS_FOR_ALL_LAYERS) for word in uses_of(check_random_model(seed))
    }
    manual = (ROOT / "docs/graph.md").read_text()
    rows = [row for row in manual.partition("| `op` |")[2].splitlines() if row.startswith("|")]
    listed = {word for row in rows for word in row.split("`")[1::2] if word.isidentifier()}
    assert len(listed) > 60 and listed <= used


if SEEDS > SEEDS_FOR_ALL_LAYERS:

    @pytest.mark.parametrize("seed", range(SEEDS_FOR_ALL_LAYERS, SEEDS))
    def test_a_further_random_model_agrees(seed):
        check_random_model(seed)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_examples_gradient_is_clipped(seed):
    model = RandomModel(seed)
    for index, layer in enumerate(model.layers):
        if isinstance(layer, nn.BatchNorm2d) and not layer.track_running_stats:  # It is refused.
            model.layers[index] = nn.BatchNorm2d(layer.num_features)
    graph, plain = export(model, model.shape)
    x, target = batch_for(graph, 3 + seed % 7)
    most = 1.001 * norm_of(gradients(plain.eval(), x[:1], target[:1]))  # Some are under it.
    found = engine_step(x, target, f"--clip={most}")
    assert not faults(found, partial(clipped_step_in, plain, x, target, most))
    again = engine_step(x, target, f"--clip={most}", "--threads=3")
    torch.testing.assert_close(again, found, rtol=0, atol=0)


def test_a_final_model_loads_strictly_into_the_original():
    def make():
        hidden = [nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6), nn.Linear(6, 3), nn.LogSoftmax(1)]
        hidden[2].weight = hidden[0].weight
        first = nn.Conv2d(1, 6, 3).requires_grad_(False)
        pool = [nn.AdaptiveMaxPool2d(1), nn.Flatten()]
        model = nn.Sequential(first, nn.BatchNorm2d(6), *pool, *hidden)
        model.register_buffer("unused", torch.arange(4))
        return model

    first, final = make(), make()
    export(first, (1, 8, 12))
    run("fedavg_data", "generate", "data.tar", "--pictures", 200, "--classes", 3, "--size", 8)
    keys = {"num_partitions": 2, "num_epochs": 2, "weight_decay": 0.1}
    write_config(data_path="data.tar", model_path=FILE, **keys)
    run("fedavg_launch")
    final.load_state_dict(fedavg.load("output/model_final.safetensors"), strict=True)
    for name, before in first.state_dict().items():
        assert torch.equal(final.state_dict()[name], before) == name.startswith(("0.", "unused"))

    loaded, _, classes = fedavg.load_model("output/model_final.safetensors")
    data = fedavg.Dataset("config.yml", 0, "test")
    x, labels = torch.utils.data.default_collate([data[i] for i in range(len(data))])
    torch.testing.assert_close(loaded(x), final.eval()(x))
    recorded = json.loads(Path("output/metrics_final.json").read_text())["loss"]
    assert nn.functional.nll_loss(final(x), labels).item() == pytest.approx(recorded, rel=1e-4)
    assert classes == data.classes


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("most", [0.05, 1000])
def test_clip_gradients_is_pytorchs(most, device):
    torch.manual_seed(0)
    twice = nn.Conv2d(5, 5, 3)
    first = nn.Conv2d(3, 5, 1).requires_grad_(False)
    model = nn.Sequential(first, twice, nn.PReLU(), twice, nn.Flatten(), nn.Linear(80, 3))
    export(model, (3, 8, 8))
    run("fedavg_data", "generate", "data.tar", "--pictures", 30, "--classes", 3, "--size", 8)
    keys = {"optimizer": "sgd", "learning_rate": 1, "batch_size": 30, "clip_gradients": most}
    keys |= {"num_partitions": 1, "num_epochs": 1, "validation_fraction": 0, "device_name": device}
    write_config(data_path="data.tar", model_path=FILE, **keys)
    run("fedavg_launch")
    pixels, labels = read_pack("data.tar")
    nn.functional.cross_entropy(model(normalized(pixels)), labels).backward()
    assert 0.05 < nn.utils.clip_grad_norm_(model.parameters(), most) < 1000
    final = fedavg.load("output/model_final.safetensors")
    for name, weight in model[1:].named_parameters():
        assert error(weight - final[name], weight.grad) < 1e-3, name
