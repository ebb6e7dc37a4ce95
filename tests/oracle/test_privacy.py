"""The noise that was really added, and what masked files show, measured from outside."""

import copy
import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedavg
import numpy
import pytest
import torch
from helpers import ROOT, error, run, run_json, side_by_side, write_config
from opacus.accountants import RDPAccountant
from reference import make_model
from safetensors import safe_open
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file, save_file
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

pytestmark = pytest.mark.usefixtures("same_secrets")
LAYERS = [{"conv": {"channels": 16}}, "group_norm", "tanh", "flatten"]
LAYERS += [{"linear": {"features": 70}}, "tanh", "linear"]


def make_key(folder, number):
    """With a fixed secret, the statistical tests have fixed outcomes."""
    run("fedavg_privacy", "keygen", folder)
    Path(folder, "secret_key").write_text(f"fedavg-secret-key-3:{number:064x}\n")
    return run("fedavg_privacy", "keygen", folder).strip()


def make_roster(count):
    lines = [f"{id} {make_key(f'site{id}', id)}\n" for id in range(count)]
    Path("roster").write_text("".join(lines))


def flat(tensors, names=None):
    return torch.cat([tensors[name].double().flatten() for name in names or sorted(tensors)])


def assert_standard_normal(values):
    values = numpy.asarray(values)
    assert abs(values.std() - 1) < 4 / (2 * len(values)) ** 0.5
    assert stats.kstest(values, "norm").pvalue > 1e-3


def assert_unrelated(first, second):
    assert abs(numpy.corrcoef(first, second)[0, 1]) < 4.5 / len(first) ** 0.5


def engine_config(**keys):
    run("fedavg_data", "generate", "data.tar", "--pictures", 48, "--classes", 4, "--size", 8)
    make_key("private", 1)
    common = {"data_path": "data.tar", "model_name": "custom", "layers": LAYERS, "image_size": 8}
    common |= {"num_partitions": 1, "optimizer": "sgd", "learning_rate": 1, "keep_rounds": "all"}
    write_config(**common | {"validation_fraction": 0, "private_dir": "private"} | keys)


def test_the_engine_adds_the_stated_noise_to_the_clipped_sum():
    """Every example is drawn, so all but the noise can be worked out."""
    clip, noise, batch = 0.5, 0.2, 64
    engine_config(privacy="example", privacy_noise=noise, privacy_clip=clip, num_epochs=2)
    run("fedavg_launch")
    data, model, found = fedavg.Dataset(), make_model("custom", 4, 8, LAYERS).double(), []
    names = [name for name, _ in model.named_parameters()]
    for before, after in [("init", "0_0"), ("combined_0", "0_1")]:
        start, end = (load_file(f"output/model_{name}.safetensors") for name in (before, after))
        model.load_state_dict(start)
        total = 0
        for picture, label in (data[i] for i in range(len(data))):
            loss = nn.functional.cross_entropy(model(picture[None].double()), torch.tensor([label]))
            own = torch.cat([g.flatten() for g in torch.autograd.grad(loss, model.parameters())])
            total += own * min(1, clip / own.norm())
        found.append(((flat(start, names) - flat(end, names)) * batch - total) / (noise * clip))
        assert_standard_normal(found[-1])
        assert_unrelated(found[-1], total)
    assert_unrelated(*found)


def test_a_python_worker_takes_the_engines_steps_and_states_opacuss_epsilon():
    keys = {"privacy": "example", "privacy_epsilon": 9, "batch_size": 2, "learning_rate": 0.01}
    engine_config(num_epochs=2, strategy="fedprox", proximal_mu=0.5, **keys)
    shutil.copytree("private", "twin")
    run("fedavg_launch")
    order = run_json("fedavg_data", "partitions", "--indices")["parts"][0]["indices"]
    model, data = make_model("custom", 4, 8, LAYERS), Subset(fedavg.Dataset(), order)
    model.load_state_dict(load_file("output/model_init.safetensors"))
    model.to(memory_format=torch.channels_last)
    start = flat(model.state_dict())
    optimizer, sizes = torch.optim.SGD(model.parameters(), lr=0.01), []
    settings = {"private_dir": "twin", "shared_dir": "python", "num_epochs": 2}
    with fedavg.Worker(model, id=0, optimizer=optimizer, settings=settings) as worker:
        for epoch in worker.epochs(samples=len(data)):
            for pictures, labels in worker.batches(DataLoader(data, 2)):
                sizes.append(len(labels))
                optimizer.zero_grad()
                pictures = pictures.contiguous(memory_format=torch.channels_last)
                nn.functional.cross_entropy(model(pictures), labels).backward()
                optimizer.step()
            if epoch == 0:  # Later noise depends on the parent's every bit.
                engines = flat(load_file("output/model_0_0.safetensors"))
                assert error(flat(model.state_dict()) - start, engines - start) < 1e-4
    assert len(sizes) == 48 and min(sizes) == 2 and max(sizes) > 3
    (account,) = json.loads(Path("twin/ledger/0.json").read_text())["runs"].values()
    accountant = RDPAccountant()
    accountant.history = [(account["noise"], 2 / 48, len(sizes))]
    for folder in ("output", "python"):
        with safe_open(f"{folder}/model_final.safetensors", "pt") as file:
            stated = float(file.metadata()["epsilon"])
        assert stated == pytest.approx(accountant.get_epsilon(1e-5), rel=1e-3) and stated <= 9


