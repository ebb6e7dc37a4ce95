"""fedavg.Method, in a simulation and at sites."""

import copy
import os
import random
import signal
import sys
import time
from pathlib import Path

import fedavg
import numpy
import pytest
import simulated
import torch
from helpers import error, run, side_by_side, wait_for
from simulated import CLIENTS, METHODS, SETTINGS, SIZES, flat, make_model, records, simulate
from torch.nn.functional import cross_entropy

RATE, STEPS, ROUNDS = 0.1, 3, 6


def features(w, x):
    return torch.tanh(x.double() @ w[:40].view(8, 5).T + w[40:48])


def logits(w, x):
    return features(w, x) @ w[48:72].view(3, 8).T + w[72:]


def descend(w, id, extra=lambda w, x: 0):
    x, y = CLIENTS[id]
    for _ in range(STEPS):
        w = w - RATE * torch.func.grad(lambda v: cross_entropy(logits(v, x), y) + extra(v, x))(w)
    return w


def feddyn(w, cohorts, alpha=0.1):
    g, h = [0 * w] * len(CLIENTS), 0 * w
    for cohort in cohorts:
        own = []
        for k in cohort:
            own.append(
                descend(w, k, lambda v, _, k=k, w=w: alpha / 2 * (v - w).square().sum() - g[k] @ v)
            )
            g[k] = g[k] - alpha * (own[-1] - w)
        h = h - alpha / len(CLIENTS) * sum(v - w for v in own)
        w = sum(own) / len(own) - h / alpha
    return w, {}


def fedexp(w, cohorts, epsilon=1e-3):
    rates = []
    for cohort in cohorts:
        deltas = [w - descend(w, k) for k in cohort]
        mean = sum(deltas) / len(deltas)
        rates.append(
            max(1, sum(d @ d for d in deltas) / (2 * len(deltas) * (mean @ mean + epsilon)))
        )
        w = w - rates[-1] * mean
    assert max(rates) > 1.1
    return w, {}


def ditto(w, cohorts, pull=0.5):
    own = {}
    for cohort in cohorts:
        for k in cohort:
            own[k] = descend(own.get(k, w), k, lambda v, _, w=w: pull / 2 * (v - w).square().sum())
        w = sum(descend(w, k) for k in cohort) / len(cohort)
    return w, own


def moon(w, cohorts, mu=2, tau=0.5):
    def likeness(a, b):
        return ((a * b).sum(1) / a.norm(dim=1) / b.norm(dim=1) / tau).exp()

    last = {}
    for cohort in cohorts:
        for k in cohort:

            def contrast(v, x, w=w, before=last.get(k, w)):  # noqa: B008
                near, far = (likeness(features(v, x), features(u, x)) for u in (w, before))
                return -mu * (near / (near + far)).log().mean()

            last[k] = descend(w, k, contrast)
        w = sum(last[k] for k in cohort) / len(cohort)
    return w, last


def saved_vector(id, place="run"):
    newest = max(
        Path(place, "state").glob(f"worker_{id}_*"), key=lambda p: int(p.stem.split("_")[2])
    )
    return torch.cat([t.flatten() for name, t in fedavg.load(newest).items() if name != "tree"])


@pytest.mark.parametrize("paper", [feddyn, fedexp, ditto, moon])
def test_an_example_matches_a_plain_loop_from_its_paper(paper):
    method = next(method for name, method in METHODS.items() if name.lower() == paper.__name__)
    keys = {"num_epochs": ROUNDS * STEPS, "local_epochs": STEPS, "batch_size": 64}
    keys |= {"client_fraction": 0.5, "weighting": "equal"}
    result = simulate(model=make_model(torch.float64), keys=keys, method=method, processes=2)
    trained = records(result, "training")
    cohorts = [[r["worker"] for r in trained if r["round"] == round] for round in range(ROUNDS)]
    assert {len(cohort) for cohort in cohorts} == {3}
    wanted, own = paper(flat(make_model(torch.float64)), cohorts)
    assert error(flat(result.model), wanted) < 1e-12
    for id, vector in own.items():
        assert error(saved_vector(id), vector) < 1e-12


