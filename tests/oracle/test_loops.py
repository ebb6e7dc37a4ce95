"""Loops as people write them. Each gives the scheme's result, or is refused."""

import copy
from pathlib import Path
from types import SimpleNamespace

import fedavg
import numpy as np
import pytest
import torch
from helpers import run, side_by_side, write_config
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, SubsetRandomSampler

FINAL = "output/model_final.safetensors"
pytestmark = pytest.mark.filterwarnings("ignore:the loop was left")


def configure(**keys):
    common = {"shared_dir": "output", "num_partitions": 2, "num_epochs": 2, "give_up_after": 20}
    write_config(**common | keys)


def line():
    model = nn.Sequential(nn.Linear(2, 1, bias=False))
    nn.init.zeros_(model[0].weight)
    return model


def as_it_is(model, optimizer):
    return model, optimizer


def checkpointed(model, optimizer):
    return nn.Sequential(checkpoint_wrapper(model[0])), optimizer


def through_fabric(model, optimizer):
    import lightning

    return lightning.Fabric(accelerator="cpu").setup(model, optimizer)


def through_accelerate(model, optimizer):
    import accelerate

    return accelerate.Accelerator(cpu=True).prepare(model, optimizer)


class Sharp(torch.optim.Optimizer):
    """Steps as SAM does, through an optimizer inside it."""

    def __init__(self, inner):
        super().__init__(inner.param_groups, inner.defaults)
        self.inner = inner

    def second_step(self):
        self.inner.step()


class Derived(torch.optim.SGD):
    def step(self):
        super().step()


def pull(own, wrap=as_it_is, step=lambda optimizer, _: optimizer.step(), **options):
    """Site i moves weight i towards 1."""
    model = line()
    model, optimizer = wrap(model, torch.optim.SGD(model.parameters(), 0.05))
    with fedavg.Worker(model, id=own, optimizer=optimizer, **options) as worker:
        for _ in worker.epochs(samples=10):
            for _ in worker.batches(range(10)):
                model.zero_grad()
                (model(torch.eye(2)[own]) - 1).square().sum().backward()
                step(optimizer, model)
    return next(model.parameters()).detach()


SCHEMES = [
    {"strategy": "fedprox", "proximal_mu": 9},
    {"strategy": "scaffold"},
    {"exchange": "gradients"},
]
WAYS = {
    "checkpoint_wrapper": {"wrap": checkpointed, "share": "trainable"},
    "fabric": {"wrap": through_fabric, "share": "trainable"},
    "accelerate": {"wrap": through_accelerate},
    "sam": {"wrap": lambda m, o: (m, Sharp(o)), "step": lambda o, _: o.second_step()},
    "subclass": {"wrap": lambda m, _: (m, Derived(m.parameters(), 0.05))},
}


@pytest.mark.parametrize("keys", SCHEMES, ids=str)
@pytest.mark.parametrize("way", WAYS)
def test_a_wrapped_model_or_optimizer_runs_the_same_scheme(way, keys):
    WAYS[way].get("wrap")(model := line(), torch.optim.SGD(model.parameters()))  # Its imports.
    ends = []
    for folder, settings, options in ("a", {}, {}), ("b", keys, {}), ("c", keys, WAYS[way]):
        configure(shared_dir=folder, **settings)
        ends.append(side_by_side(lambda own, given=options: pull(own, **given), [0, 1])[0])
    assert torch.equal(ends[2], ends[1]) and not torch.allclose(ends[2], ends[0], atol=1e-3)
    assert list(fedavg.load("c/model_final.safetensors")) == ["0.weight"]


def test_fedprox_reaches_an_optimizer_that_is_made_anew():
    def anew(_, model):
        torch.optim.SGD(model.parameters(), 0.05).step()

    configure(strategy="fedprox", proximal_mu=18, num_epochs=1)
    ends = side_by_side(lambda own: pull(own, step=anew), [0, 1])
    torch.testing.assert_close(ends[0], torch.full((1, 2), 0.05))


