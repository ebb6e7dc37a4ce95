"""Whole runs against short, independent versions of each scheme.

Each worker's batch is its whole partition, so the order of the pictures does not matter. A scheme
that needs several steps in an epoch gets a set of identical copies of one picture for each class,
and one class for each worker. The workers are fedavg_worker, Python loops, or some of each.
"""

import copy
import json
import math
import struct
import tarfile
from pathlib import Path

import fedavg
import numpy as np
import pytest
import torch
from helpers import error, read_pack, run, run_json, side_by_side, write_config
from pictures import normalized
from reference import make_model
from safetensors.torch import load_file

LAYERS = [
    {"conv": {"channels": 6}},
    "tanh",
    "flatten",
    {"linear": {"features": 12}},
    "tanh",
    "linear",
]
WORKERS, ROUNDS, RATE, STEPS = 5, 3, 0.1, 4
MODEL = make_model("custom", WORKERS, 6, LAYERS).double()
SHAPES = {name: weight.shape for name, weight in MODEL.named_parameters()}


def flat(path):
    tensors = load_file(path)
    return torch.cat([tensors[name].double().flatten() for name in SHAPES])


def pieces(vector):
    parts = vector.split([shape.numel() for shape in SHAPES.values()])
    return [part.view(shape) for part, shape in zip(parts, SHAPES.values(), strict=True)]


def gradient(weights, data):
    weights = weights.clone().requires_grad_()
    logits = torch.func.functional_call(
        MODEL, dict(zip(SHAPES, pieces(weights), strict=True)), data[0]
    )
    return torch.autograd.grad(torch.nn.functional.cross_entropy(logits, data[1]), weights)[0]


IN_PYTHON = {"engine": [], "python": range(WORKERS), "both": [0, 3]}


def train_in_python(own, data, keys):
    model = copy.deepcopy(MODEL).float()
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=keys.get("momentum", 0))
    batches = (side.split(keys.get("batch_size", 64)) for side in (data[0].float(), data[1]))
    loader = list(zip(*batches, strict=True))
    with fedavg.Worker(model, id=own, optimizer=optimizer) as worker:
        for _ in worker.epochs(samples=len(data[1])):
            for images, labels in worker.batches(loader):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).double()


def launch(kind="engine", **keys):
    """Returns the initial model, the final one, and each worker's pictures and labels."""
    common = {"data_path": "data.tar", "model_name": "custom", "layers": LAYERS, "image_size": 6}
    common |= {"num_partitions": WORKERS, "optimizer": "sgd", "learning_rate": RATE}
    write_config(**common, validation_fraction=0, keep_rounds="all", give_up_after=20, **keys)
    is_own = keys.get("partition") == "own"
    if is_own:
        shares = [read_pack(f"site{own}.tar") for own in range(WORKERS)]
    else:
        pixels, labels = read_pack("data.tar")
        parts = run_json("fedavg_data", "partitions", "--indices")["parts"][:WORKERS]
        shares = [(pixels[part["indices"]], labels[part["indices"]]) for part in parts]
    data = [(normalized(pixels).double(), labels) for pixels, labels in shares]

    def site(own):
        if own in IN_PYTHON[kind]:
            return train_in_python(own, data[own], keys)
        return run("fedavg_worker", "--id", own, *[f"--set=data_path=site{own}.tar"] * is_own)

    ends = side_by_side(site, range(WORKERS))
    final = flat("output/model_final.safetensors")
    assert all(torch.equal(ends[own], final) for own in IN_PYTHON[kind])
    return flat("output/model_init.safetensors"), final, data


def generate(pictures):
    run(
        "fedavg_data",
        "generate",
        "data.tar",
        "--pictures",
        pictures,
        "--classes",
        WORKERS,
        "--size",
        6,
    )


def launch_strategy(name, kind="engine", **keys):
    generate(150)
    keys |= {"partition": "sizes", "partition_sizes": [1, 2, 3, 4, 5], "local_epochs": 2}
    return launch(kind, strategy=name, num_epochs=2 * ROUNDS, **keys)


SERVER = {
    "server_learning_rate": 0.05,
    "server_momentum": 0.8,
    "server_beta2": 0.9,
    "server_tau": 0.01,
}