def children_of(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@pytest.mark.parametrize("name", METHODS)
def test_an_example_gives_the_same_bits_when_killed_at_random(name, start):
    wanted, chance = simulated.long_run(name, "calm", 1), random.Random(name)
    process = start(sys.executable, simulated.__file__, name, "run", 2)
    for round in sorted(chance.sample(range(25), 4)):
        wait_for(f"run/metrics_{round}.json")
        time.sleep(chance.random() / 100)
        while not (children := children_of(process.pid)):
            assert process.poll() is None
        os.kill(chance.choice(children), signal.SIGKILL)
    process.kill()
    assert process.wait() == -signal.SIGKILL and not Path("run/model_final.safetensors").exists()
    found = simulated.long_run(name, "run", 3)
    assert torch.equal(flat(found.model), flat(wanted.model))
    assert [r["loss"] for r in records(found, "test")] == [
        r["loss"] for r in records(wanted, "test")
    ]


class Mixed(fedavg.Method):
    """It uses all that a method may under masks."""

    def train(self, model, client):
        super().train(model, client)
        client.state["turns"] = client.state.get("turns", 0) + 1
        model[0].bias.data += client.server_state.get("push", 0)
        client.send(
            big=1e9 + client.id,
            parts={"w": model[0].weight, "n": numpy.array([client.state["turns"], -1])},
        )

    def aggregate(self, server):
        server.state["push"] = server.sums["parts"]["w"].mean() / 100
        server.log(big=server.sums["big"], turns=server.sums["parts"]["n"][0], clients=server.count)
        return {name: mean + (mean - server.parent[name]) / 2 for name, mean in server.mean.items()}


def masks(ids, folder=lambda id: "home"):
    keys = {name: run("fedavg_privacy", "keygen", name).strip() for name in set(map(folder, ids))}
    Path("roster").write_text("".join(f"{id} {keys[folder(id)]}\n" for id in ids))
    return {"secure_aggregation": True, "roster": "roster", "private_dir": folder(0)}


@pytest.mark.parametrize("way", ["partial_sums", "masks", "int8"])
def test_sums_and_state_go_through_the_pipeline(way):
    keys = {"partial_sums": {"partial_sums": True}, "int8": {"compression": "int8"}}.get(
        way
    ) or masks(range(6))
    plain = simulate("plain", method=Mixed())
    result = simulate(keys=keys, method=Mixed(), processes=2)
    assert error(flat(result.model), flat(plain.model)) < 1e-6
    logged = [(r["big"], r["turns"], r["clients"]) for r in records(result, "test")]
    assert logged == [(6e9 + 15, 6 * (round + 1), 6) for round in range(4)]
    if way == "masks":
        for path in [
            *Path("run/state").glob("*.safetensors"),
            *Path("run/masks").glob("*.safetensors"),
        ]:
            assert not any(name.startswith("sent.") for name in fedavg.load(path))


@pytest.mark.parametrize("masked", [False, True])
def test_the_same_class_runs_at_real_sites(masked):
    keys = masks(range(3), lambda id: f"home{id}") if masked else {}
    wanted = simulate("plain", clients=CLIENTS[:3], method=Mixed())
    models = [make_model() for _ in range(3)]

    def site(id):
        settings = {
            **SETTINGS,
            **keys,
            "shared_dir": "run",
            "num_partitions": 3,
            "private_dir": f"home{id}",
        }
        with fedavg.Worker(models[id], None, id=id, settings=settings, method=Mixed()) as worker:
            with pytest.raises(fedavg.Error, match=r"call run\(data\)"):
                next(worker.epochs(1))
            worker.run(CLIENTS[id])
            assert worker.round is None

    side_by_side(site, range(3))
    for model in models:
        assert error(flat(model), flat(wanted.model)) <= (1e-6 if masked else 0)
    assert [r["turns"] for r in fedavg.history("run") if "turns" in r] == [3, 6, 9, 12]


class Counting(fedavg.Method):
    def aggregate(self, server):
        server.state["rounds"] = server.state.get("rounds", 0) + 1
        return {"w": server.mean["w"] * 0 + server.state["rounds"]}


def test_the_servers_state_outlives_its_leader_and_goes_into_a_branch():
    def site(id, place="run", **more):
        model = {"w": numpy.zeros(2)}
        keys = {
            "shared_dir": place,
            "num_partitions": 2,
            "num_epochs": 5,
            "min_workers": 1,
            "worker_timeout": 1,
        }
        with fedavg.Worker(model, None, id=id, settings=keys | more, method=Counting()) as worker:
            while worker.round is not None and (id, worker.round) != (0, 2):
                worker.exchange(1)
        return model["w"][0]

    assert side_by_side(site, range(2)) == [2, 5]
    assert site(1, "branch", num_epochs=7, branch_from="run/model_final.safetensors") == 7


class Krum(fedavg.Method):
    needs_updates = True

    def aggregate(self, server):
        assert [(u.worker, u.samples) for u in server.updates] == list(enumerate(SIZES))
        rows = torch.stack(
            [torch.cat([t.flatten() for t in u.tensors.values()]) for u in server.updates]
        )
        scores = torch.cdist(rows, rows).square().sort().values[:, 1:4].sum(1)
        return server.updates[scores.argmin()].tensors


@pytest.mark.parametrize("backend", ["torch", "engine"])
def test_krum_written_as_a_method_is_krum(backend):
    built_in = simulate("built_in", keys={"strategy": "krum"}, backend=backend)
    result = simulate(method=Krum(), backend=backend, processes=2)
    assert torch.equal(flat(result.model), flat(built_in.model))


class InTurn(fedavg.Method):
    def select(self, server):
        first = server.state["next"] = server.state.get("next", -2) + 2
        server.log(first=first)
        return [first % 6, (first + 3) % 6][: 1 + server.round % 2]


@pytest.mark.parametrize("backend, keys", [("torch", {}), ("engine", {"partial_sums": True})])
def test_select_chooses_each_rounds_clients(backend, keys):
    result = simulate(
        method=InTurn(), backend=backend, processes=2, keys=keys | {"keep_rounds": "all"}
    )
    taken = sorted((r["round"], r["worker"]) for r in records(result, "training"))
    assert taken == [(0, 0), (1, 2), (1, 5), (2, 4), (3, 0), (3, 3)]
    run("fedavg_inspect", "audit", "run")


class Idle(fedavg.Method):
    def train(self, model, client):
        pass


def method(**functions):
    return type("Mine", (fedavg.Method,), functions)()


@pytest.mark.parametrize(
    "given, keys, message",
    [
        (Krum(), {"partial_sums": True}, "needs_updates needs each site's update"),
        (Mixed(), {"strategy": "fedadam"}, "aggregate cannot be combined with strategy: fedadam"),
        (InTurn(), {"strategy": "median"}, "a method's select"),
        (Mixed(), {"privacy": "central", "privacy_noise": 1}, r"send\(\) cannot be combined"),
        (Idle(), {"strategy": "fedprox"}, "train took none"),
        (Idle(), {"exchange": "gradients"}, "exchange: gradients needs the engine"),
        (method(select=lambda *_: [0, 6]), {}, "ids from 0 to 5"),
        (method(select=lambda *_: []), {}, "ids from 0 to 5"),
        (method(aggregate=lambda *_: None), {}, "must give a dict"),
        (method(aggregate=lambda *_: {}), {}, "has left out '0.bias'"),
        (method(aggregate=lambda _, s: s.mean | {"0.bias": 0}), {}, r"gave \[\] for 0.bias"),
        (method(aggregate=lambda _, s: {k: t / 0 for k, t in s.mean.items()}), {}, "not published"),
        (method(aggregate=lambda _, s: s.updates), {}, "needs_updates"),
        (method(aggregate=lambda _, s: s.sums["x"]), {}, "no client has sent 'x'"),
        (method(train=lambda _, m, c: c.state.update(m=copy.deepcopy(m))), {}, "cannot be saved"),
        (method(train=lambda _, m, c: c.send(x=float("nan"))), {}, "diverged"),
        (method(train=lambda _, m, c: 0.3), {}, "in place"),
        (Idle, {}, "an object of a subclass"),
    ],
)
def test_a_faulty_method_is_refused_by_name(given, keys, message):
    with pytest.raises((fedavg.Error, TypeError, KeyError, AttributeError), match=message):
        simulate(method=given, keys=keys)


def test_no_client_finds_what_another_has_left():
    class Untidy(fedavg.Method):
        def train(self, model, client):
            assert model.training and model[0].weight.requires_grad and model[3].weight.grad is None
            assert client.server_state.get("seen", torch.zeros(1)).item() == client.round
            client.server_state.get("seen", torch.zeros(1)).add_(1)
            assert client.state.get("id", client.id) == client.id
            client.state["id"] = client.id
            model[0].requires_grad_(False)
            model.eval()
            super().train(model, client)

        def aggregate(self, server):
            server.state["seen"] = torch.tensor([server.round + 1.0])
            return server.mean

    assert len(records(simulate(method=Untidy()), "test")) == 4
