"""fedavg.simulate, on both back ends."""

import collections
import json
import math
import os
import sys
from pathlib import Path

import fedavg
import numpy
import pytest
import torch
from helpers import ROOT, error, run, run_json, write_config
from opacus.accountants import RDPAccountant
from simulated import CLIENTS, METHODS, SIZES, TEST, flat, make_data, make_model, records, simulate
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

BACKENDS = ["torch", "engine"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_is_fedavg_and_its_figures_are_the_tests(backend):
    model, seen = make_model(), []
    wanted = make_model(torch.float64)
    result = simulate(
        model=model, keys={"batch_size": 64}, backend=backend, processes=2, on_round=seen.append
    )
    for figures in seen:
        start, total, losses = flat(wanted), 0, 0
        for x, y in CLIENTS:
            loss = nn.functional.cross_entropy(wanted(x.double()), y)
            step = torch.cat([g.flatten() for g in torch.autograd.grad(loss, wanted.parameters())])
            total, losses = total + len(y) * (start - 0.1 * step), losses + len(y) * loss.item()
        nn.utils.vector_to_parameters(total / sum(SIZES), wanted.parameters())
        outputs = wanted(TEST[0].double()).detach()
        assert figures["accuracy"] == pytest.approx((outputs.argmax(1) == TEST[1]).double().mean())
        assert figures["loss"] == pytest.approx(
            nn.functional.cross_entropy(outputs, TEST[1]).item(), 1e-5
        )
        assert figures["training_loss"] == pytest.approx(losses / sum(SIZES), 1e-5)
    assert result.model is model and error(flat(model), flat(wanted)) < 1e-6
    assert [(r["round"], r["loss"]) for r in records(result, "test")] == [
        (i, pytest.approx(f["loss"])) for i, f in enumerate(seen)
    ]
    assert (len(seen), result.backend, result.directory) == (4, backend, "run")
    assert not Path("run/model_best.safetensors").exists()
    run("fedavg_inspect", "audit", "run")


@pytest.mark.parametrize(
    "keys",
    [
        {
            "optimizer": "adam",
            "learning_rate": 0.01,
            "client_fraction": 0.5,
            "lr_schedule": "cosine",
        },
        {"momentum": 0.9, "weight_decay": 0.01, "label_smoothing": 0.1, "clip_gradients": 0.5},
        {"strategy": "scaffold", "client_fraction": 0.5},
        {"strategy": "fedprox", "proximal_mu": 1, "local_epochs": 2},
        {"strategy": "fednova", "momentum": 0.5, "optimizer_state": "reset"},
        {"strategy": "fedyogi", "local_steps": 3, "partial_sums": True},
        {"local_tensors": ["3.*"]},
        {"target_accuracy": 0.4, "num_epochs": 30},
    ],
    ids=lambda keys: "-".join(keys),
)
def test_the_back_ends_agree(keys):
    ours, engines = (simulate(b, keys=keys, backend=b, processes=2) for b in BACKENDS)
    assert (
        error(flat(ours.model), flat(engines.model))
        < 1e-5
        < error(flat(ours.model), flat(make_model()))
    )
    assert records(ours, "test")[-1]["loss"] == pytest.approx(
        records(engines, "test")[-1]["loss"], 1e-5
    )
    assert records(ours, "test")[-1]["round"] == records(engines, "test")[-1]["round"] < 29


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_the_back_ends_agree_on_other_tasks(task):
    sets = [(x.numpy(), (x[:, :3] > 0).double().numpy()) for x, _ in [*CLIENTS, TEST]]
    ours, engines = (
        simulate(b, clients=sets[:-1], test=sets[-1], keys={"task": task}, backend=b)
        for b in BACKENDS
    )
    assert error(flat(ours.model), flat(engines.model)) < 1e-5
    for name in ["loss", "mse", "mae"] if task == "regression" else ["loss"]:
        assert records(ours, "test")[-1][name] == pytest.approx(
            records(engines, "test")[-1][name], 1e-5
        )


def test_the_engine_segments():
    x = torch.randn(12, 1, 3, 3, generator=torch.Generator().manual_seed(0))
    pair = x, (x[:, 0] > 0).long()
    keys = {"task": "segmentation", "loss": "cross_entropy", "num_epochs": 1}
    result = simulate(
        model=nn.Conv2d(1, 2, 1), clients=[pair], test=pair, keys=keys, backend="engine"
    )
    loss = nn.functional.cross_entropy(result.model(x), pair[1]).item()
    assert records(result, "test")[0]["loss"] == pytest.approx(loss, 1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_clients_can_train_alone(backend):
    result = simulate(keys={"exchange": "none"}, backend=backend, processes=2)
    assert [r["worker"] for r in records(result, "test")] == list(range(6))
    only = simulate("only", clients=CLIENTS[:1], backend=backend)
    assert torch.equal(fedavg.load("run/model_0_final.safetensors")["0.bias"], only.model[0].bias)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_number_of_processes_changes_no_bit(backend):
    keys = {"client_fraction": 0.5, "optimizer": "adam", "num_epochs": 8}
    found = []
    for processes in (1, 2, 5):
        model = make_model(dropout=0.3)
        state = torch.get_rng_state()
        found.append(
            flat(
                simulate(
                    f"run{processes}", model, keys=keys, backend=backend, processes=processes
                ).model
            )
        )
        assert torch.equal(torch.get_rng_state(), state) and model.training
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])