@pytest.mark.parametrize("kind", IN_PYTHON)
@pytest.mark.parametrize(
    "name",
    [
        "fedavg",
        "equal",
        "fedavgm",
        "nesterov",
        "fedadam",
        "fedyogi",
        "fedadagrad",
        "fedprox",
        "scaffold",
        "median",
        "trimmed_mean",
        "krum",
    ],
)
def test_strategies(name, kind):
    keys = {
        "weighting": "equal" if name == "equal" else "samples",
        "server_nesterov": name == "nesterov",
    }
    strategy = {"equal": "fedavg", "nesterov": "fedavgm"}.get(name, name)
    mu = 2 * (name in ("fedprox", "nesterov", "fedadagrad"))
    keys |= {"proximal_mu": mu} if mu else {}
    start, final, data = launch_strategy(strategy, kind, **SERVER, **keys)
    shares = torch.tensor([1.0 if name == "equal" else len(labels) for _, labels in data]).double()
    x, m, v, c, own = start, 0, 0, 0, [0] * WORKERS
    for _ in range(ROUNDS):
        ys, before = [], sum(own)
        for i in range(WORKERS):
            y = x
            for _ in range(2):
                y = y - RATE * (gradient(y, data[i]) + mu * (y - x) + c - own[i])
            if name == "scaffold":
                own[i] = own[i] - c + (x - y) / (2 * RATE)
            ys.append(y)
        c, ys = c + (sum(own) - before) / WORKERS, torch.stack(ys)
        delta = shares @ ys / shares.sum() - x
        if strategy == "fedavgm":
            m = 0.8 * m + delta
            x = x + 0.05 * (delta + 0.8 * m if name == "nesterov" else m)
        elif name in ("fedadam", "fedyogi"):
            m = 0.8 * m + 0.2 * delta
            v = (
                0.9 * v + 0.1 * delta**2
                if name == "fedadam"
                else v - 0.1 * delta**2 * (v - delta**2).sign()
            )
            x = x + 0.05 * m / (v.sqrt() + 0.01)
        elif name == "fedadagrad":
            v = v + delta**2
            x = x + 0.05 * delta / (v.sqrt() + 0.01)
        elif name == "krum":  # One may be faulty, so each is judged by its two nearest.
            x = ys[(torch.cdist(ys, ys) ** 2).sort(1).values[:, 1:3].sum(1).argmin()]
        elif name in ("median", "trimmed_mean"):
            x = ys.median(0).values if name == "median" else ys.sort(0).values[1:-1].mean(0)
        else:
            x = x + (0.05 if name == "scaffold" else 1) * delta
    assert error(final - start, x - start) < 1e-4


@pytest.mark.parametrize(
    "name", ["fedavg", "fedavgm", "fedyogi", "fedadagrad", "median", "trimmed_mean", "krum"]
)
def test_strategies_agree_with_flower(name):
    common = pytest.importorskip("flwr.common")
    kinds = pytest.importorskip("flwr.server.strategy")
    start, _, data = launch_strategy(name, **SERVER)
    initial = common.ndarrays_to_parameters([start.numpy()])
    flower = {
        "fedavg": kinds.FedAvg,
        "fedavgm": lambda: kinds.FedAvgM(
            initial_parameters=initial, server_learning_rate=0.05, server_momentum=0.8
        ),
        "fedyogi": lambda: kinds.FedYogi(
            initial_parameters=initial, eta=0.05, beta_1=0.8, beta_2=0.9, tau=0.01
        ),
        "fedadagrad": lambda: kinds.FedAdagrad(initial_parameters=initial, eta=0.05, tau=0.01),
        "krum": lambda: kinds.Krum(num_malicious_clients=1),
        "median": kinds.FedMedian,
        "trimmed_mean": lambda: kinds.FedTrimmedAvg(beta=0.2),
    }[name]()
    for number in range(ROUNDS):
        results = []
        for i, (_, labels) in enumerate(data):
            update = common.ndarrays_to_parameters(
                [flat(f"output/model_{i}_{number}.safetensors").numpy()]
            )
            results.append(
                (None, common.FitRes(common.Status(common.Code.OK, ""), update, len(labels), {}))
            )
        wanted = common.parameters_to_ndarrays(flower.aggregate_fit(number + 1, results, [])[0])[0]
        found = flat(f"output/model_combined_{number}.safetensors")
        assert error(found - start, torch.from_numpy(wanted) - start) < 1e-4


@pytest.mark.parametrize("kind", ["engine", "python"])
@pytest.mark.parametrize("name", ["scaffold", "fednova"])
def test_masks_and_compression_keep_a_strategy(name, kind, monkeypatch):
    """Sites take one to five steps an epoch, which sets both strategies apart from FedAvg."""
    home = Path.cwd()
    (home / "roster").write_text(f"0-{WORKERS - 1} {run('fedavg_privacy', 'keygen', 'site')}")
    masks = {"roster": str(home / "roster"), "private_dir": str(home / "site")}

    def change(folder, strategy, **keys):
        (home / folder).mkdir()
        monkeypatch.chdir(home / folder)
        start, final, _ = launch_strategy(strategy, kind, batch_size=10, **keys)
        return final - start

    plain = change("plain", name)
    assert error(change("fedavg", "fedavg"), plain) > 0.1
    assert error(change("masked", name, secure_aggregation=True, **masks), plain) < 1e-4
    assert error(change("int8", name, compression="int8"), plain) < 0.01