def by_hand(_, model):
    model[0].weight.data -= 0.05 * model[0].weight.grad


def through_a_master_copy(model, _):
    master = model[0].weight.detach().clone()
    model[0].weight.register_hook(lambda gradient: setattr(master, "grad", gradient))
    return model, torch.optim.SGD([master], 0.05)


def on_a_copy(_, model):
    twin = copy.deepcopy(model)
    twin(torch.ones(2)).backward()
    torch.optim.SGD(twin.parameters(), 0.05).step()


def with_a_loose_scheduler(model, optimizer):
    lr_scheduler.StepLR(optimizer, 1)
    return model, optimizer


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ({"strategy": "fedprox"}, {"step": by_hand}, "0.weight was trained without one"),
        ({"strategy": "fedprox", "local_steps": 2}, {"step": by_hand}, "trained without one"),
        ({"strategy": "fedadam", "proximal_mu": 1}, {"step": by_hand}, "trained without one"),
        ({}, {"wrap": through_a_master_copy}, "not in the model"),
        ({}, {"step": on_a_copy}, "not a copy of it"),
        ({}, {"wrap": with_a_loose_scheduler}, r"keep=\[scheduler\]"),
    ],
)
def test_a_loop_that_escapes_the_scheme_publishes_nothing(keys, options, words):
    configure(num_partitions=1, **keys)
    with pytest.raises(fedavg.Error, match=words):
        pull(0, **options)
    assert not list(Path("output").glob("model_0_*"))


@pytest.mark.parametrize(
    ("keys", "way", "words"),
    [
        ({"local_steps": 9}, "two loaders", "one loop over batches"),
        ({"local_steps": 9}, "read ahead", "do not read ahead"),
        ({}, "listed epochs", "without any training"),
    ],
)
def test_the_iterators_cannot_be_left_behind(keys, way, words):
    configure(num_partitions=1, **keys)
    optimizer = torch.optim.SGD((model := line()).parameters(), 0.1)
    with (
        pytest.raises(fedavg.Error, match=words),
        fedavg.Worker(model, id=0, optimizer=optimizer) as worker,
    ):
        for _ in (list if way == "listed epochs" else iter)(worker.epochs(samples=1)):
            for _ in range(1 + (way == "two loaders")):
                for _ in (list if way == "read ahead" else iter)(worker.batches(range(3))):
                    optimizer.step()
    assert not list(Path("output").glob("model_0_*"))


@pytest.mark.parametrize("reloads", [False, True])
def test_a_copy_must_start_from_the_combined_model(reloads):
    def site(own):
        model, local = line(), line()
        with fedavg.Worker(model, id=own) as worker:
            for _ in worker.epochs(samples=1):
                if reloads:
                    local.load_state_dict(model.state_dict())
                local[0].weight.grad = torch.eye(2)[own : own + 1]
                torch.optim.SGD(local.parameters(), 1).step()
                model.load_state_dict(local.state_dict())
        return model[0].weight.tolist()

    configure()
    if reloads:
        assert side_by_side(site, [0, 1]) == [[[-1, -1]]] * 2
    else:
        with pytest.raises(fedavg.Error, match="did not start from the combined model"):
            side_by_side(site, [0, 1])


def test_the_statistics_of_a_frozen_batch_norm_are_in_the_final_model():
    def site(own):
        model = nn.Sequential(nn.BatchNorm1d(1, momentum=1).requires_grad_(False), nn.Linear(1, 1))
        with fedavg.Worker(model, id=own, share="trainable") as worker:
            for _ in worker.epochs(samples=8):
                model(torch.full((8, 1), 5.0 + own))
        return model[0].running_mean

    configure()
    assert side_by_side(site, [0, 1]) == [5.5, 5.5] and fedavg.load(FINAL)["0.running_mean"] == 5.5


