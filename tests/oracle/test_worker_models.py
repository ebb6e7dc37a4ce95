"""What a Python worker shares of a model, and how."""

import copy
import json
import subprocess
import sys
import warnings
from pathlib import Path

import fedavg
import pytest
import torch
import torchvision
from helpers import private_run, run, side_by_side, write_config
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

FINAL = "output/model_final.safetensors"


def configure(**keys):
    common = {"shared_dir": "output", "num_partitions": 2, "num_epochs": 2, "give_up_after": 10}
    write_config(**common | keys)


def shift(model, amount):
    with torch.no_grad():
        for weight in model.parameters():
            weight += amount * weight.requires_grad


def federate(models, train=None, **options):
    """By default, site i adds i + 1 to each trainable weight in each epoch."""

    def site(own):
        with fedavg.Worker(models[own], id=own, **options) as worker:
            for _ in worker.epochs(samples=1):
                (train or shift)(models[own], own + 1)

    side_by_side(site, range(len(models)))


def twins(model):
    return [copy.deepcopy(model), copy.deepcopy(model)]


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_buffer_takes_no_step_at_the_server_and_a_mask_may_be_infinite():
    model = nn.Linear(2, 2)
    model.register_buffer("rate", torch.tensor(0.0))
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    configure(strategy="fedadam", server_learning_rate=1, keep_rounds="all")
    federate(twins(model), lambda own, _: (shift(own, 1), own.rate.fill_(0.05)))
    final = load_file(FINAL)
    assert final["rate"] == torch.tensor(0.05) and final["mask"].tolist() == [0, -torch.inf]
    assert run("fedavg_inspect", "audit", "output").count("agrees") == 2


def test_only_what_is_trainable_is_sent():
    model = nn.Sequential(nn.Linear(50, 50), nn.BatchNorm1d(50), nn.BatchNorm1d(50))
    model[:2].requires_grad_(False)
    configure()
    federate(models := twins(model), share="trainable")
    statistics = {f"1.{name}" for name, _ in model[1].named_buffers()}
    assert set(load_file(FINAL)) == {f"2.{name}" for name in model[2].state_dict()} | statistics
    assert models[0][2].weight.tolist() == [4] * 50
    assert_same(models[0][0], model[0])


def test_sites_with_other_frozen_weights_are_refused():
    first, second = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    for model in first, second:
        model[0].requires_grad_(False)
    configure()
    with fedavg.Worker(first, id=0, share="trainable"), pytest.raises(fedavg.Error, match="frozen"):
        fedavg.Worker(second, id=1, share="trainable")


def test_tied_weights_are_sent_once_and_load_under_both_names():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    configure()
    federate(models := twins(model))
    assert list(load_file(FINAL)) == ["0.weight"]
    torch.testing.assert_close(models[1][1].weight, model[0].weight + 3)
    model.load_state_dict(fedavg.load(FINAL))
    assert_same(model, models[0])


def test_local_tensors_stay_with_their_site():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    configure(local_tensors=["1.*"], keep_rounds="all")
    federate(models := twins(model))
    folder = Path("output")
    for path in folder.glob("model_*"):
        assert set(load_file(path)) == {"0.weight", "0.bias"}
    for own, trained in enumerate(models):
        own_final = load_file(private_run() / f"model_{own}_final.safetensors")
        torch.testing.assert_close(own_final, dict(trained.state_dict()))
        torch.testing.assert_close(trained[0].bias, model[0].bias + 3)
        torch.testing.assert_close(trained[1].bias, model[1].bias + 2 * (own + 1))
    with fedavg.Worker(model, id=1):
        assert_same(model, models[1])


def test_a_pattern_that_matches_nothing_is_refused():
    configure(local_tensors=["haed.*"])
    with pytest.raises(fedavg.Error, match=r"local_tensors.*haed"):
        fedavg.Worker(nn.Linear(2, 2), id=0)


def test_wrappers_leave_no_prefix():
    model = nn.Linear(2, 2)
    configure(num_partitions=3)
    compiled = torch.compile(copy.deepcopy(model), backend="eager")
    federate([compiled, nn.DataParallel(copy.deepcopy(model)), copy.deepcopy(model)])
    torch.testing.assert_close(
        load_file(FINAL), {"weight": model.weight + 4, "bias": model.bias + 4}
    )


class Counting(nn.Linear):
    calls = 0

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]


def test_extra_state_stays_with_its_site_and_comes_back():
    configure()
    federate(twins(Counting(2, 2)), lambda model, n: setattr(model, "calls", model.calls + n))
    with fedavg.Worker(model := Counting(2, 2), id=1):
        assert model.calls == 4