class Noisy(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + torch.randn_like(x), y


def test_auto_says_which_back_end_and_never_freezes_a_random_data_set(capsys):
    whole = TensorDataset(*make_data(60, 0))
    parts = [range(20), range(20, 60)]
    assert (
        simulate("a", clients=[Subset(whole, part) for part in parts], backend="auto").backend
        == "engine"
    )
    assert "on the engine" in capsys.readouterr().err
    simulate("b", clients=[whole[part] for part in parts], backend="engine")
    run("fedavg_inspect", "diff", "a/model_final.safetensors", "b/model_final.safetensors")
    noisy = [Subset(Noisy(*whole.tensors), part) for part in parts]
    assert simulate("c", clients=noisy, backend="auto").backend == "torch"
    assert "on PyTorch, since client 0 has a Subset" in capsys.readouterr().err
    with pytest.raises(fedavg.Error, match="the engine cannot run this, since client 0"):
        simulate("d", clients=noisy, backend="engine")
    lacking = nn.Sequential(nn.Linear(5, 3), nn.Softshrink())
    assert simulate("e", lacking, backend="auto").backend == "torch"
    assert "cannot be exported" in capsys.readouterr().err


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_function_tests_each_model_and_may_stop_the_run(backend):
    def test(model):
        assert not model.training and not torch.is_grad_enabled()
        return {"accuracy": 0.5, "size": flat(model).norm()}

    result = simulate(
        test=test, keys={"patience": 2, "num_epochs": 9}, backend=backend, processes=2
    )
    assert [r["accuracy"] for r in records(result, "test")] == [0.5] * 3
    assert records(result, "test")[-1]["size"] == pytest.approx(flat(result.model).norm().item())
    assert "size" in run("fedavg_report", "run")


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_goes_on_from_its_own_first_weights(backend):
    wanted = simulate("whole", backend=backend)
    simulate(keys={"num_epochs": 2}, backend=backend)
    other, seen = make_model(), []
    nn.init.zeros_(other[0].weight)
    simulate(model=other, backend=backend, on_round=seen.append)
    assert torch.equal(flat(other), flat(wanted.model))
    assert [figures["round"] for figures in seen] == [0, 1, 2, 3]


def scaled(factor, fails=False):
    class Scaled(fedavg.Method):
        def aggregate(self, server):
            assert not (fails and server.round == 2), "a fault"
            return {name: mean * factor for name, mean in server.mean.items()}

    return Scaled()


def test_a_changed_script_is_not_given_the_old_result():
    with pytest.raises(AssertionError, match="a fault"):
        simulate(method=scaled(0.9, fails=True), processes=2)
    simulate(method=scaled(0.9))
    simulate(method=scaled(0.9))
    tuned, relu = scaled(0.9), make_model()
    tuned.rate, relu[1] = 2, nn.ReLU()
    for change, message in [
        ({"method": scaled(0.8)}, "other code"),
        ({"test": CLIENTS[0]}, "another test"),
        ({"method": tuned}, r"Scaled, and not Scaled\(rate=2\)"),
        ({"model": relu}, "another model"),
        ({"clients": [(x + 1, y) for x, y in CLIENTS]}, "other data"),
        ({"keys": {"learning_rate": 1}}, "other settings"),
    ]:
        with pytest.raises(fedavg.Error, match=message):
            simulate(**{"method": scaled(0.9), **change})
    places = {
        fedavg.simulate(make_model(), CLIENTS, backend="torch", processes=1).directory
        for _ in range(2)
    }
    assert len(places) == 2


@pytest.mark.parametrize(
    "options, message",
    [
        (
            {"clients": [CLIENTS[0], (CLIENTS[1][0], CLIENTS[0][1])]},
            "client 1 has arrays of different lengths",
        ),
        ({"clients": [CLIENTS[0], (TEST[0][:0], TEST[1][:0])]}, "client 1 has no examples"),
        ({"clients": [DataLoader(TensorDataset(*TEST))]}, "client 0 has a DataLoader"),
        ({"clients": [(TEST[0], TEST[1] + 1)], "backend": "engine"}, "client 0 has the target 3"),
        ({"clients": [(TEST[0], TEST[1] / 2)]}, "the targets are floats"),
        ({"clients": [(TEST[0], TEST[1] / 2)], "backend": "engine"}, "the targets are floats"),
        ({"keys": {"num_partitions": 5}}, "there are 6 clients"),
        ({"keys": {"partition": "dirichlet"}}, "cannot honour partition"),
        ({"keys": {"model_name": "Resnet18"}}, "cannot honour model_name"),
        ({"keys": {"augment": ["flip"]}}, "augment: .* needs the engine"),
        ({"keys": {"patience": 2}, "test": None}, "evaluates nothing"),
        (
            {"keys": {"strategy": "scaffold", "optimizer": "adam"}, "backend": "engine"},
            "needs optimizer: sgd",
        ),
        (
            {
                "keys": {"learning_rate": 1e9, "task": "regression"},
                "clients": [(TEST[0], TEST[0][:, :3])],
                "test": None,
            },
            "diverged",
        ),
        ({"model": [numpy.zeros(2)], "test": None}, "needs a method with a train"),
        ({"backend": "jax"}, "backend is 'jax'"),
    ],
)
def test_bad_input_is_refused_by_name(options, message, monkeypatch):
    monkeypatch.setattr("fedavg._settings.were_read", False)
    with pytest.raises((fedavg.Error, TypeError), match=message):
        simulate(**options)


Pair = collections.namedtuple("Pair", "left right")


class AddsItsId(fedavg.Method):
    def train(self, model, client):
        first, pair = model
        return [first + client.id, Pair({"w": pair.left["w"] * 2}, pair.right)]


def test_a_tree_of_arrays_is_a_model():
    model = [numpy.zeros(2, "float32"), Pair({"w": numpy.ones(3)}, None)]
    simulate(model=model, test=None, method=AddsItsId(), keys={"weighting": "equal"}, processes=2)
    assert model[0].tolist() == [10, 10] and model[1].left["w"].tolist() == [16] * 3
    assert fedavg.load("run/model_final.safetensors").keys() == {"0", "1.left.w"}


def test_flax_and_optax_resume_and_give_the_same_in_other_processes():
    script = """
import jax, numpy, fedavg
from flax_mlp import WithOptax, network, optimizer, step
x = numpy.random.default_rng(0).normal(size=(12, 4)).astype("float32")
clients = [(x[:6], numpy.arange(6)), (x[6:], numpy.arange(6) + 3)]
def simulate(place, epochs, processes):
    params = network.init(jax.random.key(0), x)
    keys = {"shared_dir": place, "num_epochs": epochs}
    fedavg.simulate(params, clients, None, keys, method=WithOptax(), processes=processes)
    return jax.tree.leaves(params)
wanted = network.init(jax.random.key(0), x)
moments = [optimizer.init(wanted)] * 2
for _ in range(3):
    own, moments = zip(*(step(wanted, state, *data) for state, data in zip(moments, clients)))
    wanted = jax.tree.map(lambda a, b: (a + b) / 2, *own)
simulate("resumed", 1, 1)
results = simulate("resumed", 3, 1), simulate("apart", 3, 2), jax.tree.leaves(wanted)
for found, other, plain in zip(*results):
    assert isinstance(found, jax.Array) and (found == other).all()
    assert abs(found - plain).max() < 1e-5
"""
    run(sys.executable, "-c", script)


def test_ranks_share_a_simulation(start, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{os.environ['PYTHONPATH']}:{ROOT}/tests/oracle")
    script = "from simulated import *; run = simulate(processes=None, on_round=print)"
    script += "; print(flat(run.model).tolist())"
    ranks = [
        start(sys.executable, "-c", script, env=os.environ | {"RANK": "0", "WORLD_SIZE": "2"}),
        start(
            sys.executable,
            "-c",
            script,
            env=os.environ | {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
        ),
    ]
    first, second = (rank.communicate(timeout=120)[0].splitlines() for rank in ranks)
    assert len(first) == 5 and first[-1:] == second == [str(flat(simulate("one").model).tolist())]


def test_status_puts_many_clients_on_one_screen():
    simulate(clients=CLIENTS * 50, keys={"client_fraction": 0.01}, processes=3)
    lines = run("fedavg_status", "run").splitlines()
    assert "300 workers: finished" in lines[0] and "test after epoch 4" in lines[1]
    assert [line.split()[:2] for line in lines[2:]] == [
        [ids, "finished"] for ids in ("0-99", "100-199", "200-299")
    ]


def test_one_command_sweeps_and_one_reports():
    sweep = ["--sweep", "name=FedAvg,FedExP", "--sweep", "seed=0,1,2", "--set", "num_epochs=8"]
    table = run("fedavg_launch", *sweep, "--", sys.executable, ROOT / "examples" / "fedexp.py")
    finals = collections.defaultdict(list)
    for record in fedavg.history("runs"):
        if record["data"] == "test" and record["epoch"] == 8:
            finals[record["name"]].append(100 * record["accuracy"])
    report = run("fedavg_report", "runs", "--table", "text", "--figures", "figures")
    for name, values in finals.items():
        assert len(set(values)) == 3
        for text in (table, report):
            (row, *_) = (line.split() for line in text.splitlines() if line.startswith(f"  {name}"))
            assert row[1] == "3" and float(row[2]) == pytest.approx(numpy.mean(values), abs=0.06)
    (figure,) = Path("figures").glob("*test_accuracy*.svg")
    assert finals.keys() == {"FedAvg", "FedExP"} and all(
        name in figure.read_text() for name in finals
    )


def test_the_launcher_starts_as_many_of_a_workers_script_as_it_needs():
    Path("own_site.py").write_text("""
import numpy, fedavg
model = {"w": numpy.zeros(1)}
keys = {"shared_dir": "out", "num_partitions": 3, "num_epochs": 9}
with fedavg.Worker(model, None, settings=keys) as worker:
    for _ in worker.rounds(1):
        model["w"] += worker.id * fedavg.settings()["tags"]["step"]
""")
    run(
        "fedavg_launch",
        "--sweep",
        "tags.step=1,10",
        "--set",
        "num_epochs=2",
        "--",
        sys.executable,
        "own_site.py",
    )
    finals = [
        fedavg.load(f"out/tags.step={step}/model_final.safetensors")["w"].item() for step in (1, 10)
    ]
    assert finals == [2, 20]
    assert "KeyError" in run("fedavg_launch", "--", sys.executable, "own_site.py", status=1)
    assert "without taking part" in run("fedavg_launch", "--", "true", status=1)
    assert "unexpected argument" in run("fedavg_launch", "true", status=2)


class Steps(fedavg.Method):
    def train(self, model, client):
        model["counted"][client.id] += 1e6


def test_central_privacy_is_one_noised_sum_of_a_secret_poisson_draw():
    clients, rounds, rate, noise, clip = 8, 60, 0.2, 0.1, 2
    keys = {
        "privacy": "central",
        "privacy_noise": noise,
        "privacy_clip": clip,
        "client_fraction": rate,
    }
    keys |= {"num_epochs": rounds, "keep_rounds": "all"}

    def draws(place):
        model = {"counted": numpy.zeros(clients), "idle": numpy.zeros(4000)}
        simulate(
            place,
            model,
            [range(1 + id) for id in range(clients)],
            keys=keys,
            test=None,
            method=Steps(),
            processes=2,
        )
        models = [
            fedavg.load(f"{place}/model_{name}.safetensors")
            for name in ["init", *(f"combined_{r}" for r in range(rounds))]
        ]
        for before, after in zip(models, models[1:], strict=False):
            sums = {name: (after[name] - before[name]) * rate * clients / clip for name in after}
            assert sums["idle"].std() == pytest.approx(noise, 0.1)
            assert all(min(abs(value), abs(value - 1)) < 0.7 for value in sums["counted"])
            yield (sums["counted"] > 0.5).tolist()

    first, second = list(draws("run")), list(draws("again"))
    sizes = [sum(draw) for draw in first + second]
    assert first != second and 0 in sizes and max(sizes) >= 3
    assert abs(numpy.mean(sizes) - rate * clients) < 6 * math.sqrt(clients * rate / len(sizes))
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, rounds)]
    final = json.loads(Path("run/metrics_final.json").read_text())
    assert final["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5), 1e-3)
    header = Path("run/model_final.safetensors").read_bytes()[:2000]
    assert b"epsilon" in header and b"contributors" not in header and b"worker" not in header
    with pytest.raises(fedavg.Error, match="for simulations alone"):
        fedavg.Worker(make_model(), None, id=0, settings={"shared_dir": "real", **keys})


def test_central_privacy_has_the_papers_budget_and_stops_at_it():
    write_config(
        shared_dir="x",
        privacy="central",
        privacy_noise=1,
        num_partitions=1000,
        client_fraction=0.05,
        num_epochs=1500,
    )
    budget = run_json("fedavg_privacy", "budget", "-c", "config.yml")
    assert budget["epsilon"] == pytest.approx(15.1, abs=0.05)
    keys = {"privacy": "central", "privacy_epsilon": 5, "client_fraction": 0.5}
    for epochs in (4, 9):
        last = records(
            simulate(keys=keys | {"num_epochs": epochs}, backend="engine", processes=2), "test"
        )[-1]
        assert last["epoch"] == 4 and last["epsilon"] == pytest.approx(5, 1e-4)


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1)], ids=str)
def test_a_last_activation_changes_no_loss(ending):
    losses = [
        simulate(
            f"{backend}{len(more)}", nn.Sequential(make_model(), *more), backend=backend
        ).history[-1]["loss"]
        for backend, more in [("torch", []), ("torch", [ending]), ("engine", [ending])]
    ]
    assert losses == pytest.approx(losses[:1] * 3, rel=1e-4)


def test_a_key_that_a_train_leaves_unread_is_named(capsys):
    simulate(method=METHODS["FedDyn"], keys={"weight_decay": 0.1})
    assert "fedavg: weight_decay will have no effect" in capsys.readouterr().err


@pytest.mark.parametrize("names", [["fit"], ["train", "agregate"]])
def test_a_misnamed_hook_is_refused(names):
    with pytest.raises(TypeError, match=f"nothing would call Mine.{names[-1]}"):
        simulate(method=type("Mine", (fedavg.Method,), dict.fromkeys(names, print))())