@pytest.mark.parametrize("kind", ["engine", "python"])
def test_an_example_that_overflows_counts_as_zero(kind):
    """The white picture overflows. With the same secrets, one of no gradient gives the same."""
    layers = ["flatten", {"linear": {"features": 3, "bias": False}}, "relu", "linear"]
    keys = {
        "privacy": "example",
        "privacy_noise": 0.1,
        "num_epochs": 1,
        "init_from": "start.safetensors",
    }
    engine_config(layers=layers, normalize_mean=0, normalize_std=1, image_size=2, **keys)
    model, results = make_model("custom", 2, 2, layers), []
    first, last = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    first.weight.data[:, 0] = 3e38
    last.weight.data.fill_(2)
    save_file(model.state_dict(), "start.safetensors")
    pictures = numpy.random.default_rng(0).integers(0, 255, (8, 2, 2, 3), "uint8")
    pictures[:, 0, 0, 0] = 0
    for odd in (255, 0):
        pictures[3] = odd
        numpy.savez(f"{odd}.npz", x_train=pictures, y_train=numpy.arange(8) % 2)
        shutil.copytree("private", f"private{odd}")
        settings = {
            "data_path": f"{odd}.npz",
            "shared_dir": f"output{odd}",
            "private_dir": f"private{odd}",
        }
        if kind == "engine":
            run("fedavg_launch", *(f"--set={key}={value}" for key, value in settings.items()))
        else:
            own = copy.deepcopy(model)
            data = TensorDataset(
                torch.tensor(pictures).permute(0, 3, 1, 2) / 255, torch.arange(8) % 2
            )
            optimizer = torch.optim.SGD(own.parameters(), lr=1)
            with fedavg.Worker(own, id=0, optimizer=optimizer, settings=settings) as worker:
                for _ in worker.epochs(samples=8):
                    for inputs, labels in worker.batches(DataLoader(data, 64)):
                        nn.functional.cross_entropy(own(inputs), labels).backward()
                        optimizer.step()
        results.append(load_file(f"output{odd}/model_final.safetensors"))
    # A black picture has a gradient in the last bias alone.
    weights = [name for name in results[0] if name.endswith("weight")]
    assert (flat(results[0], weights) - flat(results[1], weights)).abs().max() < 1e-6