def test_a_module_with_versioned_state():
    model = torchvision.models.mnasnet0_5(num_classes=2)
    configure(num_epochs=1)
    federate(models := twins(model))
    assert_same(*models)
    torch.testing.assert_close(models[0].layers[0].weight, model.layers[0].weight + 1.5)


def test_a_module_prepared_for_quantisation():
    quantization = pytest.importorskip("torch.ao.quantization")
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(1, 4, 3), quantization.DeQuantStub())
    with warnings.catch_warnings(action="ignore"):
        model.qconfig = quantization.get_default_qat_qconfig("x86")
        models = twins(quantization.prepare_qat(model))
        configure()
        federate(models, lambda own, n: own(torch.full((1, 1, 3, 3), float(n))))
        assert_same(*models)
        assert 1 < models[0][0].activation_post_process.activation_post_process.max_val < 2
        quantization.convert(models[0].eval())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("strategy", ["fedavg", "fedadam", "median"])
def test_a_streamed_model_gets_the_bits_of_a_small_one(dtype, strategy):
    torch.manual_seed(0)
    noise = torch.randn(3, 1000).to(dtype)
    ends = []
    for copies in 1, 9000:
        model = nn.ParameterList([torch.zeros(copies, 1000, dtype=dtype)])
        configure(shared_dir=f"run{copies}", strategy=strategy, num_partitions=3)
        models = [copy.deepcopy(model) for _ in range(3)]
        federate(models, lambda own, n: shift(own, noise[n - 1]))
        assert_same(models[0], models[2])
        ends.append(models[1][0])
        assert "agrees" in run("fedavg_inspect", "audit", f"run{copies}")
    assert ends[0].any() and torch.equal(ends[0].expand(9000, -1), ends[1])


def test_arrays_need_no_torch():
    configure(num_partitions=1)
    program = """if True:
        import sys, fedavg, numpy
        arrays = {"w": numpy.zeros((2, 3)).T, "n": numpy.zeros(1)}
        with fedavg.Worker(arrays, id=0, evaluate=lambda: {"samples": 1, "loss": 0}) as worker:
            for _ in worker.epochs(samples=1):
                arrays["w"] += numpy.arange(6).reshape(3, 2)
                arrays["n"] = arrays["n"] + 1
        assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)
    final = load_file(FINAL)
    assert (final["w"].tolist(), final["n"].tolist()) == ([[0, 2], [4, 6], [8, 10]], [2])


def test_a_tensor_that_changes_its_shape_is_named():
    configure(num_partitions=1)
    arrays = {"w": torch.zeros(2)}
    with pytest.raises(fedavg.Error, match="tensor w was"):
        federate([arrays], lambda own, _: own.update(w=torch.zeros(3)))


def test_training_alone_exchanges_nothing():
    model = nn.Linear(2, 2)
    configure(exchange="none")
    federate(models := twins(model))
    for own, trained in enumerate(models):
        torch.testing.assert_close(trained.bias, model.bias + 2 * (own + 1))


RANK = """if True:
    import sys, fedavg, torch
    import torch.distributed as dist
    rank = int(sys.argv[1])
    dist.init_process_group("gloo", "file://" + sys.argv[2], rank=rank, world_size=2)
    line = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(line.weight)
    model = torch.nn.parallel.DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    score = lambda: {"samples": 1 + rank, "loss": 3.0 * rank}
    with fedavg.Worker(model, id=0, optimizer=optimizer, evaluate=score) as worker:
        for _ in worker.epochs(samples=1):
            for x in worker.batches([torch.tensor([-1.0 - 2 * rank])]):
                optimizer.zero_grad()
                model(x).backward()
                optimizer.step()
    print(line.weight.item())
    dist.destroy_process_group()"""


@pytest.mark.parametrize("exchange", ["parameters", "gradients"])
def test_two_ranks_are_one_site(exchange, start, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    configure(min_cell=1, exchange=exchange, give_up_after=60, best_by="loss", best_is="lowest")
    ranks = [start(sys.executable, "-c", RANK, rank, Path("meet").resolve()) for rank in (0, 1)]
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    scores = {"samples": 3, "loss": 4}
    with fedavg.Worker(model, id=1, optimizer=optimizer, evaluate=lambda: scores) as worker:
        for _ in worker.epochs(samples=1):
            for x in worker.batches([torch.tensor([-6.0])]):
                optimizer.zero_grad()
                model(x).backward()
                optimizer.step()
    assert [float(rank.communicate(timeout=60)[0]) for rank in ranks] == [8, 8]
    assert safe_open(FINAL, "pt").keys() == ["weight"]
    assert json.loads(Path("output/metrics_final.json").read_text())["loss"] == 3