def test_krum_records_its_choice():
    launch_strategy("krum")
    path = "output/model_combined_0.safetensors"
    listed = json.loads(run_json("fedavg_inspect", "show", path)[0]["metadata"]["contributors"])
    updates = [flat(f"output/model_{own}_0.safetensors") for own in range(WORKERS)]
    assert [entry["weight"] for entry in listed] == [torch.equal(flat(path), u) for u in updates]


def test_a_label_has_no_key_of_another_strategy():
    generate(150)
    write_config(
        data_path="data.tar", model_name="custom", layers=LAYERS, image_size=6, num_epochs=1
    )
    run("fedavg_launch", "--sweep", "strategy=fedavg,fedadagrad")
    table = run("fedavg_report", "output", "--table=markdown")
    assert "| fedavg |" in table and "| fedadagrad |" in table


@pytest.mark.parametrize("kind", ["python", "both"])
def test_sites_with_their_own_data(kind):
    for own in range(WORKERS):
        count = 10 * (own + 1)
        options = ["--pictures", count, "--classes", WORKERS, "--size", 6, "--seed", own]
        run("fedavg_data", "generate", f"site{own}.tar", *options)
    keys = {"partition": "own", "classes": [f"stripes{label}" for label in range(WORKERS)]}
    start, final, data = launch(kind, **keys, shared_dir="output", num_epochs=ROUNDS)
    joined = [torch.cat(side) for side in zip(*data, strict=True)]
    x = start
    for _ in range(ROUNDS):
        x = x - RATE * gradient(x, joined)
    assert error(final - start, x - start) < 1e-5


@pytest.mark.parametrize("kind", ["engine", "python"])
def test_gradient_averaging_equals_one_process_on_the_joined_batch(kind):
    generate(150)
    start, final, data = launch(kind, exchange="gradients", num_epochs=6, momentum=0.9)
    joined = [torch.cat(side) for side in zip(*data, strict=True)]
    x, velocity = start, 0
    for _ in range(6):
        velocity = 0.9 * velocity + gradient(x, joined)
        x = x - RATE * velocity
    assert error(final - start, x - start) < 1e-5


def launch_stepped(kind, **keys):
    generate(WORKERS)
    pixels, labels = read_pack("data.tar")
    part = struct.pack("<II", 6, WORKERS * STEPS) + labels.int().repeat(STEPS).numpy().tobytes()
    Path("train_00000000.pack").write_bytes(part + pixels.numpy().tobytes() * STEPS)
    with tarfile.open("data.tar", "w") as tar:
        tar.add("train_00000000.pack")
    return launch(
        kind, partition="classes", classes_per_partition=1, batch_size=1, num_epochs=ROUNDS, **keys
    )