@pytest.mark.parametrize("name", ["0.weight", "0.centre"])
@pytest.mark.parametrize("is_local", [False, True])
def test_what_else_changes_must_be_shared_or_local(name, is_local):
    model = nn.Sequential(nn.Linear(99, 99).requires_grad_(False), nn.Linear(1, 1))
    model[0].register_buffer("centre", torch.zeros(()))

    def train():
        with fedavg.Worker(model, id=0, share="trainable") as worker:
            for _ in worker.epochs(samples=1):
                model.state_dict()[name].data += 1e-3

    configure(num_partitions=1, local_tensors=[name] * is_local)
    if is_local:
        train()
    else:
        with pytest.raises(fedavg.Error, match=f"{name} changes in training"):
            train()


def test_sites_must_agree():
    configure()
    facts = {"classes": ["a", "b"], "scale": 8, "kinds": {2, 1}}
    with fedavg.Worker(line(), id=0, agree=facts):
        fedavg.Worker(line(), id=1, agree=facts | {"scale": np.float32(8)}).leave()
        with pytest.raises(fedavg.Error, match=r'classes is \["a", "b"\] there and \["b", "a"\]'):
            fedavg.Worker(line(), id=1, agree=facts | {"classes": ["b", "a"]})
        with pytest.raises(fedavg.Error, match=r"agree is .* there and \[\] here"):
            fedavg.Worker(line(), id=1)


def test_sites_must_agree_on_their_adapters():
    import peft

    def adapted(**keys):
        return peft.get_peft_model(line(), peft.LoraConfig(r=1, target_modules=["0"], **keys))

    configure()
    with fedavg.Worker(adapted(lora_alpha=8), id=0, share="trainable"):
        fedavg.Worker(adapted(lora_alpha=8, lora_dropout=0.1), id=1, share="trainable").leave()
        with pytest.raises(fedavg.Error, match="lora_alpha is 8 there and 64 here"):
            fedavg.Worker(adapted(lora_alpha=64), id=1, share="trainable")


@pytest.mark.parametrize("writes_back", [False, True])
def test_a_result_that_is_never_written_back_is_remarked(writes_back, recwarn):
    configure(num_partitions=1)
    arrays = {"w": np.zeros(2)}
    with fedavg.Worker(arrays, id=0) as worker:
        for _ in worker.epochs(samples=1):
            (arrays if writes_back else {})["w"] = arrays["w"] + 1
    assert any("looks like the first" in str(each.message) for each in recwarn) != writes_back


def test_counts_in_a_dict_are_refused():
    configure()
    arrays = {"classes": np.arange(3), "counts": np.zeros(3000, "int64")}
    with (
        pytest.raises(fedavg.Error, match="counts holds whole numbers"),
        fedavg.Worker(arrays, id=0) as worker,
    ):
        for _ in worker.epochs(samples=1):
            arrays["counts"][7] += 1


@pytest.mark.parametrize("keys", [{}, {"local_steps": 2}, {"local_epochs": 2}], ids=str)
@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("kind", ["lambda", "chain"])
def test_a_schedule_follows_the_run_when_the_site_is_not_drawn(kind, per_step, keys):
    def site(own):
        model, rates = line(), {}
        optimizer = torch.optim.SGD(model.parameters(), 1)
        if kind == "lambda":
            scheduler = lr_scheduler.LambdaLR(optimizer, lambda count: 0.9**count)
        else:
            scheduler = lr_scheduler.ChainedScheduler([lr_scheduler.ExponentialLR(optimizer, 0.9)])
        with fedavg.Worker(model, id=own, optimizer=optimizer, keep=[scheduler]) as worker:
            for epoch in worker.epochs(samples=4):
                for step in worker.batches(range(4)):
                    rates[epoch, step] = optimizer.param_groups[0]["lr"]
                    optimizer.step()
                    if per_step:
                        scheduler.step()
                if not per_step:
                    scheduler.step()
        return rates

    configure(num_partitions=4, client_fraction=0.5, num_epochs=8, **keys)
    sites = side_by_side(site, range(4))
    assert sum(map(len, sites)) == 8 * 4 * 2 and not all((0, 0) in rates for rates in sites)
    for rates in sites:
        wanted = {(e, s): 0.9 ** (4 * e + s if per_step else e) for e, s in rates}
        assert rates == pytest.approx(wanted)