def test_logged_figures_stay_at_the_site():
    write_config(
        shared_dir="output",
        num_partitions=1,
        num_epochs=1,
        batch_size=16,
        privacy="example",
        privacy_noise=1,
        private_dir="private",
    )
    model, data = nn.Linear(3, 2), TensorDataset(torch.randn(16, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with fedavg.Worker(
        model, id=0, optimizer=optimizer, aggregate=lambda name, parent, updates: updates[0].tensor
    ) as worker:
        for _ in worker.epochs(16):
            for (inputs,) in worker.batches(DataLoader(data, 16)):
                model(inputs).mean().backward()
                optimizer.step()
                worker.log(telling=1)
    assert not [file for file in Path("output").rglob("*.*") if b"telling" in file.read_bytes()]
    assert b"telling" in next(Path("private").rglob("0.jsonl")).read_bytes()


def test_the_opacus_example_learns():
    keys = {"privacy": "example", "privacy_epsilon": 8, "batch_size": 128}
    write_config(shared_dir="output", num_partitions=2, num_epochs=12, **keys)
    for id in range(2):
        make_key(f"private{id}", id)
    script = ROOT / "examples" / "opacus_worker.py"
    printed = side_by_side(lambda id: run(sys.executable, script, id), range(2))
    assert printed[0] == printed[1] and float(printed[0].split()[-1]) > 0.75


@pytest.mark.parametrize(
    "fault, words",
    [
        ("plain loop", "loop over batches"),
        ("two steps", "one optimizer.step"),
        ("no step", "one optimizer.step"),
        ("two passes", "one forward and one backward"),
        ("batch norm", "mix examples"),
        ("buffer", "seen has changed"),
        ("sampler", "without a sampler"),
        ("batch size", "the loader's is 3"),
        ("samples", "samples=16"),
        ("rounds", "privacy: example"),
    ],
)
def test_a_loop_that_would_leak_publishes_nothing(fault, words):
    keys = {"privacy": "example", "privacy_noise": 1, "private_dir": "private"}
    write_config(shared_dir="output", num_partitions=1, batch_size=16, **keys)
    norm = nn.BatchNorm1d(3, affine=False) if fault == "batch norm" else nn.Identity()
    model, data = nn.Sequential(norm, nn.Linear(3, 2)), TensorDataset(torch.randn(16, 3))
    model.register_buffer("seen", torch.zeros(1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    sampler = range(16) if fault == "sampler" else None
    loader = DataLoader(data, 3 if fault == "batch size" else 16, sampler=sampler)
    with (
        pytest.raises(fedavg.Error, match=words),
        fedavg.Worker(model, id=0, optimizer=optimizer) as worker,
    ):
        for _ in (worker.rounds if fault == "rounds" else worker.epochs)(16 + (fault == "samples")):
            for (inputs,) in loader if fault == "plain loop" else worker.batches(loader):
                model.seen += inputs.sum() * (fault == "buffer")
                for _ in range(1 + (fault == "two passes")):
                    model(inputs).mean().backward()
                for _ in range({"two steps": 2, "no step": 0}.get(fault, 1)):
                    optimizer.step()
    assert not list(Path("output").glob("model_0_*"))


SIZE = 30000


def change_of(id, dtype="float64"):
    """From id 3 on, it is too large for narrow words."""
    return (numpy.random.default_rng(id).normal(size=SIZE) * 10.0 ** (id - 3)).astype(dtype)


def one_round(samples, dtype="float64", **keys):
    """Each site adds its change to a model of zeros."""

    def site(id):
        model = {"weight": numpy.zeros(SIZE, dtype), "num_batches_tracked": numpy.zeros(1, "int64")}
        settings = keys | {"private_dir": f"site{id}"}
        with fedavg.Worker(model, id=id, settings=settings) as worker:
            for _ in worker.rounds(samples[id]):
                model["weight"] += change_of(id, dtype)
                model["num_batches_tracked"] += id
        return model

    write_config(num_partitions=len(samples), num_epochs=1, roster="roster", give_up_after=30)
    return side_by_side(site, range(len(samples)))[0]


@pytest.mark.parametrize("masked", [False, True])
def test_clients_clip_and_add_all_the_noise_that_any_member_faces(masked):
    make_roster(4)
    clip, noise, samples = 10, 0.3, [1, 10, 100, 1000]
    keys = {"privacy": "client", "privacy_noise": noise, "privacy_clip": clip, "min_workers": 3}
    final = one_round(samples, shared_dir="output", secure_aggregation=masked, **keys)
    changes = [change_of(id) for id in range(4)]
    clipped = [change * min(1, clip / numpy.linalg.norm(change)) for change in changes]
    share = noise * clip / (2**0.5 if masked else 1)  # A member knows its own.
    left = (4 * final["weight"] - sum(clipped)) / (share * 4**0.5)
    assert_standard_normal(left)
    assert_unrelated(left, changes[3])
    assert final["num_batches_tracked"] == 0
    if not masked:
        sent = [load_arrays(f"output/model_{id}_0.safetensors")["weight"] for id in range(4)]
        noises = [(own - change) / share for own, change in zip(sent, clipped, strict=True)]
        for own in noises:
            assert_standard_normal(own)
        assert_unrelated(*noises[:2])


@pytest.mark.parametrize(
    "samples, dtype, bits",
    [
        ([1, 1, 1], "float32", 32),
        ([1, 10**9, 3], "float32", 32),
        ([1, 1000, 10**9, 7], "float32", 64),
        ([10**9] * 5, "float64", 64),
    ],
)
def test_a_masked_round_is_the_plain_one_and_shows_no_update(samples, dtype, bits):
    count = len(samples)
    make_roster(count)
    plain = one_round(samples, dtype, shared_dir="plain")
    masked = one_round(samples, dtype, shared_dir="masked", secure_aggregation=True)
    rounding = numpy.spacing(numpy.abs(plain["weight"]))  # To the tensor's own type.
    if dtype == "float64":  # The plain sum is no more exact than its terms.
        rounding = count * rounding.max()
    step = {32: 2.0**-30, 64: 2.0**-46}[bits]
    assert (numpy.abs(masked["weight"] - plain["weight"]) <= count * step / 2 + rounding).all()
    assert masked["num_batches_tracked"] == plain["num_batches_tracked"] == count - 1
    assert "agrees" in run("fedavg_inspect", "audit", "masked", "--roster", "roster")
    for id in range(count):
        change = change_of(id)
        control = load_arrays(f"plain/model_{id}_0.safetensors")["weight"]
        assert numpy.corrcoef(control, change)[0, 1] > 0.999
        (path,) = Path("masked/masks").glob(f"update_*_{id}.safetensors")
        words = load_arrays(path)[f"masked{bits}"]
        for shift in range(0, bits, 8):  # The change could show in any byte.
            assert_unrelated((words << shift).view(f"int{bits}").astype(float), change)
        assert stats.kstest(words / 2.0**bits, "uniform").pvalue > 1e-6
        for stage in ("shares", "reveal"):
            for path in Path("masked/masks").glob(f"{stage}_*_*_*_{id}.json"):
                shares = bytes.fromhex("".join(json.loads(path.read_text())["shares"]))
                assert_unrelated(list(shares), change[: len(shares)])
    assert not list(Path("masked").glob("model_?_0*"))


def test_the_light_survivors_of_a_heavy_member_keep_their_precision():
    """The heavy one leaves after its shares, when the others' weights have been fixed."""
    make_roster(4)
    keys = {"roster": "roster", "secure_aggregation": True, "min_workers": 3, "give_up_after": 30}
    fedavg.save({"weight": numpy.zeros(SIZE, "float32")}, "zeros.safetensors")
    keys["init_from"] = "zeros.safetensors"
    write_config(shared_dir="output", num_partitions=4, num_epochs=1, **keys)
    samples = [10**9, 1, 2, 3]

    def site(id):
        model = {"weight": numpy.zeros(SIZE, "float32")}
        with fedavg.Worker(model, id=id, settings={"private_dir": f"site{id}"}) as worker:
            model["weight"] += change_of(id % 3, "float32")
            worker.exchange(samples[id])
        return model["weight"]

    def heavy_site():
        with pytest.raises(fedavg.Error, match="cannot write"):
            site(0)

    with ThreadPoolExecutor() as threads:
        heavy = threads.submit(heavy_site)
        while not list(Path("output").glob("masks/keys_0_*_0_0.json")):
            assert not heavy.done()
            time.sleep(0.01)
        shutil.rmtree("site0/tmp")
        Path("site0/tmp").touch()  # So its ledger cannot be written, which masking needs.
        found = side_by_side(site, range(1, 4))[0]
        heavy.result()
    assert len(list(Path("output/masks").glob("shares_0_*_0_?.json"))) == 4
    wanted = sum(samples[id] * change_of(id % 3, "float32").astype(float) for id in (1, 2, 3)) / 6
    assert numpy.abs(found - wanted).max() <= 3 * 2.0**-47 * sum(samples) / 6 + 1e-7


def test_a_change_that_masks_cannot_carry_is_named():
    make_roster(3)
    keys = {"roster": "roster", "secure_aggregation": True, "init_from": "zeros.safetensors"}
    write_config(shared_dir="output", num_partitions=3, **keys)
    for name, words in [("weight", "weight has changed by 7e"), ("counts", "counts has changed")]:
        model = nn.Module()
        model.register_buffer("weight", torch.zeros(2))
        model.register_buffer("counts", torch.zeros(2, dtype=torch.int32))
        fedavg.save(model.state_dict(), "zeros.safetensors")
        with fedavg.Worker(model, id=0, settings={"private_dir": "site0"}) as worker:
            model.get_buffer(name).add_(70000)
            with pytest.raises(fedavg.Error, match=words):
                worker.exchange(5)