class Stream:
    """The random streams of fedavg-protocol(7), for seed 0 and worker 0."""

    GROUPS, FACTORS = 6, 7

    def __init__(self, moment, purpose):
        self.state = 0
        for part in (0, moment, purpose, 0):
            self.state = self.bits() ^ part

    def bits(self):
        bits = self.state = (self.state + 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * factor % 2**64
        return bits ^ bits >> 31

    def normal(self):
        first, second = (((self.bits() >> 12) + 0.5) / 2**52 for _ in range(2))
        return math.sqrt(-2 * math.log(first)) * math.cos(2 * math.pi * second)

    def permutation(self, count):
        items = list(range(count))
        for last in range(count - 1, 0, -1):
            pick = self.bits() % (last + 1)
            items[pick], items[last] = items[last], items[pick]
        return items


class PowerSGD:
    """Every worker's factors and kept error, at rank 2."""

    def __init__(self, kind):
        self.factors, self.errors = {}, {}
        order = list(SHAPES) if kind == "engine" else sorted(SHAPES)
        for index, (name, shape) in enumerate(SHAPES.items()):
            sides, stream = (shape[0], shape[1:].numel()), Stream(order.index(name), Stream.FACTORS)
            if len(shape) > 1 and math.prod(sides) >= 1.5 * 2 * sum(sides):
                start = [
                    torch.tensor([stream.normal() for _ in range(2 * n)]).view(2, n).T
                    for n in sides
                ]
                self.factors[index] = [[side.double() for side in start]] * WORKERS
                self.errors[index] = [0] * WORKERS

    def average(self, vectors, members, step):
        result = pieces(sum(vectors[i] for i in members) / len(members))
        for index, factors in self.factors.items():
            basis, messages = torch.linalg.qr(factors[min(members)][step % 2]).Q, []
            turn = (lambda matrix: matrix.T) if step % 2 else (lambda matrix: matrix)
            for i in members:
                matrix = turn(pieces(vectors[i])[index].flatten(1) + self.errors[index][i])
                messages.append(matrix.T @ basis)
                self.errors[index][i] = turn(matrix - basis @ messages[-1].T)
            mean = sum(messages) / len(members)
            for i in members:
                factors[i] = [mean, basis] if step % 2 else [basis, mean]
            result[index] = turn(basis @ mean.T)
        return torch.cat([piece.flatten() for piece in result])


def exact_mean(vectors, members, step=None):
    return sum(vectors[i] for i in members) / len(members)


GROUPS = {"exchange": "gradients", "topology": "groups", "groups_after_step": 1, "resync_every": 3}
STEPPED = {
    "powersgd": {"exchange": "gradients", "compression": "powersgd", "powersgd_after_step": 2},
    "ring": {"topology": "ring"},
    "groups": GROUPS,
    "low-rank resync": GROUPS | {"resync": "low_rank"},
    "compressed groups": GROUPS | {"compression": "powersgd"},
}


@pytest.mark.parametrize("kind", IN_PYTHON)
def test_local_steps(kind):
    start, final, data = launch_stepped(kind, local_steps=2)
    x = start
    for _ in range(ROUNDS * STEPS // 2):
        ys = [x] * WORKERS
        for _ in range(2):
            ys = [y - RATE * gradient(y, own) for y, own in zip(ys, data, strict=True)]
        x = sum(ys) / WORKERS
    assert error(final - start, x - start) < 1e-5


@pytest.mark.parametrize("kind", ["engine", "python"])
@pytest.mark.parametrize("name", STEPPED)
def test_schemes_that_exchange_inside_an_epoch(name, kind):
    keys = STEPPED[name]
    start, final, data = launch_stepped(kind, powersgd_min_rate=1.5, **keys)
    everyone, models, anchor = range(WORKERS), [start] * WORKERS, start
    gradients_stream, resync_stream = PowerSGD(kind), PowerSGD(kind)
    for step in range(ROUNDS * STEPS):
        slopes = [gradient(models[i], data[i]) for i in everyone]
        grouped = step >= keys.get("groups_after_step", math.inf)
        place = np.array(Stream(step, Stream.GROUPS).permutation(WORKERS)) * 2 // WORKERS * grouped
        compressed = "compression" in keys and step >= keys.get("powersgd_after_step", 0)
        for group in set(place) if name != "ring" else ():
            members = np.flatnonzero(place == group)
            mean = (gradients_stream.average if compressed else exact_mean)(slopes, members, step)
            slopes = [mean if i in members else slopes[i] for i in everyone]
        models = [model - RATE * slope for model, slope in zip(models, slopes, strict=True)]

        resync = grouped and (step + 1) % 3 == 0
        if name == "ring" and (step + 1) % STEPS:
            models = [exact_mean(models, [i - 1, i, (i + 1) % WORKERS]) for i in everyone]
        elif resync and "resync" in keys and (step + 1) % STEPS:
            anchor = anchor + resync_stream.average(
                [m - anchor for m in models], everyone, step // 3
            )
            models = [anchor] * WORKERS
        elif resync or not grouped or (step + 1) % STEPS == 0:
            anchor = exact_mean(models, everyone)
            models = [anchor] * WORKERS
    assert error(final - start, anchor - start) < 1e-4


def test_auto_freeze_stops_at_the_block_that_has_settled_most():
    generate(150)
    layers = [{"conv": {"channels": 16, "kernel": 5}}, "batch_norm", "relu", "flatten", "linear"]
    keys = {"data_path": "data.tar", "model_name": "custom", "layers": layers, "image_size": 6}
    write_config(**keys, auto_freeze=True, num_epochs=2, keep_rounds="all")
    run("fedavg_launch")
    names = ["model_init", "model_combined_0", "model_combined_1"]
    first, second, third = (load_file(f"output/{name}.safetensors") for name in names)
    scores = {
        block: sum(
            float((third[name] - 2 * second[name] + first[name]).norm())
            for name in (f"{block}.weight", f"{block}.bias")
        )
        for block in (0, 1, 4)
    }
    calmest = min(scores, key=scores.get)
    assert calmest > 0, "this case must freeze something"
    shown = run_json("fedavg_inspect", "show", "output/model_final.safetensors")[0]
    assert shown["metadata"]["frozen_blocks"] == str(calmest)