def test_what_was_unfrozen_stays_so_after_a_restart():
    def train(folder, last=None):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1))
        optimizer = torch.optim.Adam(model[1].parameters())
        with fedavg.Worker(model, id=0, optimizer=optimizer, settings={"shared_dir": folder}) as w:
            for epoch in w.epochs(samples=1):
                if epoch == last:
                    break
                if epoch == 1:
                    optimizer.add_param_group({"params": model[0].requires_grad_().parameters()})
                optimizer.zero_grad()
                model(torch.ones(2)).backward()
                optimizer.step()
        return model.state_dict()

    configure(num_partitions=1, num_epochs=4)
    train("output", last=2)
    torch.testing.assert_close(train("output"), train("calm"), rtol=0, atol=0)


def weights_in_records(folder="output"):
    return [row["samples"] for row in fedavg.history(folder) if row["data"] == "training"]


def test_a_sites_weight_goes_by_its_sampler_and_grows_with_its_data():
    def train(samples):
        with fedavg.Worker({"x": np.zeros(1)}, id=0) as worker:
            for epoch in worker.epochs(samples):
                sampler = SubsetRandomSampler(range(10 + 10 * epoch))
                list(worker.batches(DataLoader(range(100), 5, sampler=sampler)))

    configure(num_partitions=1)
    with pytest.raises(fedavg.Error, match="give samples=10"):
        train(100)
    train(10)
    assert weights_in_records() == [10, 20]
    configure(num_partitions=1, local_steps=2, shared_dir="in_step")
    with pytest.raises(fedavg.Error, match="have 2 steps, and this worker now has 4"):
        train(10)


def test_a_loader_with_more_than_it_says_is_not_cut():
    class Growing(list):
        def __len__(self):
            return 2

    configure(num_partitions=1)
    with fedavg.Worker({"x": np.zeros(1)}, id=0) as worker:
        next(worker.epochs(samples=1))
        with pytest.raises(fedavg.Error, match="give steps=0"):
            list(worker.batches(Growing(range(3))))
        assert list(worker.batches(Growing(range(3)), steps=0)) == [0, 1, 2]


def test_a_dataset_has_the_workers_settings():
    run("fedavg_data", "generate", "data.tar", "--pictures", 60, "--size", 4)
    configure(data_path="data.tar", validation_fraction=0)
    settings = {"num_partitions": 3, "image_size": 4}
    data = fedavg.Dataset("config.yml", 2, settings=settings)
    assert len(data) == 20 and data[0][0].shape == (3, 4, 4)
    alike = fedavg.Dataset(
        None, 2, settings=settings | {"data_path": "data.tar", "validation_fraction": 0}
    )
    assert alike.targets == data.targets
    with fedavg.Worker(line(), id=0) as worker:
        next(worker.epochs(samples=20))
        with pytest.raises(fedavg.Error, match="num_partitions: 2, but its fedavg.Dataset has 3"):
            list(worker.batches(DataLoader(data)))


def test_state_goes_to_the_ranks_own_device():
    from fedavg import _tree

    tree = ["tensor", "kept.0", [0], "cuda:0"]
    for devices in ["meta"], ["cpu"]:
        assert str(_tree.decode(tree, {"kept.0": torch.ones(1)}, devices).device) == devices[0]


def test_the_generator_of_every_device_is_kept(monkeypatch):
    from fedavg._random import Randomness

    devices = [torch.Generator(), torch.Generator()]
    cuda = SimpleNamespace(
        is_initialized=lambda: True, current_device=lambda: 0, default_generators=devices
    )
    monkeypatch.setattr(torch, "cuda", cuda)
    with Randomness([]).undisturbed():
        drawn = torch.rand(1, generator=devices[1])
    assert torch.rand(1, generator=devices[1]) == drawn
